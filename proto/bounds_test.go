package proto

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJSONIsReadUpToItsLimitOfValues(t *testing.T) {
	list := func(count int) []byte { return []byte(`[` + strings.Repeat(`"\",[",`, count-1) + `""]`) }
	for _, decode := range []func([]byte, any) error{
		DecodeForeign,
		func(data []byte, v any) error { return Decode(data, v, 64) },
	} {
		var got []string
		require.NoError(t, decode(list(MaxValues), &got))
		require.Len(t, got, MaxValues)

		got = nil
		err := decode(list(MaxValues+1), &got)
		require.ErrorContains(t, err, "limit of 100000")
		require.Equal(t, TooLarge, CodeOf(err))
		require.Nil(t, got)
		require.ErrorContains(t, decode([]byte(strings.Repeat("[", 65)), new(any)), "limit of 64 levels")
	}
}

func TestADocumentPastTheLimitIsRefusedByName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "task.json")
	require.NoError(t, os.WriteFile(path, make([]byte, MaxDocumentBytes+1), 0o600))
	_, err := ReadDocument(path)
	require.ErrorContains(t, err, "task.json: the file is past the limit of 4 MiB")
}
