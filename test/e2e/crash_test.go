//go:build vm

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

// leavesNothing deletes all that a server has, and checks that nothing of it is left, not even unreferenced.
func leavesNothing(t *testing.T, server *rig.Server) {
	for _, session := range must(server.Sessions(t.Context()))(t) {
		require.NoError(t, server.Session(session.ID).Delete(t.Context()))
	}
	for _, snapshot := range must(server.Snapshots(t.Context(), ""))(t) {
		require.NoError(t, server.DeleteSnapshot(t.Context(), snapshot.ID))
	}
	require.Empty(t, server.VMs())
	require.NoError(t, server.Stop(syscall.SIGTERM))
	for _, folder := range []string{"vms", "layers", "snapshots"} {
		var left []string
		for _, entry := range must(os.ReadDir(filepath.Join(server.Home, folder)))(t) {
			left = append(left, entry.Name())
		}
		require.Empty(t, left, folder)
	}
}

func TestCoreARestartAdoptsWhatRunsAndReapsTheRest(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	bystander := exec.CommandContext(t.Context(), "sleep", "1000")
	require.NoError(t, bystander.Start())
	t.Cleanup(func() { _ = bystander.Wait() })
	var boxes []*box
	for i := range 3 {
		boxes = append(boxes, create(t, server, proto.CreateSession{Image: "headless"}))
		boxes[i].sh(counter)
		boxes[i].add(i)
	}
	output, err := server.Command(t.Context(), "serve", "--listen", "127.0.0.1:0").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "another Carrel server is using the state folder")

	// The server dies once a fourth VM's process exists, and before its session does.
	vms := server.VMs()
	var creator sync.WaitGroup
	creator.Go(func() { _, _ = server.Create(t.Context(), proto.CreateSession{Image: "headless"}) })
	for deadline := time.Now().Add(timeLimit); len(server.VMs()) == 3; {
		require.True(t, time.Now().Before(deadline))
	}
	require.NoError(t, server.Stop(syscall.SIGKILL))
	creator.Wait()
	require.NoError(t, server.Start())
	require.Subset(t, server.VMs(), vms)
	require.Len(t, server.VMs(), len(must(server.Sessions(t.Context()))(t)))
	for i, b := range boxes {
		require.Equal(t, fmt.Sprint(i), b.add(0))
	}
	leavesNothing(t, server)
	require.NoError(t, bystander.Process.Signal(syscall.Signal(0)))
}

func TestAnOrdinaryUsersServerSnapshotsAnAdoptedVM(t *testing.T) {
	t.Parallel()
	must(shared.BuildImage(t.Context(), proto.BuildImage{Name: "headless"}, nil))(t)
	server := prepareServer(t, "image_dir: images\nguest_agent: carrel-guest")
	// That user may not be able to enter the checkout or the cache, so it gets copies.
	key := manifestFolder(t, "headless")
	script := `cp "$1" "$2" . && mkdir -p images/templates && cp -r "$3" images/templates && if [ "$(id -u)" = 0 ]; then chown -R 65534:65534 .; fi`
	copying := exec.CommandContext(t.Context(), "sh", "-c", script, "sh",
		rig.Path("bin", "carrel"), rig.Path("bin", "carrel-guest"), key)
	copying.Dir = server.Dir
	output, err := copying.CombinedOutput()
	require.NoError(t, err, "%s", output)
	server.Binary = filepath.Join(server.Dir, "carrel")
	if os.Geteuid() == 0 {
		server.User = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	require.NoError(t, server.Start())
	b := create(t, server, proto.CreateSession{Image: "headless"})
	require.NotZero(t, rig.ProcFigure(server.VMs()[0], "status", "Uid"))
	b.sh(counter)
	b.add(5)
	require.NoError(t, server.Stop(syscall.SIGKILL))
	require.NoError(t, server.Start())
	snapshot := b.snapshot("")
	require.Equal(t, "pages", snapshot.Method)
	b.add(1)
	b.restore(snapshot.ID)
	require.Equal(t, "5", b.add(0))
}

func manifestFolder(t *testing.T, image string) string {
	for _, path := range must(filepath.Glob(filepath.Join(rig.ImageDir(), "templates", "*x512", "manifest")))(t) {
		if data, _ := os.ReadFile(path); strings.Contains(string(data), `"image":"`+image+`"`) {
			return filepath.Dir(path)
		}
	}
	t.Fatalf("there is no template of %s", image)
	return ""
}

func TestADeadVMIsReportedAndComesBack(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	b := create(t, server, proto.CreateSession{Width: new(1000), Height: new(700)})
	b.write("file", "snapshot")
	b.snapshot("early")
	b.sh("echo synced >file; sync")
	for _, pid := range server.VMs() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // These are this test's server's.
	}
	b.awaitState(proto.Failed)
	refused(t, errOf(b.ReadFile(b.ctx, "file")), proto.Conflict, "reboot")

	require.NoError(t, b.Reboot(b.ctx, proto.Wake{}))
	require.Equal(t, "synced\n", b.read("file"))
	picture := b.picture(proto.Shot{})
	require.Equal(t, []any{1000, "1d3b53"}, []any{picture.Bounds().Dx(), colourAt(picture, 500, 100)},
		"the desktop is ready")

	_, _ = b.Exec(b.ctx, proto.Exec{Command: "echo c >/proc/sysrq-trigger", User: "root"})
	b.awaitState(proto.Failed)
	b.restore("early")
	require.Equal(t, "snapshot", b.read("file"))
}

func TestAFullHostDiskFailsThePauseAndNotTheSession(t *testing.T) {
	t.Parallel()
	server := prepareServer(t, "capacity: {free_disk_mb: 20}")
	require.NoError(t, os.Mkdir(server.Home, 0o700))
	// The state folder is a small file system, in a namespace of the server's own.
	server.Prefix = []string{"unshare", "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o size=400m tmpfs "$CARREL_HOME" && exec "$@"`, "sh"}
	require.NoError(t, server.Start())
	// The rig cannot see into that folder, to end a standby that a killed server has left.
	t.Cleanup(func() { require.NoError(t, server.Stop(syscall.SIGTERM)) })
	b := create(t, server, proto.CreateSession{Image: "headless"})
	b.sh(counter + "head -c 8M /dev/urandom >/dev/shm/noise; sync")
	b.add(3)
	filler := must(os.Create(server.Inside(filepath.Join(server.Home, "filler"))))(t)
	defer filler.Close()
	var err error
	for block := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(block)
	}
	require.True(t, errors.Is(err, syscall.ENOSPC), err)
	full := must(filler.Stat())(t).Size()
	// With a little room the pause gets as far as saving memory; with none, not even to its journal entry.
	for _, room := range []int64{0, 3 << 20} {
		require.NoError(t, filler.Truncate(full-room))
		refused(t, b.Pause(b.ctx), proto.NoCapacity, "disk is full")
		require.Equal(t, proto.Running, b.info().State)
	}
	require.Equal(t, "3", b.add(0))
	refused(t, errOf(server.Create(b.ctx, proto.CreateSession{Image: "headless"})), proto.NoCapacity, "free_disk_mb")

	// There is room for the journal when the command starts, and not for what it writes.
	writing := proto.Exec{Command: "head -c 20M /dev/urandom >large; sync", TimeoutMS: new(20_000)}
	err = errOf(b.Exec(b.ctx, writing))
	require.ErrorContains(t, err, "disk is full")
	require.NotEqual(t, proto.Timeout, proto.CodeOf(err))
	require.NoError(t, filler.Truncate(0))
	eventually(t, true, func() bool { return errOf(b.Exec(b.ctx, proto.Exec{Command: "sync"})) == nil })
	require.NoError(t, b.Pause(b.ctx))
	require.NoError(t, b.Resume(b.ctx, proto.Wake{}))
	require.Equal(t, "3", b.add(0))
}
