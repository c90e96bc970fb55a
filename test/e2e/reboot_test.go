//go:build vm

package e2e

import (
	"context"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

// neverWriteBack keeps what a guest has not synced in its memory, however slowly the test runs.
const neverWriteBack = "echo 0 | sudo tee /proc/sys/vm/dirty_writeback_centisecs >/dev/null; "

func (b *box) bootID() string { return b.sh("cat /proc/sys/kernel/random/boot_id") }

// journalled lists the session's operations so far.
func (b *box) journalled() (ops []string) {
	for _, entry := range must(b.Journal(b.ctx))(b.t) {
		ops = append(ops, entry.Op)
	}
	return ops
}

// awaitReboots waits until the session has finished so many in all.
func (b *box) awaitReboots(count int) {
	b.t.Helper()
	eventually(b.t, count, func() int {
		reboots := slices.DeleteFunc(must(b.Journal(b.ctx))(b.t), func(e proto.Entry) bool {
			return e.Op != "reboot" || e.Outcome != "ok"
		})
		return len(reboots)
	})
}

// signalVMs signals the hypervisors of a server of the test's own.
func signalVMs(t *testing.T, server *rig.Server, signal syscall.Signal) {
	for _, pid := range server.VMs() {
		require.NoError(t, syscall.Kill(pid, signal))
	}
}

func TestARebootKeepsEveryAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	server, dir := ownServer(t, ""), t.TempDir()
	b := create(t, server, proto.CreateSession{Image: "headless"})
	b.sh("mkdir source; echo original >source/notes")
	must(b.WriteVolume(b.ctx, proto.WriteVolume{Name: "shared", Path: "source"}))(t)
	must(b.AttachVolume(b.ctx, proto.Mount{Name: "shared"}))(t)
	rebooted := func(b *box, want proto.Shutdown, reboot func()) {
		before := b.bootID()
		reboot()
		require.Equal(b.t, want, b.info().Shutdown)
		require.NotEqual(b.t, before, b.bootID())
		require.Contains(b.t, b.exec(proto.Exec{Command: "echo changed >shared/notes"}).Stderr, "Read-only file system")
	}

	b.run("of a running session", func(t *testing.T, b *box) {
		b.sh(neverWriteBack + "echo written >by-command")
		b.write("by-upload", "uploaded")
		// Programs are asked to end first, so this one gets to save.
		const saves = "trap 'echo saved >by-program; exit' TERM; sh -c 'touch ready; exec sleep 1000'"
		b.sh("(%s) >/dev/null 2>&1 & until [ -e ready ]; do sleep 0.1; done", saves)
		rebooted(b, proto.ShutdownClean, func() { require.Empty(t, shell(t, server, dir, "carrel reboot "+b.ID+" 2>&1")) })
		require.Equal(t, "written uploaded saved", b.sh("echo $(cat by-command) $(cat by-upload) $(cat by-program)"))
	})
	b.run("of a paused session", func(t *testing.T, b *box) {
		b.sh(neverWriteBack + "echo kept >before-pause")
		rebooted(b, proto.ShutdownClean, func() {
			require.NoError(t, b.Pause(b.ctx))
			require.NoError(t, b.Reboot(b.ctx, proto.Wake{}))
		})
		require.Equal(t, "kept\n", b.read("before-pause"))
	})
	b.run("unless it is forced", func(t *testing.T, b *box) {
		b.sh(neverWriteBack + "echo kept >synced; sync; echo lost >unsynced")
		rebooted(b, proto.ShutdownPowerCut, func() { shell(t, server, dir, "carrel reboot --force "+b.ID) })
		require.Equal(t, "kept", b.sh("cat synced; cat unsynced 2>/dev/null || true"))
	})
	b.run("or the guest does not answer", func(t *testing.T, b *box) {
		rebooted(b, proto.ShutdownPowerCut, func() {
			signalVMs(t, server, syscall.SIGSTOP)
			require.Contains(t, shell(t, server, dir, "carrel reboot "+b.ID+" 2>&1"), "only what it had synced")
		})
	})
}

func TestCoreAGuestRebootsAndPowersOffAsAMachineDoes(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	b := create(t, server, proto.CreateSession{Image: "headless"})

	b.run("reboot", func(t *testing.T, b *box) {
		before := b.bootID()
		// Its answer races the shutdown.
		_, _ = b.Exec(b.ctx, proto.Exec{Command: neverWriteBack + "echo one >file; sudo reboot"})
		b.awaitReboots(1)
		require.NotEqual(t, before, b.bootID())
		require.Equal(t, "one\n", b.read("file"))
	})
	b.run("a reboot that the kernel is asked for", func(t *testing.T, b *box) {
		_, _ = b.Exec(b.ctx, proto.Exec{Command: "echo two >file; sync; echo b | sudo tee /proc/sysrq-trigger"})
		b.awaitReboots(2)
		require.Equal(t, "two\n", b.read("file"))
	})
	b.run("poweroff", func(t *testing.T, b *box) {
		require.NotZero(t, b.exec(proto.Exec{Command: "/sbin/poweroff"}).ExitCode, "it takes root")
		_, _ = b.Exec(b.ctx, proto.Exec{Command: neverWriteBack + "echo three >file; sudo poweroff"})
		b.awaitState(proto.Stopped)
		eventually(t, 0, func() int { return len(server.VMs()) })
		refused(t, errOf(b.ReadFile(b.ctx, "file")), proto.Conflict, "resume")
		crash(t, server)
		require.Equal(t, proto.Stopped, b.info().State)
		require.NoError(t, b.Resume(b.ctx, proto.Wake{}))
		require.Equal(t, "three\n", b.read("file"))
	})
	require.NotContains(t, b.journalled(), "fail")
	b.run("a panic", func(t *testing.T, b *box) {
		_, _ = b.Exec(b.ctx, proto.Exec{Command: "echo c >/proc/sysrq-trigger", User: "root"})
		b.awaitState(proto.Failed)
		require.Contains(t, b.info().Reason, "panicked")
	})
}

func TestARebootIsSeenThroughAndKeepsItsRoom(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "capacity: {sessions: 1}")
	b := create(t, server, proto.CreateSession{Image: "headless"})
	// begin returns once the reboot's new VM exists.
	begin := func(ctx context.Context, b *box) <-chan error {
		old, done := server.VMs(), make(chan error, 1)
		go func() { done <- b.Reboot(ctx, proto.Wake{}) }()
		eventually(b.t, true, func() bool { now := server.VMs(); return len(now) == 1 && now[0] != old[0] })
		return done
	}

	b.run("when its caller hangs up", func(t *testing.T, b *box) {
		socket, before := b.socket(), b.bootID()
		b.sh(neverWriteBack + "echo one >file")
		ctx, hangUp := context.WithCancel(b.ctx)
		defer hangUp()
		// It would take the room if the reboot let go of it for a moment.
		queued := make(chan error, 1)
		go func() { queued <- errOf(server.Create(ctx, proto.CreateSession{Image: "headless", WaitMS: 120_000})) }()
		done := begin(ctx, b)
		hangUp()
		require.Error(t, <-done)
		require.Error(t, <-queued)
		require.Equal(t, proto.SocketRestored, <-socket.Events)
		require.NotEqual(t, before, b.bootID())
		require.Equal(t, "one\n", b.read("file"))
	})
	b.run("when the server is killed", func(t *testing.T, b *box) {
		b.sh(neverWriteBack + "echo two >file")
		done := begin(b.ctx, b)
		crash(t, server)
		<-done
		require.Equal(t, "two\n", b.read("file"))
		info := b.info()
		require.Equal(t, []any{proto.Running, false, proto.ShutdownClean}, []any{info.State, info.Rebooting, info.Shutdown})
		require.Len(t, server.VMs(), 1)
	})
	require.NotContains(t, b.journalled(), "fail")
}
