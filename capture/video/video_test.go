//go:build vpx

package video

import (
	"image"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/capture/vp8"
)

// show gives a feed a grey picture that is hard to compress, of an odd size.
func show(t *testing.T, feed *capture.Feed, seed byte) *image.RGBA {
	picture := image.NewRGBA(image.Rect(0, 0, 321, 201))
	_, _ = io.ReadFull(rand.NewChaCha8([32]byte{seed}), picture.Pix)
	for i, value := range picture.Pix {
		if i%4 == 0 {
			picture.Pix[i+1], picture.Pix[i+2] = value, value
		}
	}
	require.NoError(t, feed.Show(capture.EncodePNG(picture)))
	return picture
}

func newDecoder(t *testing.T) func(Frame, *image.RGBA) float64 {
	decoder, err := vp8.NewDecoder()
	require.NoError(t, err)
	t.Cleanup(decoder.Close)
	return func(frame Frame, want *image.RGBA) (meanError float64) {
		decoded, err := decoder.Decode(frame.Data)
		require.NoError(t, err)
		got := ToRGB(decoded)
		for i := 0; i < len(want.Pix); i += 4 {
			meanError += float64(max(got.Pix[i], want.Pix[i]) - min(got.Pix[i], want.Pix[i]))
		}
		return 4 * meanError / float64(len(want.Pix))
	}
}

func TestWhatComesToRestIsSharpenedAndThenCostsNothing(t *testing.T) {
	feed, errorOf := capture.NewFeed(), newDecoder(t)
	coder := NewCoder(feed)
	defer coder.Close()
	encode := func() Frame {
		frame, err := coder.Encode(false)
		require.NoError(t, err)
		return frame
	}
	var picture *image.RGBA
	var rough Frame
	// A key frame, and then a change.
	for seed := range byte(2) {
		picture, rough = show(t, feed, seed), encode()
		require.Greater(t, errorOf(rough, picture), 4.0)
		<-coder.Rested()
		require.Less(t, errorOf(encode(), picture), 2.0)
		require.Nil(t, coder.Rested())
	}
	for range 50 {
		still := encode()
		require.Less(t, len(still.Data), 100)
		require.Less(t, errorOf(still, picture), 2.0)
	}

	for range 10 {
		coder.Adjust(2, 1)
	}
	show(t, feed, 2)
	require.Less(t, len(encode().Data), len(rough.Data)*2/3, "a poor link gets smaller frames")
}

type fakeLink struct {
	stalled atomic.Bool
	frames  chan Frame
}

func (l *fakeLink) Room() (bool, float64) { return !l.stalled.Load(), 1e9 }
func (l *fakeLink) Send(frame Frame)      { l.frames <- frame }

func TestViewersShareFramesAndAStalledOneRejoinsAtAKeyFrame(t *testing.T) {
	feed := capture.NewFeed()
	broadcast, picture := NewBroadcast(feed), show(t, feed, 0)
	quick, slow := &fakeLink{frames: make(chan Frame, 1000)}, &fakeLink{frames: make(chan Frame, 1000)}
	slow.stalled.Store(true)
	first, second := broadcast.Join(quick), broadcast.Join(slow)
	defer first.Leave()
	defer second.Leave()
	errorOf := newDecoder(t)
	for seed := range byte(5) {
		for errorOf(<-quick.frames, picture) > 20 {
			continue
		}
		picture = show(t, feed, seed+1)
	}
	require.Empty(t, slow.frames)

	nextKey := func() (frame Frame) {
		for !frame.Key {
			frame = <-quick.frames
		}
		return frame
	}
	slow.stalled.Store(false)
	second.Ready()
	rejoined := <-slow.frames
	require.Less(t, newDecoder(t)(rejoined, picture), 20.0)
	require.Same(t, &rejoined.Data[0], &nextKey().Data[0], "it was encoded once")
	first.Lost()
	require.Less(t, newDecoder(t)(nextKey(), picture), 20.0)
}
