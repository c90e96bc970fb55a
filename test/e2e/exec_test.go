//go:build vm

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// readUntil reads a command's output up to some text, and returns it with the offset that follows.
func readUntil(t *testing.T, output *carrel.Output, text string) (seen string, offset int64) {
	t.Helper()
	for !strings.Contains(seen, text) {
		event := must(output.Next())(t)
		require.Nil(t, event.Exit, "it ended with %q", seen)
		seen, offset = seen+string(event.Data), event.Offset
	}
	return seen, offset
}

func (b *box) count(program string) string { return b.sh("pgrep -cxf %q || true", program) }

func TestCoreCommandsRunAsAShellUserExpects(t *testing.T) {
	t.Parallel()
	b := create(t, shared, proto.CreateSession{Image: "headless", Env: map[string]string{"A": "session", "B": "session"}})
	b.run("who, where and with what", func(t *testing.T, b *box) {
		require.Equal(t, "user /home/user C.UTF-8 root", b.sh("echo $(whoami) $PWD $LANG $(sudo whoami) >/dev/stdout"))
		result := b.exec(proto.Exec{
			Command: "echo $(whoami) $PWD $A $B; echo no >&2",
			User:    "root",
			Cwd:     "/tmp",
			Env:     map[string]string{"B": "$(call)"},
		})
		require.Equal(t, proto.ExecResult{Stdout: "root /tmp session $(call)\n", Stderr: "no\n"}, result)
		require.Equal(t, "$HOME; *|", b.exec(proto.Exec{Argv: []string{"printf", "%s|", "$HOME; *"}}).Stdout)
		require.Equal(t, 127, b.exec(proto.Exec{Argv: []string{"no-such-program"}}).ExitCode)
		require.Equal(t, 143, b.exec(proto.Exec{Command: "kill $$"}).ExitCode)
		require.Equal(t, []byte{0xff, 0}, b.exec(proto.Exec{Command: `printf '\xff\0'`}).StdoutBytes)
		refused(t, errOf(b.Exec(b.ctx, proto.Exec{Command: "true", Cwd: "/nowhere"})), proto.Invalid, "/nowhere")
		refused(t, errOf(b.Exec(b.ctx, proto.Exec{Command: "true", User: "nemo"})), proto.Invalid, "nemo")
		refused(t, errOf(b.Act(b.ctx, carrel.Click(1, 1))), proto.NoDisplay, "headless")
	})
	b.run("a command ends when its shell does", func(t *testing.T, b *box) {
		pid := b.sh("sleep 3000 & echo $!")
		require.Equal(t, "text", b.sh("cat <<END\ntext\nEND"))
		require.Equal(t, 7, b.exec(proto.Exec{Command: "exit 7"}).ExitCode)
		b.sh("kill -0 %s", pid)
		b.sh("(until [ -e go ]; do sleep 0.1; done; echo late; echo alive >after) &")
		b.write("go", "")
		b.awaitFile("after", "alive\n")
	})
	b.run("standard input", func(t *testing.T, b *box) {
		require.Equal(t, proto.ExecResult{}, b.exec(proto.Exec{Command: "cat"}))
		require.Equal(t, proto.ExecResult{}, b.exec(proto.Exec{Command: "true", OpenStdin: true}))
		require.Equal(t, "8388608\n", b.exec(proto.Exec{Command: "wc -c", Stdin: strings.Repeat("x", 8<<20)}).Stdout)
	})
	b.run("a time limit ends all that the command started", func(t *testing.T, b *box) {
		result := b.exec(proto.Exec{Command: "echo hi; setsid sleep 301 & sleep 301", TimeoutMS: new(3000)})
		require.Equal(t, proto.ExecResult{Exit: proto.Exit{ExitCode: 137, TimedOut: true}, Stdout: "hi\n"}, result)
		eventually(t, "0", func() string { return b.count("sleep 301") })
	})
	b.run("buffered output is cut at the limit, and streamed output never", func(t *testing.T, b *box) {
		flood := proto.Exec{Command: "head -c 12000000 /dev/zero | tr '\\0' x", TimeoutMS: new(0)}
		result := b.exec(flood)
		require.Equal(t, []any{8 << 20, true, 0}, []any{len(result.Stdout), result.Truncated, result.ExitCode})
		output := must(b.Stream(b.ctx, flood))(t)
		defer output.Close()
		time.Sleep(time.Second) // A slow reader must lose nothing.
		var all bytes.Buffer
		must(output.Copy(&all, io.Discard))(t)
		require.Equal(t, 12000000, bytes.Count(all.Bytes(), []byte("x")))
	})
	b.run("hanging up kills a streamed command", func(t *testing.T, b *box) {
		ctx, hangUp := context.WithCancel(b.ctx)
		defer hangUp()
		endless := proto.Exec{Command: "sleep 302 & echo started; wait", TimeoutMS: new(0)}
		readUntil(t, must(b.Stream(ctx, endless))(t), "started")
		hangUp()
		eventually(t, "0", func() string { return b.count("sleep 302") })
	})
	b.run("a background command has a handle", func(t *testing.T, b *box) {
		// The shell waits for a child, not in its own read: a signal just before that runs no trap until the next line.
		process := must(b.Start(b.ctx, proto.Exec{
			Command:   "trap 'echo bye; exit 5' TERM; sed -u 's/^/got /'",
			OpenStdin: true,
		}))(t)
		require.NoError(t, process.Input(b.ctx, []byte("one\n"), false))
		first := must(process.Attach(b.ctx, 0))(t)
		_, offset := readUntil(t, first, "got one\n")
		require.NoError(t, first.Close())
		require.NoError(t, process.Signal(b.ctx, "SIGTERM"))
		second := must(process.Attach(b.ctx, offset))(t)
		defer second.Close()
		var rest strings.Builder
		require.Equal(t, 5, must(second.Copy(&rest, io.Discard))(t).ExitCode)
		require.Equal(t, "bye\n", rest.String())
		require.Equal(t, 5, must(b.Processes(b.ctx))(t)[0].Exit.ExitCode)
		refused(t, process.Signal(b.ctx, "TERM"), proto.Conflict, "ended")
		refused(t, b.Process("nope").Signal(b.ctx, "TERM"), proto.NotFound, "nope")
	})
	b.run("a terminal", func(t *testing.T, b *box) {
		shell := must(b.Stream(b.ctx, proto.Exec{
			Argv:      []string{"bash"},
			PTY:       &proto.TerminalSize{Rows: 24, Cols: 80},
			TimeoutMS: new(0),
		}))(t)
		defer shell.Close()
		say := func(input, answer string) {
			require.NoError(t, shell.Input(b.ctx, []byte(input), false))
			readUntil(t, shell, answer)
		}
		say("stty size\n", "24 80")
		require.NoError(t, shell.Resize(b.ctx, proto.TerminalSize{Rows: 50, Cols: 132}))
		say("stty size\n", "50 132")
		say("sleep 303\n", "303")
		eventually(t, "1", func() string { return b.count("sleep 303") })
		say("\x03", "$ ")
		require.Equal(t, "0", b.count("sleep 303"))
		require.NoError(t, shell.Input(b.ctx, []byte("seq 100000; exit\n"), false))
		var rest strings.Builder
		must(shell.Copy(&rest, io.Discard))(t)
		require.True(t, strings.Contains(rest.String(), "\r\n99999\r\n100000\r\n"), "the last line comes before the exit")
	})
	b.run("running out of memory ends the glutton alone", func(t *testing.T, b *box) {
		hog := []string{"python3", "-c", "x = []\nwhile True: x.append(b'x' * (8 << 20))"}
		result := b.exec(proto.Exec{Argv: hog, TimeoutMS: new(0)})
		require.Equal(t, 137, result.ExitCode)
		require.Equal(t, "1", b.count("sleep 3000"))
	})
}

func TestEachSessionIsItsOwnMachineAtThePresentTime(t *testing.T) {
	t.Parallel()
	seen := map[string]bool{}
	for _, diskMB := range []int{512, 10240, 30000} {
		b := create(t, shared, proto.CreateSession{Image: "headless", DiskMB: diskMB})
		b.clockIsRight()
		const report = "test ! -e mine; touch mine; hostname; cat /etc/machine-id /proc/sys/kernel/random/{boot_id,uuid}"
		for fact := range strings.Lines(b.sh(report)) {
			require.False(t, seen[fact], "two sessions share %q", fact)
			seen[fact] = true
		}
		if b.info().Accel == proto.AccelEmulation {
			require.NotContains(t, b.sh("grep flags /proc/cpuinfo"), " cx16 ", "the kernel would use what QEMU 7.2 gets wrong")
		}
		require.InEpsilon(t, diskMB, must(strconv.Atoi(b.sh("df -m --output=size / | tail -1")))(t), 0.1)
	}
}

func (b *box) clockIsRight() {
	b.t.Helper()
	before := time.Now()
	guest := time.Unix(must(strconv.ParseInt(b.sh("date +%%s"), 10, 64))(b.t), 0)
	// The time is read on the host, and takes a moment to be set in a guest on a busy machine.
	require.WithinRange(b.t, guest, before.Add(-3*time.Second), time.Now())
}

func TestAOneShotCommandLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	for i := range 2 {
		once := proto.OneShot{Exec: proto.Exec{Command: "ls; cat; touch left", Stdin: fmt.Sprint(i)}}
		result := must(server.ExecOnce(t.Context(), once))(t)
		require.Equal(t, proto.ExecResult{Stdout: fmt.Sprint(i)}, result)
	}
	require.Empty(t, must(server.Sessions(t.Context()))(t))
	require.Empty(t, server.VMs())
}
