//go:build vm

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/sdk/eval"
	"github.com/carrel-vm/carrel/test/rig"
)

// newCheckoutEvaluation has an imitation of OSWorld in the folder "checkout".
func newCheckoutEvaluation(t *testing.T, server *rig.Server) *evaluation {
	e := &evaluation{t, server, t.TempDir()}
	require.NoError(t, os.CopyFS(filepath.Join(e.dir, "checkout"), os.DirFS(rig.Path("test", "rig", "checkout"))))
	return e
}

func TestSlowOSWorldsCheckoutSetsUpAndGradesItsOwnTasksAndNoOthers(t *testing.T) {
	t.Parallel()
	e := newCheckoutEvaluation(t, ownServer(t, ""))
	const examples = "checkout/evaluation_examples/examples/os/"
	e.write("suite/suite.yaml", "{image: desktop, scopes: [commands]}")
	e.write("suite/copy.json", "\ufeff"+strings.ReplaceAll(e.read(examples+"grow.json"), "\n", "\r\n"))
	e.write("suite/newer.json", e.read(examples+"newer.json"))
	e.write("suite/foreign.json", strings.Replace(e.read(examples+"grow.json"), `"grow"`, `"foreign"`, 1))
	e.task("plain", "true", "true", "")

	said := e.sh(`! carrel eval check suite --osworld checkout 2>&1`)
	require.Regexp(t, `grow +can run, by OSWorld`, said)
	require.Regexp(t, `plain +can run\n`, said)
	require.Regexp(t, `newer +lacks the metric later_metric in OSWorld\n`, said)
	require.Regexp(t, `foreign +lacks a place in OSWorld's evaluation_examples`, said)
	require.Contains(t, said, "Carrel's own graders can run 1 of 4, and OSWorld's 1")

	e.write("agent", `cat checkout/cache/grow/gold checkout/desktop_env/evaluators/metrics.py `+examples+`grow.json
		case $CARREL_TRIAL in
		1) carrel exec $CARREL_SESSION -- sh -c 'printf " and grown" >>word' ;;
		2) carrel exec $CARREL_SESSION -- sh -c 'printf " and" >>word' ;;
		esac`)
	e.sh(`carrel eval suite --osworld checkout --task grow --trials 2 --agent 'sh agent'`)
	results := e.results("eval-results")
	require.True(t, results["grow 1"].Passed())
	want := eval.Finding{Metric: "share_of_words", Score: 2.0 / 3, Expected: "grow/gold", Got: new("grow/word")}
	require.Equal(t, []eval.Finding{want}, results["grow 2"].Failed)
	require.Equal(t, "https://files.test/gold\n", e.read("checkout/cache/downloads"))
	require.NotRegexp(t, "planted|share_of_words", e.read("eval-results/trials/grow.clean.1/agent.log"))

	e.write("checkout/desktop_env/evaluators/metrics.py", "def share_of_words(*_): raise ValueError('no such sheet')")
	said = e.sh(`! carrel eval suite --osworld checkout --task grow --agent 'sh agent' --fresh 2>&1`)
	require.Contains(t, said, "ValueError: no such sheet")
	require.Nil(t, e.results("eval-results")["grow 1"].Score)

	e.write("checkout/desktop_env/evaluators/metrics.py", "import not_installed")
	require.Contains(t, e.sh(`! carrel eval check suite --osworld checkout 2>&1`), "No module named 'not_installed'")
	e.leftNothing()
}
