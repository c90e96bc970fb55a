//go:build full

package full

import (
	"bytes"
	"context"
	"fmt"
	"image/png"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
)

func TestAStockGuestIsDrivenThroughItsConsole(t *testing.T) {
	raw := must(rig.StockDisk())(t)
	compressed := t.TempDir() + "/debian.qcow2"
	output(t, exec.Command("qemu-img", "convert", "-c", "-O", "qcow2", "-o", "compression_type=zstd", raw, compressed))
	for _, c := range []struct {
		driver, firmware, file string
		virtio                 bool
	}{
		{"qemu", proto.FirmwareBIOS, raw, false},
		{"qemu", proto.FirmwareUEFI, compressed, true},
		{"libvirt", proto.FirmwareBIOS, raw, false},
		{"libvirt", proto.FirmwareUEFI, compressed, false},
	} {
		t.Run(c.driver+"-"+c.firmware, func(t *testing.T) {
			t.Parallel()
			user := newOrdinary
			if c.driver == "libvirt" {
				user = withLibvirt
			}
			u, site := user(t), newSite(t)
			server := u.serve(u.give(rig.Path("bin"), "bin"), site.config()+"driver: "+c.driver)
			importDisk := server.Command(t.Context(), "image", "import", c.file,
				"--name", "legacy", "--firmware", c.firmware, "--memory", "768", fmt.Sprint("--virtio=", c.virtio))
			require.Equal(t, "legacy", output(t, importDisk))
			checkStock(t, server, site, createStock(t, server, "legacy"), c.firmware)
		})
	}
}

// createStock starts a session of a stock image, which may reach a.test.
func createStock(t *testing.T, server *rig.Server, image string) *carrel.Session {
	request := proto.CreateSession{
		Image:  image,
		Access: proto.Access{Egress: new(proto.Allow("a.test"))},
	}
	return must(server.Create(t.Context(), request))(t)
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
	// With no window manager, the keys go to the window under the pointer. They come by another device than its move,
	// and could overtake that.
	point := proto.Action{Type: "move", X: new(200), Y: new(200)}
	wait := proto.Action{Type: "wait", MS: 2000}
	run := func(s *carrel.Session, line string) {
		must(s.Act(ctx, point, wait, carrel.Type(line+"\n")))(t)
	}
	require.Equal(t, []string{"ffffff", "204080"}, []string{colourAt(340, 250), colourAt(900, 600)})
	must(s.Act(ctx, proto.Action{Type: "click", X: new(901), Y: new(602), Button: "right"}))(t)
	site.expect(t, "/ButtonPress/3/901,602", "/ButtonRelease/3/901,602")
	must(s.Act(ctx, proto.Action{Type: "scroll", X: new(640), Y: new(400), DY: 1}))(t)
	site.expect(t, "/ButtonPress/5/640,400", "/ButtonRelease/5/640,400")
	for _, at := range [][2]int{{0, 799}, {1279, 0}, {1, 513}} {
		must(s.Act(ctx, carrel.Click(at[0], at[1])))(t)
		place := fmt.Sprintf("%d,%d", at[0], at[1])
		site.expect(t, "/ButtonPress/1/"+place, "/ButtonRelease/1/"+place)
	}

	must(s.Act(ctx, point, wait, carrel.Type("dropped"), carrel.Key("ctrl+u")))(t)
	run(s, `curl -m 20 b.test/denied; curl -m 20 http://`+site.Listener.Addr().String()+
		`; curl a.test/$(test -e /sys/firmware/efi && echo uefi || echo bios)`)
	site.expect(t, "/"+firmware)
	const symbols = "~!@#$%^&*()_+{}|:\"<>?`-=[]\\;,./ AaZz09"
	run(s, `curl a.test/$(printf %s '`+symbols+`' | od -An -tx1 | tr -d ' \n'); xsetroot -solid red`)
	site.expect(t, fmt.Sprintf("/%x", symbols))
	require.Eventually(t, func() bool { return colourAt(900, 600) == "ff0000" }, time.Minute, 100*time.Millisecond)

	require.True(t, *must(s.Act(ctx, proto.Action{Type: "settle", TimeoutMS: 60_000}))(t)[0].Settled)

	for _, err := range []error{
		errOf(s.Exec(ctx, proto.Exec{Command: "true"})),
		errOf(s.ReadFile(ctx, "/etc/hostname")),
		errOf(s.Act(ctx, proto.Action{Type: "windows"})),
		errOf(s.Act(ctx, proto.Action{Type: "clipboard_get"})),
		errOf(s.Act(ctx, carrel.Type("half é"))),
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
		read(createStock(t, server, "saved"), "/-1")
		// A guest that restarts itself runs the BIOS again, which must have come through the loads.
		run(s, "reboot -f")
		require.Eventually(t, func() bool { return colourAt(900, 600) == "204080" }, 10*time.Minute, time.Second)
		require.Eventually(t, func() bool { return colourAt(340, 250) == "ffffff" }, time.Minute, time.Second)
		read(s, "/-1")
	} else {
		require.NoError(t, s.Reboot(ctx, proto.Wake{}))
		read(s, "/-1")
	}
}

func errOf[T any](_ T, err error) error { return err }
