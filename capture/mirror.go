// Package capture keeps a copy of a guest's screen on the host, and answers every question about
// pixels from it: screenshots, whether the screen has settled, and what a viewer has not seen.
package capture

import (
	"bytes"
	"context"
	"encoding/binary"
	"image"
	"io"
	"slices"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Changes are tracked in tiles. A row of tiles is a band, the unit of PNG compression.
const (
	tileWidth  = 64
	bandHeight = 16
)

// Source is a screen to mirror.
type Source interface {
	// Frame passes apply all that was drawn before the call and since the last frame, or the whole
	// screen. It has checked that the rectangles lie inside the screen.
	Frame(ctx context.Context, whole bool, apply func(guest.Frame, io.Reader) error) error
	// AwaitDamage returns once something may have been drawn that no frame has carried.
	AwaitDamage(context.Context) error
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

	picture picture
	// valid is false until a whole frame has arrived, and after one that broke off.
	valid   bool
	version Version
	// tiles holds the version in which each tile last changed, row by row.
	tiles []Version
	// changed is closed and replaced when the version moves.
	changed chan struct{}
	bands   []band
	last    cachedStill
}

// NewMirror makes a mirror that has seen nothing yet. It refuses a screen larger than the limits.
func NewMirror(source Source, limits proto.Limits) *Mirror {
	return &Mirror{source: source, limits: limits, turn: make(chan struct{}, 1), changed: make(chan struct{})}
}

// synced brings the mirror up to date, and calls use while it cannot change.
func (m *Mirror) synced(ctx context.Context, use func() error) error {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	before := m.version
	err := m.source.Frame(ctx, !m.valid, func(frame guest.Frame, pixels io.Reader) error { return m.apply(frame, pixels, before+1) })
	if m.valid = err == nil; m.version != before {
		close(m.changed)
		m.changed = make(chan struct{})
	}
	if err != nil {
		return err
	}
	return use()
}

func (m *Mirror) columns() int { return (m.picture.width + tileWidth - 1) / tileWidth }

func (m *Mirror) apply(frame guest.Frame, pixels io.Reader, next Version) error {
	if frame.Width != m.picture.width || frame.Height != m.picture.height {
		if frame.Width > m.limits.ScreenWidth || frame.Height > m.limits.ScreenHeight {
			return proto.Errorf(proto.TooLarge, "the guest has made its screen %dx%d, past the limit of %dx%d; resize it",
				frame.Width, frame.Height, m.limits.ScreenWidth, m.limits.ScreenHeight)
		}
		m.picture = newPicture(frame.Width, frame.Height)
		m.bands = make([]band, m.picture.bandCount())
		m.tiles = slices.Repeat([]Version{next}, m.columns()*len(m.bands))
		m.version = next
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
			row, tiles := m.picture.row(y), m.tiles[y/bandHeight*m.columns():]
			for x := left; x < right; {
				end := min(right, (x/tileWidth+1)*tileWidth)
				if !bytes.Equal(row[3*x:3*end], out[3*x:3*end]) {
					copy(row[3*x:3*end], out[3*x:])
					tiles[x/tileWidth], m.version = next, next
				}
				x = end
			}
		}
	}
	return nil
}

func toRGB(rgb, bgrx []byte) {
	for ; len(bgrx) >= 4 && len(rgb) >= 4; rgb, bgrx = rgb[3:], bgrx[4:] {
		binary.BigEndian.PutUint32(rgb, binary.LittleEndian.Uint32(bgrx)<<8)
	}
}

// changedIn is the part of a band that has changed since a version.
func (m *Mirror) changedIn(band int, since Version) image.Rectangle {
	var box image.Rectangle
	for column, version := range m.tiles[band*m.columns() : (band+1)*m.columns()] {
		if version > since {
			box = box.Union(image.Rect(column*tileWidth, band*bandHeight, (column+1)*tileWidth, (band+1)*bandHeight))
		}
	}
	return box.Intersect(m.picture.bounds())
}
