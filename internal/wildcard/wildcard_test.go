package wildcard

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMatchAgreesWithARegularExpression(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`[ab.*]{0,6}`).Draw(t, "pattern")
		// A text made from the pattern nearly matches, which a random one seldom does.
		filler := rapid.StringMatching(`[ab.\n]{0,3}`).Draw(t, "filler")
		text := strings.ReplaceAll(pattern, "*", filler)
		text = text[rapid.IntRange(0, min(1, len(text))).Draw(t, "cut"):]

		expression := "(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$"
		require.Equal(t, regexp.MustCompile(expression).MatchString(text), Match(pattern, text))
	})
}

func TestAPrefixAndASuffixDoNotShareText(t *testing.T) {
	require.False(t, Match("ab*ba", "aba"))
	require.True(t, Match("ab*ba", "abba"))
}
