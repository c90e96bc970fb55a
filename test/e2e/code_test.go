//go:build vm

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func (b *box) code(code string) proto.CodeResult {
	b.t.Helper()
	return must(b.RunCode(b.ctx, proto.RunCode{Code: code, TimeoutMS: new(int(timeLimit.Milliseconds()))}))(b.t)
}

func (b *box) valueOf(code string) string {
	b.t.Helper()
	result := b.code(code)
	require.Nil(b.t, result.Exception)
	return result.Value.Text
}

// busy returns once the code has begun.
func (b *box) busy(code string) *carrel.Stream[proto.CodeEvent] {
	b.t.Helper()
	stream := must(b.StreamCode(b.ctx, proto.RunCode{Code: "print('begun', end='', flush=True)\n" + code}))(b.t)
	b.t.Cleanup(func() { _ = stream.Close() })
	require.Equal(b.t, "begun", must(stream.Next())(b.t).Text)
	return stream
}

func TestTheInterpreter(t *testing.T) {
	t.Parallel()
	b := create(t, shared, proto.CreateSession{Image: "python", Env: map[string]string{"GIVEN": "yes"}})
	b.run("other languages", func(t *testing.T, b *box) {
		in := func(language proto.Language, code string) proto.CodeResult {
			return must(b.RunCode(b.ctx, proto.RunCode{Language: language, Code: code, TimeoutMS: new(0)}))(t)
		}
		require.Nil(t, in(proto.TypeScript, "import { basename } from 'path'; enum Side { Left = 4 }; const n: number = await 2").Exception)
		require.Equal(t, "[ 'user', 6, 'yes' ]", in(proto.TypeScript, "[basename(process.cwd()), n + Side.Left, process.env.GIVEN]").Value.Text)
		require.Contains(t, in(proto.TypeScript, "let x: = 1").Exception.Value, "Unexpected")
		in(proto.Bash, "cd /tmp; kept=1")
		require.Equal(t, "/tmp 1 yes\n", in(proto.Bash, "echo $PWD $kept $GIVEN").Stdout)
		late := must(b.RunCode(b.ctx, proto.RunCode{Context: "default-bash", Code: "sleep 999", TimeoutMS: new(500)}))(t)
		require.True(t, late.TimedOut)
		in(proto.Bash, "mkfifo pipe")
		reads := proto.RunCode{Context: "default-bash", Code: "read -r line <>pipe", TimeoutMS: new(500)}
		require.Equal(t, "KeyboardInterrupt", must(b.RunCode(b.ctx, reads))(t).Exception.Name)
		ended := in(proto.Bash, "echo $kept; exit 4")
		require.Equal(t, []string{"1\n", proto.KernelDied}, []string{ended.Stdout, ended.Exception.Name})
		refused(t, errOf(b.RunCode(b.ctx, proto.RunCode{Context: "default-bash", Language: proto.Python, Code: "1"})), proto.Invalid, "runs bash")
		require.NoError(t, b.DeleteContext(b.ctx, "default-bash"))
		require.NoError(t, b.DeleteContext(b.ctx, "default-typescript"))
	})
	b.run("output, values and pictures", func(t *testing.T, b *box) {
		result := b.code("import sys, os\nprint('é'); print('warn', file=sys.stderr)\nx = 20\nos.environ['GIVEN'], os.getcwd()")
		got := []string{result.Stdout, result.Stderr, result.Value.Text}
		require.Equal(t, []string{"é\n", "warn\n", "('yes', '/home/user')"}, got)
		table := b.code("import pandas; pandas.DataFrame({'n': [1, 2], 'x': [0.1, None], 'at': pandas.to_datetime(['2020-01-02', None])})")
		require.JSONEq(t, `{"n": [1, 2], "x": [0.1, null], "at": ["2020-01-02T00:00:00.000", null]}`, string(table.Value.Data))
		require.JSONEq(t, `{"a": [1]}`, string(b.code("{'a': [1]}").Value.JSON))
		for _, code := range []string{"[object()]", "[float('nan')]", "[0] * 10**6"} {
			result := b.code(code)
			require.Empty(t, result.Stdout+result.Stderr+string(result.Value.JSON), code)
		}
		require.Contains(t, b.valueOf("type(get_ipython().kernel)"), "ipykernel")
		result = b.code("import matplotlib.pyplot as plt\nplt.figure(facecolor='#123456').add_subplot().plot([1, x]); plt.show()")
		require.Equal(t, "123456", colourAt(decode(t, result.Displays[0].PNG), 1, 1))
		require.Contains(t, b.code("import pandas\npandas.DataFrame({'a': [x]})").Value.HTML, "<td>20</td>")
		// With AVX2, this gathers in the way that older QEMUs get wrong.
		const sorts = "import numpy\na = numpy.random.rand(5000)\nlist(a[a.argsort()]) == sorted(a)"
		require.Equal(t, "True", b.code(sorts).Value.Text)
		result = b.code("print('x' * (9 << 20))")
		require.True(t, result.Truncated)
		require.Len(t, result.Stdout, 8<<20)
	})
	b.run("an exception", func(t *testing.T, b *box) {
		failure := b.code("def divide(): return x / 0\ndivide()").Exception
		require.Equal(t, []string{"ZeroDivisionError", "division by zero"}, []string{failure.Name, failure.Value})
		require.Contains(t, failure.Traceback, "def divide(): return x / 0")
		require.NotContains(t, failure.Traceback, "\x1b")
		require.NotNil(t, b.code("input()").Exception)
	})
	b.run("interrupts keep the variables", func(t *testing.T, b *box) {
		stream := b.busy("while True: pass")
		require.True(t, must(b.Contexts(b.ctx))(t)[0].Busy)
		require.NoError(t, b.Interrupt(b.ctx, proto.DefaultContext))
		require.Equal(t, "KeyboardInterrupt", must(stream.Next())(t).End.Exception.Name)
		require.True(t, must(b.RunCode(b.ctx, proto.RunCode{Code: "while True: pass", TimeoutMS: new(500)}))(t).TimedOut)
		require.NoError(t, b.busy("import time; time.sleep(9999)").Close())
		require.Equal(t, "20", b.valueOf("x"))
	})
	b.run("variables last through a pause and a fork", func(t *testing.T, b *box) {
		require.NoError(t, b.Pause(b.ctx))
		require.NoError(t, b.Resume(b.ctx, proto.Wake{}))
		child := own(t, must(b.Fork(b.ctx, proto.Fork{}))(t)[0])
		require.Equal(t, "21", child.valueOf("x += 1; x"))
		require.Equal(t, "20", b.valueOf("x"))
	})
	b.run("sessions of one template draw different random numbers", func(t *testing.T, b *box) {
		const draw = "import random, numpy; f'{random.random()} {numpy.random.rand()}'"
		ours := strings.Fields(b.valueOf(draw))
		theirs := strings.Fields(create(t, shared, proto.CreateSession{Image: "python"}).valueOf(draw))
		require.NotEqual(t, ours[0], theirs[0])
		require.NotEqual(t, ours[1], theirs[1])
	})
	b.run("contexts are apart", func(t *testing.T, b *box) {
		must(b.CreateContext(b.ctx, proto.CreateContext{Name: "other", Cwd: "/tmp"}))(t)
		inOther := proto.RunCode{Context: "other", Code: "import os; 'x' in dir(), os.getcwd()"}
		require.Equal(t, "(False, '/tmp')", must(b.RunCode(b.ctx, inOther))(t).Value.Text)
		refused(t, errOf(b.CreateContext(b.ctx, proto.CreateContext{Name: "other"})), proto.Conflict, "other")
		refused(t, errOf(b.CreateContext(b.ctx, proto.CreateContext{Cwd: "/root"})), proto.Invalid, "/root is closed to the user")
		require.NoError(t, b.DeleteContext(b.ctx, "other"))
		refused(t, errOf(b.RunCode(b.ctx, proto.RunCode{Context: "other", Code: "1"})), proto.NotFound, "other")
	})
	b.run("the command line", func(t *testing.T, b *box) {
		script := "carrel code " + b.ID + " 'x * 2'; ! echo y | carrel code " + b.ID
		require.Regexp(t, `(?s)^40\n.*NameError`, shell(t, shared, "", script))
	})
	b.run("a kernel that dies is replaced", func(t *testing.T, b *box) {
		require.Equal(t, proto.KernelDied, b.code("os._exit(1)").Exception.Name)
		require.Equal(t, "False", b.valueOf("y = 1; 'x' in dir()"))
		require.NoError(t, b.RestartContext(b.ctx, proto.DefaultContext))
		require.Equal(t, "False", b.valueOf("'y' in dir()"))
	})
}

func TestTheInterpreterRunsOnADesktopToo(t *testing.T) {
	t.Parallel()
	require.Equal(t, "(42, ':0')", desktop(t).valueOf("import os; 6 * 7, os.environ['DISPLAY']"))
}
