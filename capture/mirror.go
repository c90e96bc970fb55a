// Package capture keeps a copy of a guest's screen on the host, and answers every question about
// pixels from it: screenshots, whether the screen has settled, and what a viewer has not seen.
package capture

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Source is a screen to mirror.
type Source interface {
	// Frame passes apply all that was drawn before the call and since the last frame, or the whole
	// screen. It has checked that the rectangles lie inside the screen.
	Frame(ctx context.Context, whole bool, apply func(guest.Frame, io.Reader) error) error
	// AwaitDamage returns once something may have been drawn that no frame has carried, with a glimpse of it or nil.
	AwaitDamage(context.Context, guest.Damage) (*guest.Glimpse, error)
	// Cursor returns the pointer's picture, which is not part of any frame.
	Cursor(context.Context) (guest.Cursor, error)
}

// Version counts the changes to a mirror. Drawing that leaves the pixels as they were is no change.
type Version uint64

// Mirror is a copy of a screen. It moves pixels only when asked, so an unwatched screen costs nothing.
type Mirror struct {
	source Source
	limits proto.Limits
	// turn is a lock that can be waited for with a context. It guards all below.
	turn chan struct{}

	surface
	// valid is false until a whole frame has arrived, and after one that broke off.
	valid bool
	// changed is closed and replaced when the version moves.
	changed chan struct{}
	// frames counts those asked for, and glimpses those used since the last.
	frames, glimpses int
	last             cachedStill
	// pointed and scaled are empty until a screenshot needs them.
	pointed pointed
	scaled  scaled
}

// NewMirror makes a mirror that has seen nothing yet. It refuses a screen larger than the limits.
func NewMirror(source Source, limits proto.Limits) *Mirror {
	return &Mirror{source: source, limits: limits, turn: make(chan struct{}, 1), changed: make(chan struct{})}
}

// synced brings the mirror up to date, and calls use while it cannot change.
func (m *Mirror) synced(ctx context.Context, use func() error) error {
	return m.syncedBy(ctx, news{}, use)
}

// syncedBy is synced, but takes a glimpse in place of a frame if it can.
func (m *Mirror) syncedBy(ctx context.Context, heard news, use func() error) (err error) {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	before := m.version
	apply := func(frame guest.Frame, pixels io.Reader) error { return m.apply(frame, pixels, before+1) }
	if m.canUse(heard) {
		m.glimpses++
		err = apply(heard.glimpse.Frame, bytes.NewReader(heard.glimpse.Pixels))
	} else {
		m.frames, m.glimpses = m.frames+1, 0
		err = m.source.Frame(ctx, !m.valid, apply)
	}
	m.valid = err == nil
	if m.version != before {
		close(m.changed)
		m.changed = make(chan struct{})
	}
	if err != nil {
		return err
	}
	return use()
}

func (m *Mirror) apply(frame guest.Frame, pixels io.Reader, next Version) error {
	if frame.Width != m.picture.width || frame.Height != m.picture.height {
		if frame.Width > m.limits.ScreenWidth || frame.Height > m.limits.ScreenHeight {
			return proto.Errorf(proto.TooLarge,
				"the guest has made its screen %dx%d, past the limit of %dx%d; resize it",
				frame.Width, frame.Height, m.limits.ScreenWidth, m.limits.ScreenHeight)
		}
		m.resize(frame.Size, next)
	}
	if len(frame.Rects) == 0 {
		return nil
	}
	// One spare byte lets each three-byte pixel be stored as four.
	in, out := make([]byte, 4*frame.Width), make([]byte, 3*frame.Width+1)
	for _, r := range frame.Rects {
		left, right := r[0], r[0]+r[2]
		for y := r[1]; y < r[1]+r[3]; y++ {
			if _, err := io.ReadFull(pixels, in[:4*r[2]]); err != nil {
				return err
			}
			toRGB(out[3*left:], in[:4*r[2]])
			m.put(y, left, out[3*left:3*right], next)
		}
	}
	return nil
}

func toRGB(rgb, bgrx []byte) {
	for ; len(bgrx) >= 4 && len(rgb) >= 4; rgb, bgrx = rgb[3:], bgrx[4:] {
		binary.BigEndian.PutUint32(rgb, binary.LittleEndian.Uint32(bgrx)<<8)
	}
}
