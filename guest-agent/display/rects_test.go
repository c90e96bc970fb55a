package display

import (
	"image"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// The host refuses a frame whose rectangles add up to more than the screen.
func TestWhatIsOwedCoversAllThatWasDrawnAndNothingTwice(t *testing.T) {
	rectangle := rapid.Custom(func(t *rapid.T) image.Rectangle {
		place, side := rapid.IntRange(0, 400), rapid.IntRange(1, 40)
		corner := image.Pt(place.Draw(t, "x"), place.Draw(t, "y"))
		return image.Rect(0, 0, side.Draw(t, "width"), side.Draw(t, "height")).Add(corner)
	})
	rapid.Check(t, func(t *rapid.T) {
		var owed, drawn []image.Rectangle
		for _, more := range rapid.SliceOf(rapid.SliceOfN(rectangle, 0, 30)).Draw(t, "drawn") {
			owed = simplify(cover(owed, more))
			drawn = append(drawn, more...)
		}
		require.LessOrEqual(t, len(owed), maxRects)
		for _, box := range drawn {
			require.True(t, slices.ContainsFunc(owed, box.In), box)
		}
		for i, box := range owed {
			require.False(t, slices.ContainsFunc(owed[:i], box.Overlaps), box)
		}
	})
}
