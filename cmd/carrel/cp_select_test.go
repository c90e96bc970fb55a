package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func folderOf(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func TestACopyLeavesOutWhatGitWouldIgnore(t *testing.T) {
	for _, ending := range []string{"\n", "\r\n"} {
		lines := []string{"\ufeff*.log", "# a.go", "", "!keep.log", "/top", "build/", "logs", "docs/**/*.tmp"}
		dir := folderOf(t, map[string]string{
			".gitignore": strings.Join(lines, ending), "sub/.gitignore": "own\n!sub.log",
			"a.go": "", "a.log": "", "keep.log": "", "top": "", "own": "", "build/keep.log": "", "docs/a/b.tmp": "",
			"sub/top": "", "sub/own": "", "sub/build": "", "sub/sub.log": "", "sub/big.bin": "", ".git/logs/HEAD": "",
		})
		names, err := selection{gitignore: true, excluded: []string{"*.bin"}}.list(dir)
		require.NoError(t, err)
		require.Equal(t, strings.Fields(`.git .git/logs .git/logs/HEAD .gitignore a.go docs docs/a keep.log own
			sub sub/.gitignore sub/build sub/sub.log sub/top`), names)

		names, err = selection{excluded: []string{".git"}}.list(dir)
		require.NoError(t, err)
		require.Contains(t, names, "a.log")
		require.NotContains(t, names, ".git/logs")
	}
}

func TestWhatLooksLikeACredentialIsNamed(t *testing.T) {
	secrets := strings.Fields(".aws/credentials .env .env.local api/.env deploy/id_ed25519 tls.key")
	files := map[string]string{}
	for _, name := range slices.Concat(secrets, strings.Fields(`.env.example config deploy/id_ed25519.pub
		node_modules/a/test.pem py/.env/bin/python src/credentials`)) {
		files[name] = ""
	}
	dir := folderOf(t, files)
	names, err := selection{}.list(dir)
	require.NoError(t, err)
	require.Equal(t, secrets, credentialsAmong(dir, names))
}
