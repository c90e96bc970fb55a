package dockerfile

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func heard(output string) *transcript {
	said := &transcript{progress: func(string) {}}
	_, _ = io.WriteString(said, output)
	said.end()
	return said
}

func TestAFailedStepIsFoundOnItsLine(t *testing.T) {
	dockerfile := []byte(`FROM a AS unused
RUN make
FROM $BASE
# RUN make
run   make
RUN make \
  # a comment
  install
RUN make
RUN <<END
false
END`)
	steps := []string{"FROM b", "run   make", "RUN make   install", "RUN make", "RUN <<END (false)"}
	for i, line := range []int{3, 5, 6, 9, 10} {
		output := "[2/2] STEP 1/5: " + strings.Join(steps[:i+1], "\nits output\n[2/2] STEP 2/5: ")
		require.Equal(t, line, heard(output).failedLine(dockerfile), steps[i])
	}
	require.Zero(t, heard("STEP 1/1: ONBUILD's own").failedLine(dockerfile))
}

func TestOnlyBuildahsLastWordsNameAMissingImage(t *testing.T) {
	for output, want := range map[string]string{
		"STEP 1/2: FROM a:1\nError: creating build container: host:5000/a:1: image not known\n":                    "host:5000/a:1",
		`Error: building at STEP "COPY --from=b /a /a": COPY --from=b: no stage or image found with that name`:     "b",
		"Error: creating build container: secret: image not known\nError: building at STEP \"RUN\": exit status 1": "",
	} {
		require.Equal(t, want, heard(output).missingImage())
	}
}

func TestTheContextIsWhatTheIgnoreFileLeaves(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{".env", "a.log", "src/a.log", "vendor/kept/a", "vendor/other"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	names, err := listContext(dir, []byte("# secrets\r\n.env\r\n*.log\r\n/vendor/\r\n!vendor/kept\r\n"))
	require.NoError(t, err)
	require.Equal(t, []string{"src", "src/a.log", "vendor/kept", "vendor/kept/a"}, names)
}
