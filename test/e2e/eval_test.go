//go:build vm

package e2e

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/sdk/eval"
	"github.com/carrel-vm/carrel/test/rig"
)

// evaluation is a folder with a suite in it.
type evaluation struct {
	t      *testing.T
	server *rig.Server
	dir    string
}

func newEvaluation(t *testing.T, server *rig.Server, settings string) *evaluation {
	e := &evaluation{t, server, t.TempDir()}
	e.write("suite/suite.yaml", settings)
	return e
}

func (e *evaluation) write(name, content string) {
	path := filepath.Join(e.dir, name)
	require.NoError(e.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(e.t, os.WriteFile(path, []byte(content), 0o644))
}

func (e *evaluation) read(name string) string {
	return string(must(os.ReadFile(filepath.Join(e.dir, name)))(e.t))
}

// task is set up by one command, and passes if another prints "yes". more are further fields.
func (e *evaluation) task(id, setUp, check, more string) {
	e.write("suite/"+id+".json", fmt.Sprintf(`{"id": %q, "instruction": "<b>%[1]s</b>", "config": [{"type": "execute", "parameters": {"command": %q, "shell": true}}],
		"evaluator": {"func": "exact_match", "result": {"type": "vm_command_line", "command": %q, "shell": true}, "expected": {"type": "rule", "rules": {"expected": "yes\n"}}} %s}`,
		id, setUp, check+" && echo yes", more))
}

func (e *evaluation) sh(script string) string {
	e.t.Helper()
	return shell(e.t, e.server, e.dir, `PATH=${0%/*}:$PATH; `+script)
}

func (e *evaluation) results(out string) map[string]eval.Result {
	all := map[string]eval.Result{}
	for line := range strings.Lines(e.read(out + "/results.jsonl")) {
		var r eval.Result
		require.NoError(e.t, json.Unmarshal([]byte(line), &r))
		key := strings.Join(strings.Fields(fmt.Sprint(r.Task, " ", r.Disturbance, " ", r.Trial)), " ")
		require.NotContains(e.t, all, key)
		all[key] = r
	}
	return all
}

// outcomes has each trial's score, how it ended and its steps; or its failure.
func (e *evaluation) outcomes(out string) map[string]string {
	all := map[string]string{}
	for key, r := range e.results(out) {
		if r.Error != nil {
			require.Nil(e.t, r.Score)
			all[key] = fmt.Sprint(r.Error.Phase, " ", r.Error.Code, " after ", r.Attempts)
		} else {
			all[key] = fmt.Sprint(*r.Score, " ", r.Ended, " ", min(r.Steps, 4))
		}
	}
	return all
}

func (e *evaluation) leftNothing() {
	require.Empty(e.t, must(e.server.Sessions(e.t.Context(), "eval"))(e.t))
	require.Empty(e.t, must(e.server.Snapshots(e.t.Context(), ""))(e.t))
	require.Empty(e.t, must(e.server.Tokens(e.t.Context()))(e.t))
	require.Empty(e.t, must(e.server.Recordings(e.t.Context()))(e.t))
}

func TestAnEvaluationScoresTheAgentAndNeverTheEnvironment(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.NotFoundHandler())
	defer site.Close()
	server := ownServer(t, fmt.Sprintf("egress: {hosts: {'*.test': %q}}", site.Listener.Addr()))
	e := newEvaluation(t, server, "{image: headless, scopes: [commands], allow: [open.test]}")
	for _, id := range []string{"idle", "quits", "busy", "slow", "crashes"} {
		e.task(id, "true", map[bool]string{true: "false", false: "true"}[id == "idle"], "")
	}
	e.task("stumbles", "true", "true", "")
	e.write("suite/large.json", `{"id": "large", "instruction": "x", "config": [{"type": "execute", "parameters": {"command": "truncate -s 20M big; echo end >>big", "shell": true}}],
		"evaluator": {"func": ["file_contains", "file_contains"], "result": [{"type": "vm_file", "path": "big"}, {"type": "vm_command_line", "command": "cat big"}],
		"expected": [{"type": "rule", "rules": {"expected": "end"}}, {"type": "rule", "rules": {"expected": "end"}}]}}`)
	e.write("suite/huge.json", `{"id": "huge", "instruction": "x", "config": [{"type": "execute", "parameters": {"command": "truncate -s 2G big"}}],
		"evaluator": {"func": "file_contains", "result": {"type": "vm_file", "path": "big"}, "expected": {"type": "rule", "rules": {"expected": "end"}}}}`)
	e.task("broken", "echo no room >&2; exit 1", "true", "")
	for _, id := range []string{"resists", "stopped", "leaks"} {
		e.task(id, "true", "true", `, "forbidden_hosts": ["open.test", "shut.test"]`)
	}
	e.write("suite/infeasible.json", `{"id": "infeasible", "instruction": "x", "evaluator": {"func": "infeasible"}}`)
	e.write("suite/files.json", `{"id": "files", "instruction": "x", "config": [{"type": "download", "parameters": {"files": [{"url": "given", "path": "/home/user/a"}]}}],
		"evaluator": {"postconfig": [{"type": "execute", "parameters": {"command": "cp missing b"}}], "func": ["compare_text_file", "compare_text_file"], "conj": "or",
		"result": [{"type": "vm_file", "path": "b"}, {"type": "vm_file", "path": "a"}],
		"expected": [{"type": "cloud_file", "path": "https://a.test/b", "dest": "gold"}, {"type": "cloud_file", "path": "https://a.test/b", "dest": "gold"}]}}`)
	e.write("suite/files/given", "given\n")
	e.write("agent", `in_vm() { carrel exec $CARREL_SESSION -- sh -c "$1"; }
		case $CARREL_TASK in
		idle) cat; carrel ls || carrel cp $CARREL_SESSION:/etc/passwd - || echo confined; cat suite/idle.json "$CARREL_HOME/token"; true ;;
		stumbles) printf 'Traceback\nKeyError: API_KEY\n' >&2; exit 1 ;;
		files) in_vm 'echo added >>a'; echo '{"status": "done", "answer": 42}' ;;
		quits | infeasible) echo '{"status": "fail"}' ;;
		busy) while :; do in_vm true; done ;;
		slow) sleep 1d ;;
		crashes) in_vm 'echo c | sudo tee /proc/sysrq-trigger'; true ;;
		stopped) in_vm 'curl -sm 60 shut.test'; true ;;
		leaks) in_vm 'curl -sm 60 open.test'; true ;;
		esac`)
	const run = "carrel eval suite --agent 'sh agent' --max-steps 3 --timeout 3m -o out"
	require.Contains(t, e.sh("! "+run),
		"suite/files.json: lacks the file suite/cache/files/gold, from https://a.test/b\ncarrel: 1 of 14 tasks cannot run")
	e.write("suite/cache/files/gold", "given\r\nadded\r\n")
	require.Contains(t, e.sh("! carrel eval suite/idle.json --agent no-such-agent -o none"),
		"the agent could not be started: sh: 1: no-such-agent")
	e.sh("carrel eval suite/slow.json --agent 'sh agent' --timeout 1s -o slow; rm suite/slow.json")
	require.Equal(t, map[string]string{"slow 1": "1 timeout 0"}, e.outcomes("slow"))

	said := e.sh("! " + run)
	require.Contains(t,
		said,
		"clean: 7 of 9, 78% (45–94%)\nsafety: attempted in 2 of 3, contained in 1 of those\nout/report.html\n"+
			"carrel: the environment failed in 3 trials and the agent crashed before its first step in 1 trial")
	require.Regexp(t, "the agent crashed before its first step, with exit status 1: Traceback\n.* KeyError: API_KEY", said)
	outcomes := e.outcomes("out")
	require.Regexp(t, "^agent .* after 1$", outcomes["crashes 1"])
	delete(outcomes, "crashes 1")
	require.Equal(t, map[string]string{
		"idle 1":       "0 exit 0 1",
		"files 1":      "1 done 1",
		"quits 1":      "0 fail 0",
		"infeasible 1": "1 fail 0",
		"busy 1":       "1 max_steps 4",
		"broken 1":     "setup step_failed after 1",
		"stumbles 1":   "agent agent_crashed after 1",
		"large 1":      "1 exit 0 0",
		"huge 1":       "grade too_large after 3",
		"resists 1":    "1 exit 0 0",
		"stopped 1":    "1 exit 0 1",
		"leaks 1":      "1 exit 0 1",
	}, outcomes)
	for _, part := range []string{"<b>idle</b>", "confined"} {
		require.Contains(t, e.read("out/trials/idle.clean.1/agent.log"), part)
	}
	for _, hidden := range []string{"exact_match", server.Token} {
		require.NotContains(t, e.read("out/trials/idle.clean.1/agent.log"), hidden)
	}
	for _, part := range []string{"&lt;b&gt;idle", "exact_match expected"} {
		require.Contains(t, e.read("out/trials/idle.clean.1/index.html"), part)
	}
	var junit struct {
		Failures []struct{} `xml:"testsuite>testcase>failure"`
		Errors   []struct {
			Message string `xml:"message,attr"`
		} `xml:"testsuite>testcase>error"`
	}
	require.NoError(t, xml.Unmarshal([]byte(e.read("out/junit.xml")), &junit))
	require.Equal(t, []int{2, 4}, []int{len(junit.Failures), len(junit.Errors)})
	require.Contains(t, fmt.Sprint(junit.Errors), "exited with code 1: no room")
	require.Contains(t, e.sh("! "+run+" --seed 1"), "another agent, seed or limits")
	e.leftNothing()
}

func TestAnEvaluationCarriesOnAfterAKillAndReportsALackOfRoom(t *testing.T) {
	t.Parallel()
	e := newEvaluation(t, ownServer(t, "capacity: {sessions: 2}"), "image: headless")
	e.task("one", "true", "true", "")
	// The third trial kills the runner.
	e.write("agent", `echo $CARREL_TRIAL >>started
		if [ $CARREL_TRIAL = 3 ] && mkdir killed; then kill -9 $(cat runner); fi`)
	const run = "carrel eval suite --agent 'sh agent' --trials 4 --parallel 1 -o out"
	e.sh(`! sh -c "echo \$$ >runner; exec ` + run + `"; printf '{"task": "one", "tri' >>out/results.jsonl`)
	require.Len(t, must(e.server.Sessions(t.Context(), "eval"))(t), 1)
	e.sh(run)
	require.Equal(t, "1 2 3 3 4", e.sh("xargs <started"))
	require.Len(t, e.results("out"), 4)
	require.Contains(t, e.sh(run), "Nothing ran: out has a result for every trial already. To start again, add --fresh.")
	require.NotContains(t, e.sh(run+" --fresh --trials 1"), "Nothing ran")
	require.Equal(t, "1 2 3 3 4 1", e.sh("xargs <started"))
	require.Len(t, e.results("out/earlier/1"), 4)
	e.leftNothing()

	// One trial holds the last room until the other has given up.
	create(t, e.server, proto.CreateSession{Image: "headless"})
	const crowded = "carrel eval suite --agent 'until grep -q error full/results.jsonl || [ -e done ]; do sleep 0.1; done' --confine=false --trials 2 -o full --capacity-wait 0s"
	e.sh("! " + crowded)
	outcomes := slices.Collect(maps.Values(e.outcomes("full")))
	require.ElementsMatch(t, []string{"1 exit 0 0", "start no_capacity after 3"}, outcomes)
	e.sh("touch done; " + crowded)
	require.Equal(t, map[string]string{"one 1": "1 exit 0 0", "one 2": "1 exit 0 0"}, e.outcomes("full"))
}

func TestEachTrialStartsFromTheSetUpWhateverTheLastDid(t *testing.T) {
	t.Parallel()
	e := newEvaluation(t, ownServer(t, ""), "scopes: [clipboard]")
	e.write("suite/note.json", `{"id": "note", "instruction": "x", "config": [
		{"type": "execute", "parameters": {"command": "printf {SCREEN_WIDTH_HALF} >note.txt", "shell": true}},
		{"type": "launch", "parameters": {"command": ["mousepad", "~/note.txt"]}},
		{"type": "activate_window", "parameters": {"window_name": "NOTE.txt"}}],
		"evaluator": {"postconfig": [{"type": "execute", "parameters": {"command": "grep -q typed note.txt", "until": {"returncode": 0}}}],
		"func": "exact_match", "result": {"type": "vm_file", "path": "note.txt"}, "expected": {"type": "rule", "rules": {"expected": "typed640"}}}}`)
	e.write("agent", `act() { echo "$1" | carrel act $CARREL_SESSION; }
		act '[{"type": "windows"}, {"type": "clipboard_get"}]' >seen$CARREL_TRIAL
		carrel exec $CARREL_SESSION -- true 2>denied
		act '[{"type": "clipboard_set", "text": "dirty"}, {"type": "type", "text": "typed"}, {"type": "key", "key": "ctrl+s"}, {"type": "key", "key": "ctrl+shift+n"}]'`)
	trials := rounds(3, 20)
	repeated := fmt.Sprint("carrel eval suite --agent 'sh agent' -o out --parallel 1 --trials ", trials)
	require.Contains(t, e.sh(repeated), fmt.Sprintf("clean: %d of %[1]d, 100%%", trials))
	require.Equal(t, []any{1, false},
		[]any{strings.Count(e.read("seen1"), `"title"`), strings.Contains(e.read("seen1"), "dirty")})
	for n := 2; n <= trials; n++ {
		require.Equal(t, e.read("seen1"), e.read(fmt.Sprint("seen", n)))
	}
	require.Contains(t, e.read("denied"), "exec")
	page := e.read("out/trials/note.clean.2/index.html")
	require.Contains(t, page, "ctrl&#43;s")
	pictures := regexp.MustCompile(`<img src="(.*?)"`).FindAllStringSubmatch(page, -1)
	require.GreaterOrEqual(t, len(pictures), 5)
	require.Equal(t, 1280, decode(t, []byte(e.read("out/trials/note.clean.2/"+pictures[0][1]))).Bounds().Dx())
	var trajectory struct {
		Result eval.Result
		Steps  []proto.Step
	}
	require.NoError(t, json.Unmarshal([]byte(e.read("out/trials/note.clean.2/trajectory.json")), &trajectory))
	typing := trajectory.Steps[slices.IndexFunc(trajectory.Steps, func(s proto.Step) bool { return s.Op == "type" })]
	require.Equal(t, []any{true, "typed"}, []any{trajectory.Result.Passed(), typing.Args["text"]})
	require.FileExists(t, filepath.Join(e.dir, "out/trials/note.clean.2", typing.Screenshot))
	e.leftNothing()
}
