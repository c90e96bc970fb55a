package boot

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAHostNameIsReadAsPeopleSaveIt(t *testing.T) {
	for _, content := range []string{"db", "db\n", "db\r\n", "\ufeffdb\r\n", "# Ours.\n\n  db \n"} {
		require.Equal(t, "db", firstName(content), "%q", content)
	}
	require.Empty(t, firstName("# None.\n"))
}

func TestANameIsAUsersChoiceUnlessCarrelOrTheKernelGaveIt(t *testing.T) {
	for _, name := range []string{"", "(none)", "carrel", "carrel-0123abcd"} {
		require.False(t, isChosen(name), name)
	}
	for _, name := range []string{"db", "carrel-", "carrel-db", "carrel-01-3abcd", "carrel-0123abcde", "a-carrel"} {
		require.True(t, isChosen(name), name)
	}
}

func TestOnlyCarrelsOwnLineOfHostsChanges(t *testing.T) {
	for before, after := range map[string]string{
		"":                                  "127.0.1.1 carrel-0123abcd\n",
		"10.0.0.1 db":                       "10.0.0.1 db\n127.0.1.1 carrel-0123abcd\n",
		"127.0.1.1 carrel\n10.0.0.1 db\n":   "127.0.1.1 carrel-0123abcd\n10.0.0.1 db\n",
		"127.0.1.1 carrel-ffffffff\n":       "127.0.1.1 carrel-0123abcd\n",
		"127.0.1.1 carrel-ffffffff":         "127.0.1.1 carrel-0123abcd",
		"# 127.0.1.1 carrel\n":              "# 127.0.1.1 carrel\n127.0.1.1 carrel-0123abcd\n",
		"127.0.1.1 carrel.example carrel\n": "127.0.1.1 carrel.example carrel\n127.0.1.1 carrel-0123abcd\n",
	} {
		require.Equal(t, after, withOwnHost(before, "carrel-0123abcd"))
	}
}

func TestAnEditShortensAFileAndLeavesAPipeAlone(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	pipe := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, os.WriteFile(file, []byte("a long name\n"), 0o644))
	editFile(file, func(string) string { return "short\n" })
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, "short\n", string(content))

	require.NoError(t, unix.Mkfifo(pipe, 0o644))
	editFile(pipe, func(string) string { t.Error("the pipe was read"); return "" })
}
