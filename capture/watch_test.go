package capture

import (
	"image"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// glimpse gives what has been drawn, which the next frame carries again.
func (s *screen) glimpse(t *testing.T) *guest.Glimpse {
	owed, glimpse := s.drawn, new(guest.Glimpse)
	require.NoError(t, s.Frame(t.Context(), false, func(frame guest.Frame, pixels io.Reader) (err error) {
		glimpse.Frame = frame
		glimpse.Pixels, err = io.ReadAll(pixels)
		return err
	}))
	s.drawn = owed
	return glimpse
}

func TestAGlimpseSavesAFrameUnlessAnotherHasOvertakenIt(t *testing.T) {
	s, box := newScreen(50, 50), image.Rect(5, 5, 20, 20)
	mirror := NewMirror(s, proto.DefaultLimits())
	look := func(heard news) moment {
		now, err := mirror.look(t.Context(), heard, func() {})
		require.NoError(t, err)
		require.Equal(t, s.Pix, mirror.picture.toImage().Pix)
		return now
	}
	first := look(news{})

	s.scribble(box, 1)
	second := look(news{s.glimpse(t), first})
	require.Equal(t, []int{first.frames, 1}, []int{second.frames, second.glimpses})

	s.scribble(box, 2)
	overtaken := news{s.glimpse(t), second}
	s.scribble(box, 3)
	_, err := mirror.Screenshot(t.Context(), proto.Shot{})
	require.NoError(t, err)
	require.Zero(t, look(overtaken).glimpses)
}
