package capture

import (
	"bytes"
	"context"
	"image"
	"image/jpeg"
	"testing"

	"github.com/disintegration/imaging"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

type pointedScreen struct {
	*screen
	cursor guest.Cursor
}

func (s *pointedScreen) Cursor(context.Context) (guest.Cursor, error) { return s.cursor, nil }

func drawBox(t *rapid.T) image.Rectangle {
	at := rapid.IntRange(0, 200)
	return image.Rect(at.Draw(t, "x"), at.Draw(t, "y"), at.Draw(t, "x"), at.Draw(t, "y"))
}

func TestAScreenshotThatReusesEarlierWorkIsTheSameAsOneThatDoesNot(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		side := rapid.IntRange(20, 200)
		s := &pointedScreen{screen: newScreen(side.Draw(t, "width"), side.Draw(t, "height"))}
		mirror := NewMirror(s, proto.DefaultLimits())
		var shot proto.Shot
		for seed := range uint64(6) {
			switch rapid.IntRange(0, 5).Draw(t, "change") {
			case 0:
				s.screen = newScreen(side.Draw(t, "width"), side.Draw(t, "height"))
			case 1, 2:
				shot = proto.Shot{
					Format:   rapid.SampledFrom([]string{"png", "jpeg"}).Draw(t, "format"),
					MaxWidth: rapid.SampledFrom([]int{0, 16, 77}).Draw(t, "max_width"),
					Cursor:   rapid.Bool().Draw(t, "cursor"),
				}
			}
			s.scribble(drawBox(t), seed+1)
			at := rapid.IntRange(-10, 210)
			s.cursor = guest.Cursor{Pixels: bytes.Repeat([]byte{90, 0, 0, 128}, 8*8)}
			s.cursor.X, s.cursor.Y, s.cursor.Width, s.cursor.Height = at.Draw(t, "x"), at.Draw(t, "y"), 8, 8
			got, err := mirror.Screenshot(ctx, shot)
			require.NoError(t, err)
			want, err := NewMirror(s, proto.DefaultLimits()).Screenshot(ctx, shot)
			require.NoError(t, err)
			require.True(t, bytes.Equal(want.Data, got.Data))
		}
	})
}

func TestScalingAgreesWithALibrarysCatmullRom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		side := rapid.IntRange(1, 120)
		s := newScreen(side.Draw(t, "width"), side.Draw(t, "height"))
		size := guest.Size{Width: side.Draw(t, "width"), Height: side.Draw(t, "height")}
		got := new(scaled).follow(surfaceOf(fromImage(s.RGBA)), s.Rect, size).picture.toImage()
		want := imaging.Resize(s.RGBA, size.Width, size.Height, imaging.CatmullRom)
		for i := range want.Pix {
			if difference := int(want.Pix[i]) - int(got.Pix[i]); max(difference, -difference) > 2 {
				t.Fatalf("byte %d is %d, not %d", i, got.Pix[i], want.Pix[i])
			}
		}
	})
}

func TestAJPEGOfBandsDecodesAsOneOfTheWholePicture(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScreen(rapid.IntRange(1, 70).Draw(t, "width"), rapid.IntRange(1, 200).Draw(t, "height"))
		quality := rapid.IntRange(1, 100).Draw(t, "quality")
		var whole bytes.Buffer
		require.NoError(t, jpeg.Encode(&whole, s.RGBA, &jpeg.Options{Quality: quality}))
		want, err := jpeg.Decode(&whole)
		require.NoError(t, err)
		got, err := jpeg.Decode(bytes.NewReader(surfaceOf(fromImage(s.RGBA)).jpeg(quality)))
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}
