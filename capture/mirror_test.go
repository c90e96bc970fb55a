package capture

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// screen is a Source that the test draws on.
type screen struct {
	*image.RGBA
	drawn []image.Rectangle
	// onFrame runs before each frame; breaks makes the next one stop half way.
	onFrame func()
	breaks  bool
}

func newScreen(width, height int) *screen {
	s := &screen{RGBA: image.NewRGBA(image.Rect(0, 0, width, height)), onFrame: func() {}}
	s.scribble(s.Rect, 0)
	return s
}

func (s *screen) scribble(box image.Rectangle, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	box = box.Intersect(s.Rect)
	for i := range box.Dx() * box.Dy() {
		s.SetRGBA(box.Min.X+i%box.Dx(), box.Min.Y+i/box.Dx(), color.RGBA{byte(random.Int()), byte(seed), byte(i), 255})
	}
	s.drawn = append(s.drawn, box)
}

func (s *screen) Frame(_ context.Context, whole bool, apply func(guest.Frame, io.Reader) error) error {
	s.onFrame()
	if whole {
		s.drawn = []image.Rectangle{s.Rect}
	}
	frame := guest.Frame{Size: guest.Size{Width: s.Rect.Dx(), Height: s.Rect.Dy()}}
	var pixels []byte
	for _, box := range s.drawn {
		frame.Rects = append(frame.Rects, guest.Rect{box.Min.X, box.Min.Y, box.Dx(), box.Dy()})
		for i := range box.Dx() * box.Dy() {
			c := s.RGBAAt(box.Min.X+i%box.Dx(), box.Min.Y+i/box.Dx())
			pixels = append(pixels, c.B, c.G, c.R, 77)
		}
	}
	s.drawn = nil
	if s.breaks {
		s.breaks = false
		return errors.Join(apply(frame, bytes.NewReader(pixels[:len(pixels)/2])), io.ErrClosedPipe)
	}
	return apply(frame, bytes.NewReader(pixels))
}

func (*screen) AwaitDamage(context.Context, guest.Damage) (*guest.Glimpse, error) { return nil, nil }

func (*screen) Cursor(context.Context) (guest.Cursor, error) { return guest.Cursor{}, nil }

func paste(t require.TestingT, onto *image.RGBA, at image.Point, data []byte) *image.RGBA {
	picture, err := png.Decode(bytes.NewReader(data))
	require.NoError(t, err)
	draw.Draw(onto, picture.Bounds().Add(at), picture, image.Point{}, draw.Src)
	return onto
}

func TestScreenshotsAndPatchesDecodeToTheScreen(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		s := newScreen(rapid.IntRange(1, 150).Draw(t, "width"), rapid.IntRange(1, 140).Draw(t, "height"))
		mirror, viewer, coordinate := NewMirror(s, proto.DefaultLimits()), image.NewRGBA(s.Rect), rapid.IntRange(0, 150)
		var seen Version
		feed, copied := NewFeed(), Version(0)
		for seed := range uint64(3) {
			x0, y0 := coordinate.Draw(t, "x"), coordinate.Draw(t, "y")
			x1, y1 := coordinate.Draw(t, "x"), coordinate.Draw(t, "y")
			s.scribble(image.Rect(x0, y0, x1, y1), seed+1)
			s.breaks = rapid.Bool().Draw(t, "breaks")
			if s.breaks {
				_, err := mirror.Screenshot(ctx, proto.Shot{})
				require.Error(t, err)
			}
			still, err := mirror.Screenshot(ctx, proto.Shot{})
			require.NoError(t, err)
			require.True(t, bytes.Equal(s.Pix, paste(t, image.NewRGBA(s.Rect), image.Point{}, still.Data).Pix))
			feed.copy(mirror.picture, mirror.changes(copied))
			copied = mirror.version
			if feed.version == seen {
				continue
			}
			update, err := feed.Next(ctx, seen, false)
			require.NoError(t, err)
			for _, patch := range update.Patches {
				paste(t, viewer, patch.Point, patch.Image)
			}
			seen = update.Version
			require.True(t, bytes.Equal(s.Pix, viewer.Pix))
		}
	})
}

func TestWhatHasNotChangedIsNotEncodedAgain(t *testing.T) {
	s := newScreen(200, 100)
	mirror := NewMirror(s, proto.DefaultLimits())
	shoot := func() *byte {
		still, err := mirror.Screenshot(t.Context(), proto.Shot{})
		require.NoError(t, err)
		return &still.Data[0]
	}
	first := shoot()
	top, bottom := &mirror.bands[0].chunk[0], &mirror.bands[6].chunk[0]
	s.scribble(s.Rect, 0)
	require.Same(t, first, shoot(), "the same pixels were drawn again")
	s.scribble(image.Rect(5, 5, 9, 9), 1)
	require.NotSame(t, first, shoot())
	require.NotSame(t, top, &mirror.bands[0].chunk[0])
	require.Same(t, bottom, &mirror.bands[6].chunk[0])
}

func TestSettleWaitsForQuietAndNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := newScreen(20, 20), time.Now()
		// After a second it goes on drawing, but always the same thing.
		s.onFrame = func() { s.scribble(s.Rect, uint64(min(time.Since(began), time.Second))) }
		mirror := NewMirror(s, proto.DefaultLimits())
		settling := Settling{Quiet: 300 * time.Millisecond, Timeout: 500 * time.Millisecond}
		settled, err := mirror.Settle(t.Context(), settling)
		require.NoError(t, err)
		require.False(t, settled)
		require.Equal(t, 500*time.Millisecond, time.Since(began))
		settled, err = mirror.Settle(t.Context(), Settling{Quiet: 300 * time.Millisecond, Timeout: time.Minute})
		require.NoError(t, err)
		require.True(t, settled)
		require.InDelta(t, 1300, time.Since(began).Milliseconds(), 20)
	})
}

func TestAScrollIsFoundAndLeadsToTheSamePixels(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, feed := newScreen(333, 301), NewFeed()
		feed.copy(fromImage(s.RGBA), []image.Rectangle{s.Rect})
		viewer := image.NewRGBA(s.Rect)
		copy(viewer.Pix, s.Pix)
		dy := rapid.IntRange(1, 100).Draw(t, "rows") * rapid.SampledFrom([]int{-1, 1}).Draw(t, "direction")
		page := image.Rect(0, 10, 300, 290)
		scrolled := page.Intersect(page.Add(image.Pt(0, dy)))
		draw.Draw(s, scrolled, viewer, page.Min.Add(image.Pt(0, max(0, -dy))), draw.Src)
		corner := image.Pt(rapid.IntRange(0, 333).Draw(t, "x"), rapid.IntRange(0, 301).Draw(t, "y"))
		s.scribble(image.Rect(0, 0, 40, 40).Add(corner), 7)
		feed.copy(fromImage(s.RGBA), []image.Rectangle{s.Rect})

		update, err := feed.Next(context.Background(), 1, true)
		require.NoError(t, err)
		require.Equal(t, dy, update.Scroll.DY)
		draw.Draw(viewer, update.Scroll.To, viewer, update.Scroll.To.Min.Sub(image.Pt(0, dy)), draw.Src)
		for _, patch := range update.Patches {
			paste(t, viewer, patch.Point, patch.Image)
		}
		require.True(t, bytes.Equal(s.Pix, viewer.Pix))
	})
}

func TestAWaitingViewerIsServedByANewMirrorThatStartsOnTheSamePicture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, feed, start := newScreen(50, 50), NewFeed(), time.Now()
		require.NoError(t, feed.Show(EncodePNG(s.RGBA)))
		changed := feed.Changed(1)
		<-feed.wanted // The follower before took it.
		s.onFrame = func() {
			if time.Since(start) > time.Second {
				s.scribble(s.Rect, 1)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		mirror := NewMirror(s, proto.DefaultLimits())
		require.ErrorIs(t, feed.Follow(ctx, mirror, func(guest.Size) {}), context.DeadlineExceeded)
		select {
		case <-changed:
		default:
			t.Fatal("the viewer is still waiting")
		}
	})
}

func TestDeltasShowEachScreenLaterAsItWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		side := rapid.IntRange(1, 150)
		s, live, late := newScreen(90, 70), NewFeed(), NewFeed()
		var deltas []Delta
		var screens []picture
		for seed, version := uint64(1), Version(0); seed < 6; seed++ {
			if rapid.Bool().Draw(t, "resizes") {
				s = newScreen(side.Draw(t, "width"), side.Draw(t, "height"))
			}
			s.scribble(drawBox(t), seed)
			screens = append(screens, fromImage(s.RGBA))
			live.copy(fromImage(s.RGBA), []image.Rectangle{s.Rect})
			deltas = append(deltas, live.DeltaSince(version))
			version = live.version
		}
		for i, delta := range deltas {
			late.Apply(delta)
			require.True(t, bytes.Equal(screens[i].pix, late.picture.pix))
		}
		require.Equal(t, live.changedAt, deltas[len(deltas)-1].At)
	})
}
