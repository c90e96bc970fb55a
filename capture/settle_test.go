package capture

import (
	"image"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/proto"
)

func TestAPictureWaitsForProgressAndNotForAnimation(t *testing.T) {
	const ms = time.Millisecond
	always := func(box image.Rectangle) func(time.Duration) image.Rectangle {
		return func(time.Duration) image.Rectangle { return box }
	}
	for name, c := range map[string]struct {
		// drawn is where the screen changes, every 50 ms.
		drawn      func(time.Duration) image.Rectangle
		rest, want time.Duration
	}{
		"a still screen":           {always(image.Rectangle{}), 0, 150 * ms},
		"a program that is busy":   {always(image.Rectangle{}), 2000 * ms, 2000 * ms},
		"a spinner":                {always(image.Rect(50, 50, 98, 98)), 0, 1050 * ms},
		"a video, which never has": {always(image.Rect(0, 0, 400, 300)), 0, 5000 * ms},
		"lines that come for 2 s": {func(since time.Duration) image.Rectangle {
			return image.Rect(0, 0, 20, 4).Add(image.Pt(0, int(since/(10*ms)))).Intersect(image.Rect(0, 0, 20, 200))
		}, 0, 2100 * ms},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, began, rested := newScreen(400, 300), time.Now(), make(chan struct{})
			s.onFrame = func() {
				since := time.Since(began).Truncate(50 * ms)
				s.scribble(c.drawn(since), uint64(1+since/ms/50))
			}
			time.AfterFunc(c.rest, func() { close(rested) })
			settling := Settling{Quiet: 150 * ms, Timeout: 5000 * ms, PastAnimation: true, Rested: rested}
			settled, err := NewMirror(s, proto.DefaultLimits()).Settle(t.Context(), settling)
			require.NoError(t, err)
			require.Equal(t, c.want < 5000*ms, settled, name)
			require.InDelta(t, c.want.Milliseconds(), time.Since(began).Milliseconds(), 40, name)
		})
	}
}

func TestChangesHoldEveryChangedPixel(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		s := newScreen(333, 211)
		printOf := func() *Fingerprint {
			mirror := NewMirror(s, proto.DefaultLimits())
			_, err := mirror.look(ctx, news{}, func() {})
			require.NoError(t, err)
			return mirror.fingerprint()
		}
		before := printOf()
		require.Equal(t, proto.Change{Changed: new(false)}, printOf().Since(before))
		points := rapid.SliceOfN(rapid.IntRange(0, 333*211-1), 1, 60).Draw(t, "points")
		for _, p := range points {
			s.Pix[4*p+1] = 1
		}
		change := printOf().Since(before)
		require.LessOrEqual(t, len(change.Changes), maxChanges)
		for _, p := range points {
			require.True(t, slices.ContainsFunc(change.Changes, func(r proto.Region) bool {
				return image.Pt(p%333, p/333).In(image.Rect(r[0], r[1], r[0]+r[2], r[1]+r[3]))
			}))
		}
		if len(points) == 1 {
			require.LessOrEqual(t, change.Changes[0][2]*change.Changes[0][3], tileWidth*bandHeight)
		}
	})
}
