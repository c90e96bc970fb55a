//go:build vm && full

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
)

// setVariable writes one of UEFI's that outlasts a boot. Its first four bytes say so.
const (
	variable     = "/sys/firmware/efi/efivars/Carrel-8be4df61-93ca-11d2-aa0d-00e098032b00"
	setVariable  = `printf '\007\000\000\000%s' >/tmp/variable && echo password | sudo -S sh -c 'chattr -i $0; cp /tmp/variable $0' ` + variable
	readVariable = "cat " + variable + " | tail -c +5"
)

func TestFullAStandInForOSWorldsDiskKeepsItsPortsClockAndVariables(t *testing.T) {
	server, ctx := ownServer(t, ""), t.Context()
	image := must(server.GNOMEImage(ctx, nil))(t)
	b := create(t, server, proto.CreateSession{Image: image})
	sh := func(s *carrel.Session, line string) string { return must(server.OSWorldExecute(ctx, s.ID, line))(t) }
	lag := func(s *carrel.Session) float64 {
		guest := must(strconv.ParseFloat(sh(s, "date +%s"), 64))(t)
		return float64(time.Now().Unix()) - guest
	}
	info := b.info()
	require.Equal(t, []int{2, 4096, 1920, 1080}, []int{info.CPUs, info.MemoryMB, info.Width, info.Height})
	require.Contains(t, sh(b.Session, "pgrep -l gnome-shell; ls /sys/bus/virtio/drivers"), "virtio_scsi")
	require.InDelta(t, 0, lag(b.Session), 20)

	// A forward and a preview come in by the card.
	conn := must(b.Dial(ctx, 5000))(t)
	must(io.WriteString(conn, "GET /terminal HTTP/1.0\r\n\r\n"))(t)
	require.Contains(t, string(must(io.ReadAll(conn))(t)), `{"output": null}`)
	require.NoError(t, conn.Close())
	require.Equal(t, proto.NotFound, proto.CodeOf(errOf(b.Dial(ctx, 5001))))
	require.Contains(t, shell(t, server, t.TempDir(),
		`curl -sSL -b none "$("$0" preview `+b.ID+` 5000 | sed 's,/?,/terminal?,')"`), `{"output": null}`)

	sh(b.Session, fmt.Sprintf(setVariable, "first"))
	first := b.snapshot("first")
	sh(b.Session, fmt.Sprintf(setVariable, "second"))
	require.NoError(t, errors.Join(server.Stop(syscall.SIGKILL), server.Start()))
	child := must(b.Fork(ctx, proto.Fork{}))(t)[0]
	require.Equal(t, "second", sh(child, readVariable))
	require.NoError(t, child.Delete(ctx))

	sh(b.Session, "echo password | sudo -S date -s '1 hour ago'")
	late := b.snapshot("late")
	require.NoError(t, b.Restore(ctx, proto.Restore{Snapshot: late.ID, Clock: proto.ClockKeep}))
	require.Greater(t, lag(b.Session), 3500.0)
	require.NoError(t, b.Restore(ctx, proto.Restore{Snapshot: late.ID}))
	require.InDelta(t, 0, lag(b.Session), 20)

	require.NoError(t, b.Restore(ctx, proto.Restore{Snapshot: first.ID}))
	require.NoError(t, b.PowerCycle(ctx, proto.Wake{}))
	require.Equal(t, "first", sh(b.Session, readVariable), "the reboot waits for the port")
	require.Contains(t, sh(b.Session, "efibootmgr"), "debian", "shim's fallback made this entry at the first boot")
}

func TestFullTheManualsGuideToTheOfficialDiskWorksAsWritten(t *testing.T) {
	r := afterTheTutorial(t)
	// With the same bytes and settings as the cached image, the import finds its template made.
	library := images.Library{Dir: rig.ImageDir()}
	cached := must(library.Get(must(r.server.GNOMEImage(t.Context(), nil))(t)))(t)
	require.NoError(t, os.Symlink(library.DiskPaths(cached)[0], filepath.Join(r.dir, "Ubuntu.qcow2")))
	r.changes = []string{"--cpus 4", "--cpus 2", "--allow public", "--allow a.test"}
	t.Cleanup(func() { _ = r.server.RemoveImage(context.WithoutCancel(t.Context()), "ubuntu") })

	checkout := filepath.Join(r.dir, "OSWorld")
	require.NoError(t, os.CopyFS(checkout, os.DirFS(rig.Path("test", "rig", "checkout"))))
	require.NoError(t, os.Remove(filepath.Join(checkout, "evaluation_examples", "examples", "os", "newer.json")))
	r.follow("docs/guides/official-disk.md")
	result := (&evaluation{t, r.server, r.dir}).results("eval-results")["grow 1"]
	require.InDelta(t, 1.0/3, *result.Score, 1e-9, "the set-up's word is there, and the agent added none")
	require.Equal(t, 1, result.Steps)
}
