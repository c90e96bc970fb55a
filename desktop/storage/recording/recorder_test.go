//go:build vpx

package recording

import (
	"bytes"
	"context"
	"image"
	"image/color"
	"image/draw"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/capture"
)

func showGrey(t *testing.T, feed *capture.Feed, level uint8) {
	picture := image.NewRGBA(image.Rect(0, 0, 640, 400))
	draw.Draw(picture, picture.Rect, image.NewUniform(color.Gray{level}), image.Point{}, draw.Src)
	require.NoError(t, feed.Show(capture.EncodePNG(picture)))
}

func greyAt(t *testing.T, r Recording, at time.Time) float64 {
	stills, err := r.Stills()
	require.NoError(t, err)
	defer stills.Close()
	data, err := stills.At(at.Sub(r.Start) + time.Millisecond)
	require.NoError(t, err)
	picture, _, err := image.Decode(bytes.NewReader(data))
	require.NoError(t, err)
	return float64(color.GrayModel.Convert(picture.At(9, 9)).(color.Gray).Y)
}

func TestAnEncoderThatIsFarBehindDatesEachScreenWhenItWasShown(t *testing.T) {
	s, feed := newStore(t), capture.NewFeed()
	file, err := s.namelessFile()
	require.NoError(t, err)
	samples := newSampler(feed)
	var version capture.Version
	// The third is sampled after a change that was taken back, and so has nothing new.
	for i, levels := range [][]uint8{{40}, {80}, {120, 80}, {160}} {
		for _, level := range levels {
			showGrey(t, feed, level)
		}
		delta := feed.DeltaSince(version)
		version, delta.At = delta.Version, began.Add(time.Duration(i)*time.Second)
		samples.queue <- sample{Delta: delta}
	}
	close(samples.queue)
	r := &recorder{file: file}
	r.Start = began
	require.NoError(t, r.encode(samples.queue, s.MaxBytes))
	require.Equal(t, 3*time.Second, r.last)
}

func TestARecordingThatIsOpenedHasWhatTheScreenShows(t *testing.T) {
	s, feed := newStore(t), capture.NewFeed()
	showGrey(t, feed, 0)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- s.Record(ctx, "a", time.Now(), feed) }()
	require.Eventually(t, func() bool { _, isUnderWay := s.underWay.Load("a"); return isUnderWay }, time.Minute, time.Millisecond)
	for _, level := range []uint8{60, 120, 180} {
		showGrey(t, feed, level)
		s.CatchUp(ctx, "a")
		require.InDelta(t, level, greyAt(t, openVideo(t, s), time.Now()), 8)
	}
	stop()
	require.NoError(t, <-ended)
	s.CatchUp(t.Context(), "a")
}
