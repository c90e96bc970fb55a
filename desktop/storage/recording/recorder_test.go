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
	"github.com/carrel-vm/carrel/capture/webm"
)

func showGrey(t *testing.T, feed *capture.Feed, level uint8) {
	picture := image.NewRGBA(image.Rect(0, 0, 160, 96))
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

func TestAnEncoderThatIsFarBehindLeavesOutOnlyScreensThatDidNotLast(t *testing.T) {
	s, feed := newStore(t), capture.NewFeed()
	file, err := s.namelessFile()
	require.NoError(t, err)
	samples, at := newSampler(feed), began
	const lasting = 5
	var version capture.Version
	for i := range maxQueued {
		showGrey(t, feed, uint8(i))
		delta := feed.DeltaSince(version)
		version, delta.At = delta.Version, at
		samples.queue <- sample{Delta: delta}
		if i == lasting-1 || i == lasting {
			at = at.Add(time.Hour)
		}
	}
	close(samples.queue)
	r := &recorder{file: file}
	r.Start = began
	require.NoError(t, r.encode(samples.queue, s.MaxBytes))
	index, err := webm.Scan(file)
	require.NoError(t, err)
	require.Len(t, index.Frames, 3+farBehind, "the first, the two that lasted, and the last few")
	require.Equal(t, time.Hour, index.Frames[2].At)
}

func TestAChangeThatIsSampledOnlyAtTheEndKeepsItsOwnDate(t *testing.T) {
	feed := capture.NewFeed()
	showGrey(t, feed, 40)
	samples := newSampler(feed)
	ctx, stop := context.WithCancel(t.Context())
	go samples.run(ctx)
	<-samples.queue
	showGrey(t, feed, 80)
	shown := time.Now()
	stop()
	require.False(t, (<-samples.queue).At.After(shown))
	require.True(t, (<-samples.queue).At.After(shown))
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
