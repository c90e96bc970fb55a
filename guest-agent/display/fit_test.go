package display

import (
	"image"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAWindowIsBroughtIntoViewWithTheLeastChange(t *testing.T) {
	area := image.Rect(0, 33, 1024, 768)
	rapid.Check(t, func(t *rapid.T) {
		point := func(name string, from, to int) image.Point {
			return image.Pt(rapid.IntRange(from, to).Draw(t, name+" x"), rapid.IntRange(from, to).Draw(t, name+" y"))
		}
		corner, least := point("corner", -2000, 2000), point("least", 1, 1200)
		box := image.Rectangle{Min: corner, Max: corner.Add(least).Add(point("extra", 0, 900))}
		got := within(box, least, area)
		require.True(t, got.Min.In(area))
		require.Equal(t, least.X <= area.Dx() && least.Y <= area.Dy(), got.In(area))
		if box.Dx() <= area.Dx() && box.Dy() <= area.Dy() {
			require.Equal(t, box.Size(), got.Size())
		}
		require.Equal(t, got, within(got, least, area))
	})
}
