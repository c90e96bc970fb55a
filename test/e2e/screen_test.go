//go:build vm

package e2e

import (
	"fmt"
	"image"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig/viewers"
)

func differing(a, b image.Image) (count int) {
	for y := range a.Bounds().Dy() {
		for x := range a.Bounds().Dx() {
			if colourAt(a, x, y) != colourAt(b, x, y) {
				count++
			}
		}
	}
	return count
}

func TestCoreScreenshotsShowWhatWasDrawn(t *testing.T) {
	t.Parallel()
	b := desktop(t)
	require.Equal(t, "1d3b53", colourAt(b.picture(proto.Shot{}), 700, 100), "the wallpaper is there at once")
	probe := b.probe()
	newest := func(b *box, colour string) {
		must(probe.Do(b.ctx, "fill "+colour))(b.t)
		picture := b.picture(proto.Shot{})
		require.Equal(b.t, []string{colour, colour}, []string{colourAt(picture, 0, 0), colourAt(picture, 1279, 799)})
	}
	b.run("never an older picture", func(_ *testing.T, b *box) {
		for i := range 20 {
			newest(b, fmt.Sprintf("%02x40c0", i))
		}
	})
	b.run("regions and the cursor", func(t *testing.T, b *box) {
		must(probe.Do(b.ctx, "pattern"))(t)
		b.act(carrel.Move(40, 20))
		for _, corner := range []image.Point{{0, 0}, {13, 7}} {
			region := proto.Region{corner.X, corner.Y, 101, 57}
			plain := b.picture(proto.Shot{Region: region})
			require.Equal(t, image.Pt(101, 57), plain.Bounds().Size())
			for i := range 101 * 57 {
				x, y := corner.X+i%101, corner.Y+i/101
				require.Equal(t, fmt.Sprintf("%02x%02x%02x", x, y, x+y), colourAt(plain, i%101, i/101))
			}
			require.InDelta(t, 300, differing(plain, b.picture(proto.Shot{Region: region, Cursor: true})), 280)
		}
		refused(t, errOf(b.Screenshot(b.ctx, proto.Shot{Region: proto.Region{5, 5, 0, 0}})), proto.Invalid, "empty")
		require.Equal(t, image.Pt(640, 400), b.picture(proto.Shot{Format: "jpeg", MaxWidth: 640}).Bounds().Size())
	})
	b.run("the same pixels as scrot sees", func(t *testing.T, b *box) {
		b.sh("scrot -o /tmp/scrot.png")
		require.Zero(t, differing(decode(t, []byte(b.read("/tmp/scrot.png"))), b.picture(proto.Shot{})))
	})
	b.run("a viewer and screenshots each get every small change", func(t *testing.T, b *box) {
		link := b.link(proto.CreateLink{}).URL
		viewer := viewers.Pictures{Conn: must(viewers.Dial(b.ctx, link, "screen"))(t)}
		defer viewer.Close()
		require.NoError(t, viewer.SetReadDeadline(time.Now().Add(timeLimit)))
		for n := 1; n <= 40; n++ {
			must(probe.Do(b.ctx, fmt.Sprint("dot ", n)))(t)
			x, y, colour := 40+n%10*100, 100+n%7*80, fmt.Sprintf("%06x", n*0x1f3d5b&0xffffff)
			// The last 30 come with no screenshot between them, and are more than glimpses may carry.
			if n < 10 && n%2 == 0 {
				require.Equal(t, colour, colourAt(b.picture(proto.Shot{}), x, y))
			}
			for viewer.Screen == nil || colourAt(viewer.Screen, x, y) != colour {
				require.NoError(t, viewer.Draw(must(viewer.Read())(t)))
				require.NoError(t, viewer.Drawn())
			}
		}
		b.sh("scrot -o /tmp/scrot.png")
		require.Zero(t, differing(decode(t, []byte(b.read("/tmp/scrot.png"))), b.picture(proto.Shot{})))
	})
	b.run("nothing blanks the screen", func(t *testing.T, b *box) {
		settings := b.sh("xset q; pgrep -l 'saver|lock$' || true")
		require.Regexp(t, `timeout: +0 `, settings)
		require.NotRegexp(t, `DPMS is Enabled|saver\b.*\d$`, settings)
		time.Sleep(time.Duration(rounds(0, 20)) * time.Minute)
		newest(b, "00ff00")
		require.NoError(t, b.Pause(b.ctx))
		require.NoError(t, b.Resume(b.ctx, proto.Wake{}))
		probe = must(probe.In(b.ctx, b.Session))(t)
		newest(b, "ff00ff")
	})
	b.run("settle tells still from moving", func(t *testing.T, b *box) {
		require.True(t, *b.act(proto.Action{Type: "settle", QuietMS: 200, TimeoutMS: 60_000}).Settled)
		b.sh("(i=0; while :; do echo dot $((i++)); sleep 0.1; done | /tmp/probe >/tmp/dots) 2>/dev/null & until [ -s /tmp/dots ]; do sleep 0.1; done")
		require.False(t, *b.act(proto.Action{Type: "settle", QuietMS: 4000, TimeoutMS: 5000}).Settled)
	})
}

func TestADesktopOfAnotherSizeIsDrawnByItsFirstScreenshot(t *testing.T) {
	t.Parallel()
	// These are the wallpaper's colours near the lower right corner.
	for size, want := range map[image.Point]string{{X: 1920, Y: 1080}: "3a828c", {X: 803, Y: 601}: "2c677e"} {
		b := create(t, shared, proto.CreateSession{Width: &size.X, Height: &size.Y})
		require.Equal(t, want, colourAt(b.picture(proto.Shot{}), size.X-30, size.Y-100), size)
	}
}
