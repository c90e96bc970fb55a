package kernel

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/guest-agent/procfs"
	"github.com/carrel-vm/carrel/proto"
)

// awaitSleep returns once the kernel is in a blocking call.
func (k *localKernel) awaitSleep() {
	asleep := func() bool { return procfs.Read(k.pid).State == 'S' }
	require.Eventually(k.t, asleep, time.Minute, time.Millisecond)
}

// sendBlocking returns once the code has given its first output, and gone on to a blocking call.
func (k *localKernel) sendBlocking(code string) *Run {
	run := k.send(code, nil)
	<-run.more
	k.awaitSleep()
	return run
}

func TestAnInterruptStopsBashWhereverItWaits(t *testing.T) {
	t.Parallel()
	for where, code := range map[string]string{
		"for a child":        "sh -c 'echo; exec sleep 999'",
		"in a function":      "f() { echo; while :; do sleep 0.1; done; }; while :; do f; done",
		"for a job":          "sleep 999 & echo; wait",
		"for a line":         "mkfifo pipe; echo; read -r line <>pipe",
		"for a line in time": "mkfifo pipe; echo; read -r -t 999 line <>pipe",
		"for a pipe to open": "mkfifo pipe; echo; read -r line <pipe",
	} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			k := startLocal(t, proto.Bash)
			run := k.sendBlocking("kept=yes; " + code + "; echo after")
			run.interrupt(target{pid: k.pid}) // One SIGINT must do.
			stopped := k.finish(run)
			require.Equal(t, "KeyboardInterrupt", stopped.Exception.Name)
			require.Equal(t, "\n", stopped.Stdout)
			require.Equal(t, "yes\n", k.run("echo $kept", nil).Stdout)
		})
	}
}

func TestAnInterruptThatWasMissedIsSentAgain(t *testing.T) {
	t.Parallel()
	const execSync = "require('child_process').execSync('echo; exec sleep 999', {stdio: [null, 1, 2]})"
	for name, c := range map[string]struct {
		language proto.Language
		code     string
	}{
		"to Bash":         {proto.Bash, "mkfifo pipe; echo; read -r line <>pipe"},
		"to Bash's child": {proto.Bash, "sh -c 'echo; exec sleep 999'"},
		"to Node's child": {proto.JavaScript, execSync},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startLocal(t, c.language)
			run := k.sendBlocking(c.code)
			// No first signal is sent, which leaves the kernel and its child as if they had missed it.
			go run.nudge(k.target(), procfs.Uptime())
			require.Equal(t, "KeyboardInterrupt", k.finish(run).Exception.Name)
		})
	}
}

func TestAnInterruptLeavesTimeToCleanUp(t *testing.T) {
	t.Parallel()
	const waits = "sh -c 'echo; exec sleep 999'"
	for whose, code := range map[string]string{
		"the code's trap": "trap 'sleep 0.5 && { sleep 0.5 & wait $!; } && echo clean' INT; " + waits,
		// This child has long been running, and takes longer than the code's own trap may.
		"a child's trap": `bash -c "trap 'sleep 6 && echo clean' INT; sleep 2.1; ` + waits + `"`,
	} {
		t.Run(whose, func(t *testing.T) {
			t.Parallel()
			k := startLocal(t, proto.Bash)
			run := k.sendBlocking(code)
			run.interrupt(k.target())
			require.Equal(t, "\nclean\n", k.finish(run).Stdout)
		})
	}
}

func TestAnInterruptThatComesTooLateSparesTheNextCall(t *testing.T) {
	t.Parallel()
	k := startLocal(t, proto.Bash)
	k.awaitSleep()
	require.NoError(t, syscall.Kill(-k.pid, syscall.SIGINT))
	want := proto.CodeResult{Stdout: "next\n", CodeEnd: proto.CodeEnd{ExecutionCount: 1}}
	require.Equal(t, want, k.run("echo next", nil))
}
