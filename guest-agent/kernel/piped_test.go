package kernel

import (
	"encoding/json"
	"io"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/proto"
)

const testMarker = "\x1eMARKER"

func TestAStreamGivesTheSameMessagesHoweverItIsCut(t *testing.T) {
	whole := []byte("héllo \x1e\x1eMARK 世界" + testMarker + "execute_reply {\"a\": 1}\nafter\n")
	rapid.Check(t, func(t *rapid.T) {
		var got strings.Builder
		stream := markedStream{marker: []byte(testMarker), handle: func(m message) {
			var content struct{ Text string }
			require.NoError(t, json.Unmarshal(m.content, &content))
			if m.kind != "stream" {
				content.Text = "<" + m.kind + " " + string(m.content) + ">"
			}
			got.WriteString(content.Text)
		}}
		for rest := whole; len(rest) > 0; {
			size := rapid.IntRange(1, len(rest)).Draw(t, "size")
			stream.write(rest[:size])
			rest = rest[size:]
		}
		require.Equal(t, "héllo \x1e\x1eMARK 世界<execute_reply {\"a\": 1}>after\n", got.String())
	})
}

type streamWriter struct{ *markedStream }

func (w streamWriter) Write(data []byte) (int, error) {
	w.write(data)
	return len(data), nil
}

// localKernel is a piped kernel's script, run on this machine.
type localKernel struct {
	t        *testing.T
	language pipedLanguage
	pid      int
	input    io.Writer
	current  atomic.Pointer[Run]
}

func startLocal(t *testing.T, language proto.Language) *localKernel {
	k := &localKernel{t: t, language: pipedLanguages[language]}
	argv := k.language.argv(testMarker)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.SysProcAttr = t.TempDir(), &syscall.SysProcAttr{Setpgid: true}
	handle := func(m message) { k.current.Load().handle(m) }
	cmd.Stdout = streamWriter{&markedStream{name: "stdout", marker: []byte(testMarker), handle: handle}}
	cmd.Stderr = streamWriter{&markedStream{name: "stderr", marker: []byte(testMarker), handle: handle}}
	var err error
	k.input, err = cmd.StdinPipe()
	require.NoError(t, err)
	k.current.Store(newRun(""))
	require.NoError(t, cmd.Start())
	k.pid = cmd.Process.Pid
	t.Cleanup(func() {
		require.NoError(t, syscall.Kill(-k.pid, syscall.SIGKILL))
		require.Error(t, cmd.Wait())
	})
	k.run("", nil)
	return k
}

func (k *localKernel) send(code string, env map[string]string) *Run {
	request, err := k.language.encode(code, env)
	require.NoError(k.t, err)
	run := newRun("")
	k.current.Store(run)
	_, err = k.input.Write(request)
	require.NoError(k.t, err)
	return run
}

func (k *localKernel) finish(run *Run) (result proto.CodeResult) {
	for _, done := range []chan struct{}{run.answered, run.idle} {
		select {
		case <-done:
		case <-time.After(time.Minute):
			require.FailNow(k.t, "the kernel did not answer")
		}
	}
	run.update(func() {
		result.CodeEnd = run.end
		for line := range strings.Lines(string(run.queue)) {
			var event proto.CodeEvent
			require.NoError(k.t, json.Unmarshal([]byte(line), &event))
			switch event.Type {
			case proto.EventStdout:
				result.Stdout += event.Text
			case proto.EventStderr:
				result.Stderr += event.Text
			case proto.EventValue:
				result.Value = event.Display
			}
		}
	})
	return result
}

func (k *localKernel) run(code string, env map[string]string) proto.CodeResult {
	return k.finish(k.send(code, env))
}

func (k *localKernel) target() target { return target{pid: k.pid, repeats: true} }

// interrupt waits for the code's first output.
func (k *localKernel) interrupt(code string) proto.CodeResult {
	run := k.send(code, nil)
	<-run.more
	run.interrupt(k.target())
	return k.finish(run)
}

func TestBashKeepsItsVariablesFunctionsAndFolder(t *testing.T) {
	k := startLocal(t, proto.Bash)
	first := k.run("declare -A ages=([ann]=3); greet() { echo \"hi $1\"; }; cd /usr; read -r nothing; printf 'no newline' >&2", nil)
	require.Equal(t, proto.CodeResult{Stderr: "no newline", CodeEnd: proto.CodeEnd{ExecutionCount: 1}}, first)
	require.Equal(t, "hi 3\n/usr\n", k.run("greet ${ages[ann]}; pwd", nil).Stdout)

	quoted := map[string]string{"LENT": "it's $HOME\n`x`"}
	require.Equal(t, quoted["LENT"]+"\n", k.run("printenv LENT", quoted).Stdout)
	require.Equal(t, "gone\n", k.run("echo ${LENT-gone}", nil).Stdout)

	require.Equal(t, &proto.Exception{Name: "ExitStatus", Value: "3"}, k.run("sh -c 'exit 3'", nil).Exception)
	require.Contains(t, k.run("if then", nil).Stderr, "syntax error")
	require.NotNil(t, k.run("echo 'unclosed", nil).Exception)
	require.Empty(t, k.run("break; set -u", nil).Stdout)

	stopped := k.interrupt("echo; while :; do :; done; echo after")
	require.Equal(t, "KeyboardInterrupt", stopped.Exception.Name)
	require.Equal(t, "\n", stopped.Stdout)
	require.Equal(t, "hi there\n", k.run("greet there", nil).Stdout)
	require.Equal(t, proto.CodeResult{CodeEnd: proto.CodeEnd{ExecutionCount: 11}}, k.run("exec >/dev/null 2>&1; echo lost", nil))
}

func TestJavaScriptAwaitsImportsAndRedeclares(t *testing.T) {
	k := startLocal(t, proto.JavaScript)
	value := func(code string) string {
		result := k.run(code, nil)
		require.Nil(t, result.Exception, code)
		return result.Value.Text
	}
	require.Nil(t, k.run("import path, {\n basename as base } from 'node:path'\nimport * as os from 'os'; export const n = 1", nil).Exception)
	require.Equal(t, "[ 'b', '/', '\\n', 1 ]", value("[base('a/b'), path.sep, os.EOL, n]"))
	require.Equal(t, "2", value("const n = await Promise.resolve(2); n"))
	require.Equal(t, "'function'", value("typeof (await import('node:fs')).readFileSync"))
	require.Equal(t, `'import("x")'`, value("`import(\"x\")`"))
	require.Equal(t, "10n", value("10n"))
	require.JSONEq(t, `{"a": [1, null]}`, string(k.run("({a: [1, null]})", nil).Value.JSON))
	require.Equal(t, "'x'", k.run("process.env.LENT", map[string]string{"LENT": "x"}).Value.Text)
	require.Nil(t, k.run("process.env.LENT", nil).Value)

	printed := k.run("console.log('a'); require('child_process').execSync('echo b; echo c >&2', {stdio: [null, 1, 2]}); void 0", nil)
	require.Equal(t, []string{"a\nb\n", "c\n"}, []string{printed.Stdout, printed.Stderr})
	long := k.run("process.stdout.write('é'.repeat(1e6)); void 0", nil)
	require.Len(t, long.Stdout, 2e6)

	failure := k.run("function f() { throw new RangeError('far') }\nf()", nil).Exception
	require.Equal(t, []string{"RangeError", "far"}, []string{failure.Name, failure.Value})
	require.Contains(t, failure.Traceback, "at f (")
	require.NotContains(t, failure.Traceback, "[eval]")
	require.Equal(t, "SyntaxError", k.run("import {", nil).Exception.Name)
	require.Contains(t, k.run("Promise.reject(new Error('late')); await new Promise(setImmediate)", nil).Stderr, "late")

	for _, code := range []string{"for (;;) console.log();", "console.log(); await new Promise(() => {})"} {
		require.Equal(t, "KeyboardInterrupt", k.interrupt(code).Exception.Name)
		require.Equal(t, "2", value("n"))
	}
	require.Equal(t, "KeyboardInterrupt", k.run("require('child_process').execSync('kill -INT $$')", nil).Exception.Name)
}
