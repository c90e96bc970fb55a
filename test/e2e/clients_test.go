//go:build vm

package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/test/rig"
)

// runClient runs a program, in a folder of the checkout, as a client of a server.
func runClient(t *testing.T, server *rig.Server, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = rig.Path(dir), append(server.Command(t.Context()).Env, env...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Logf("%s", output)
	return string(output)
}

func TestThePythonSDKItsDialectsAndTheExamples(t *testing.T) {
	t.Parallel()
	runPytest(t, "not slow")
}

func TestSlowThePythonSDKsTrainingEnvironments(t *testing.T) {
	t.Parallel()
	runPytest(t, "slow")
}

// runPytest runs the tests with some marks on the SDK's wheel. PYTEST_ADDOPTS chooses among them, as in
// PYTEST_ADDOPTS='-k gemini'.
func runPytest(t *testing.T, marks string) {
	server, python, dir := ownServer(t, ""), rig.Path(".cache", "python", "bin", "python"), t.TempDir()
	runClient(t, server, "sdk/python", nil, python, "-m", "hatchling", "build", "-t", "wheel", "-d", dir)
	site := filepath.Join(dir, "site")
	runClient(t, server, "", nil, python, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps",
		"--root-user-action=ignore", "--find-links", dir, "--target", site, "carrel")
	runClient(t, server, "sdk/python", []string{"PYTHONPATH=" + site},
		python, "-m", "pytest", "-m", marks, "-q", "--tb=short", "--durations=5", "-p", "no:cacheprovider")
}

func TestMCPWithTheOfficialTypeScriptClients(t *testing.T) {
	t.Parallel()
	runClient(t, shared, "test/mcp", []string{"CARREL_BINARY=" + rig.Path("bin", "carrel")},
		"node", "--test-reporter=spec", "client.test.js")
}

func TestCarrelMCPGivesAModelOnlyWhatTheUserGave(t *testing.T) {
	t.Parallel()
	server := newOutside(t, "").Server
	runClient(t, server, "test/mcp", []string{"CARREL_BINARY=" + server.Binary},
		"node", "--test-reporter=spec", "scope.test.js")
}
