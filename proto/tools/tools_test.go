package tools

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestALongTextKeepsItsEndsAndCutsNoCharacter(t *testing.T) {
	fits := strings.Repeat("a", MaxText)
	require.Equal(t, fits, Shorten(fits))

	short := Shorten("a" + strings.Repeat("世", MaxText) + "z")
	require.True(t, utf8.ValidString(short))
	require.Regexp(t, `^a世+\n\[\d+ bytes left out\]\n世+z$`, short)
	require.Less(t, len(short), MaxText+100)
}

func TestARuleIsAHostOrAnObject(t *testing.T) {
	for text, want := range map[string]proto.EgressRule{
		"*.a.test": {Host: "*.a.test"},
		` {"host": "a.test", "methods": ["GET"]}`: {Host: "a.test", Methods: []string{"GET"}},
	} {
		rule, err := ParseRule(text)
		require.NoError(t, err)
		require.Equal(t, want, rule)
	}
	// With the field dropped, the rule would allow more than was meant.
	_, err := ParseRule(`{"host": "a.test", "method": ["GET"]}`)
	require.ErrorContains(t, err, "method")
}
