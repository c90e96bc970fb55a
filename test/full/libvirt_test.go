//go:build full

package full

import (
	"bytes"
	"context"
	"fmt"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/libvirt"
	"github.com/carrel-vm/carrel/desktop/vm/vmtest"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
)

// withLibvirt is a user who has libvirt's daemons running.
func withLibvirt(t *testing.T) *ordinary {
	u := newOrdinary(t)
	if u.command("test", "-w", "/dev/kvm").Run() == nil {
		require.Equal(t, proto.AccelKVM, vm.Inspect().Accel, "libvirt would open a /dev/kvm that has no hardware behind it")
	}
	for _, daemon := range [][2]string{{"virtlogd", "virtlogd-sock"}, {"libvirtd", "libvirt-sock"}} {
		cmd := u.command("/usr/sbin/" + daemon[0])
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() })
		require.Eventually(t, func() bool { _, err := os.Stat(u.path("run", "libvirt", daemon[1])); return err == nil }, time.Minute, 20*time.Millisecond)
	}
	t.Cleanup(func() {
		left := output(t, u.command("sh", "-c", `for name in $(virsh -c qemu:///session list --name); do echo $name; virsh -q -c qemu:///session destroy $name; done`))
		require.Empty(t, left, "domains were left")
	})
	return u
}

// The driver runs in the test's own process, so that is started again as the ordinary user.
func TestTheLibvirtDriverConforms(t *testing.T) {
	const guestVariable = "CARREL_TEST_GUEST"
	if dir := os.Getenv(guestVariable); dir != "" {
		vmtest.Run(t, must(libvirt.New(t.Context(), vm.Inspect()))(t), dir)
		return
	}
	u := withLibvirt(t)
	require.NoError(t, rig.WriteGuest(t.Context(), u.path("guest")))
	u.own(u.path("guest"))
	again := u.command(u.give(must(os.Executable())(t), "test"), "-test.run", "^"+t.Name()+"$", "-test.v", "-test.timeout", "10m")
	again.Env = append(again.Env, guestVariable+"="+u.path("guest"))
	require.Contains(t, output(t, again), "--- PASS")
}

func crash(t *testing.T, server *rig.Server) {
	require.NoError(t, server.Stop(syscall.SIGKILL))
	require.NoError(t, server.Start())
}

func TestSessionsRunOnLibvirt(t *testing.T) {
	u, site := withLibvirt(t), newSite(t)
	server := u.serve(u.give(rig.Path("bin"), "bin"), site.config()+"driver: libvirt")
	checkSessions(t, server.Client, site, func() { crash(t, server) })
}

func TestADiskThatPointsAtAnotherFileIsRefused(t *testing.T) {
	u := withLibvirt(t)
	server := u.serve(u.give(rig.Path("bin"), "bin"), "driver: libvirt")
	for options, want := range map[string]string{"backing_fmt=raw,backing_file=": "names a backing file", "data_file=": "keeps its data in another file"} {
		require.NoError(t, os.WriteFile(u.path("other"), make([]byte, 1<<20), 0o644))
		output(t, exec.Command("qemu-img", "create", "-f", "qcow2", "-o", options+u.path("other"), u.path("disk.qcow2"), "1M"))
		said, err := server.Command(t.Context(), "image", "import", u.path("disk.qcow2")).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(said), want)
	}
	require.Empty(t, must(filepath.Glob(u.path("images", "disks", "*.qcow2")))(t))
}

func TestAStockGuestIsDrivenThroughItsConsole(t *testing.T) {
	raw := must(rig.StockDisk())(t)
	for firmware, file := range map[string]string{proto.FirmwareBIOS: raw, proto.FirmwareUEFI: t.TempDir() + "/debian.qcow2"} {
		t.Run(firmware, func(t *testing.T) {
			t.Parallel()
			if file != raw {
				output(t, exec.Command("qemu-img", "convert", "-c", "-O", "qcow2", "-o", "compression_type=zstd", raw, file))
			}
			u, site := withLibvirt(t), newSite(t)
			server := u.serve(u.give(rig.Path("bin"), "bin"), site.config()+"driver: libvirt")
			require.Equal(t, "legacy", output(t, server.Command(t.Context(), "image", "import", file, "--name", "legacy", "--firmware", firmware, "--memory", "768")))
			s := must(server.Create(t.Context(), proto.CreateSession{Image: "legacy", Shape: proto.Shape{MemoryMB: 768}, Access: proto.Access{Egress: new(proto.Allow("a.test"))}}))(t)
			checkStock(t, server, site, s, firmware)
		})
	}
}

func checkStock(t *testing.T, server *rig.Server, site *site, s *carrel.Session, firmware string) {
	ctx := t.Context()
	colourAt := func(x, y int) string {
		data := must(s.Screenshot(ctx, proto.Shot{}))(t)
		r, g, b, _ := must(png.Decode(bytes.NewReader(data)))(t).At(x, y).RGBA()
		return fmt.Sprintf("%02x%02x%02x", r>>8, g>>8, b>>8)
	}
	t.Cleanup(func() {
		if data, err := s.Screenshot(context.WithoutCancel(ctx), proto.Shot{}); t.Failed() && err == nil {
			t.Log("the screen is kept:", rig.Keep("stock-"+firmware+".png", data))
		}
	})
	// With no window manager, the keys go to the window under the pointer. They come by another device than its move, and could overtake that.
	run := func(s *carrel.Session, line string) {
		must(s.Act(ctx, proto.Action{Type: "move", X: new(200), Y: new(200)}, proto.Action{Type: "wait", MS: 2000}, carrel.Type(line+"\n")))(t)
	}
	require.Equal(t, []string{"ffffff", "204080"}, []string{colourAt(340, 250), colourAt(900, 600)})
	must(s.Act(ctx, proto.Action{Type: "click", X: new(901), Y: new(602), Button: "right"}))(t)
	site.expect(t, "/ButtonPress/3/901,602", "/ButtonRelease/3/901,602")
	must(s.Act(ctx, proto.Action{Type: "scroll", X: new(640), Y: new(400), DY: 1}))(t)
	site.expect(t, "/ButtonPress/5/640,400", "/ButtonRelease/5/640,400")
	for _, at := range [][2]int{{0, 799}, {1279, 0}, {1, 513}} {
		must(s.Act(ctx, carrel.Click(at[0], at[1])))(t)
		site.expect(t, fmt.Sprintf("/ButtonPress/1/%d,%d", at[0], at[1]), fmt.Sprintf("/ButtonRelease/1/%d,%d", at[0], at[1]))
	}

	must(s.Act(ctx, proto.Action{Type: "move", X: new(200), Y: new(200)}, proto.Action{Type: "wait", MS: 2000}, carrel.Type("dropped"), carrel.Key("ctrl+u")))(t)
	run(s, `curl -m 20 b.test/denied; curl -m 20 http://`+site.Listener.Addr().String()+`; curl a.test/$(test -e /sys/firmware/efi && echo uefi || echo bios)`)
	site.expect(t, "/"+firmware)
	const symbols = "~!@#$%^&*()_+{}|:\"<>?`-=[]\\;,./ AaZz09"
	run(s, `curl a.test/$(printf %s '`+symbols+`' | od -An -tx1 | tr -d ' \n'); xsetroot -solid red`)
	site.expect(t, fmt.Sprintf("/%x", symbols))
	require.Eventually(t, func() bool { return colourAt(900, 600) == "ff0000" }, time.Minute, 100*time.Millisecond)

	for _, err := range []error{
		errOf(s.Exec(ctx, proto.Exec{Command: "true"})), errOf(s.ReadFile(ctx, "/etc/hostname")), errOf(s.Act(ctx, proto.Action{Type: "windows"})),
		errOf(s.Act(ctx, proto.Action{Type: "clipboard_get"})), errOf(s.Act(ctx, carrel.Type("half é"))),
	} {
		require.Equal(t, proto.Unsupported, proto.CodeOf(err), err)
	}

	write := func(n int) {
		run(s, fmt.Sprintf("N=%d; echo $N >/disk; sync; curl a.test/written", n))
		site.expect(t, "/written")
	}
	read := func(s *carrel.Session, want string) {
		run(s, "echo 3 >/proc/sys/vm/drop_caches; curl a.test/$N-$(cat /disk)")
		site.expect(t, want)
	}
	write(1)
	first := must(s.Snapshot(ctx, ""))(t)
	write(2)
	crash(t, server)
	child := must(s.Fork(ctx, proto.Fork{}))(t)[0]
	read(child, "/2-2")
	require.NoError(t, child.Delete(ctx))
	require.NoError(t, s.Pause(ctx))
	require.NoError(t, s.Resume(ctx, proto.Wake{}))
	read(s, "/2-2")
	require.NoError(t, s.Restore(ctx, proto.Restore{Snapshot: first.ID}))
	read(s, "/1-1")
	require.Equal(t, "ff0000", colourAt(900, 600))
	if firmware == proto.FirmwareBIOS {
		must(s.SaveImage(ctx, proto.SaveImage{Name: "saved", WholeDisk: true}, nil))(t)
		read(must(server.Create(ctx, proto.CreateSession{Image: "saved", Shape: proto.Shape{MemoryMB: 768}, Access: proto.Access{Egress: new(proto.Allow("a.test"))}}))(t), "/-1")
	} else {
		require.NoError(t, s.Reboot(ctx, proto.Wake{}))
		read(s, "/-1")
	}
}

func errOf[T any](_ T, err error) error { return err }
