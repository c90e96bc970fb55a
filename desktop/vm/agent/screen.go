package agent

import (
	"context"
	"errors"
	"io"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	maxRects      = 256
	maxCursorSide = 512
)

// Cursor returns the pointer's picture.
func (c *Client) Cursor(ctx context.Context) (guest.Cursor, error) {
	var cursor guest.Cursor
	if err := c.ask(ctx, guest.OpCursor, nil, &cursor, timeLimit); err != nil {
		return cursor, err
	}
	if checkSize(cursor.Size, maxCursorSide) != nil || len(cursor.Pixels) != 4*cursor.Width*cursor.Height ||
		max(cursor.X, cursor.Y) > proto.MaxScreenSide || min(cursor.X, cursor.Y) < -maxCursorSide {
		return guest.Cursor{}, nil // A hidden pointer has no picture, and neither has a false one.
	}
	return cursor, nil
}

// AwaitDamage returns once something may have been drawn that no frame has carried. If a glimpse was asked for, it may
// return one.
func (c *Client) AwaitDamage(ctx context.Context, wait guest.Damage) (glimpse *guest.Glimpse, err error) {
	err = c.do(ctx, guest.OpDamage, wait, forEver, func(k *call) error {
		kind, payload, err := k.next()
		if err != nil || kind == guest.End {
			return err
		}
		if kind != guest.Message || !wait.Glimpse {
			return broke("a frame of kind %d, not %d", kind, guest.End)
		}
		var frame guest.Frame
		if err := decode(payload, &frame); err != nil {
			return err
		}
		k.timeLimit = timeLimit
		return k.readPixels(frame, func(frame guest.Frame, pixels io.Reader) error {
			if frame.Area() > guest.MaxGlimpsePixels {
				return broke("a glimpse of %d pixels", frame.Area())
			}
			glimpse = &guest.Glimpse{Frame: frame, Pixels: make([]byte, 4*frame.Area())}
			_, err := io.ReadFull(pixels, glimpse.Pixels)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return glimpse, nil
}

// Frame passes apply what has been drawn since the last frame, or the whole screen. The rectangles
// lie inside the screen and together are no larger than it. apply must read all their pixels.
func (c *Client) Frame(ctx context.Context, whole bool, apply func(guest.Frame, io.Reader) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errSilent)
	defer cancel()
	return c.do(ctx, guest.OpFrame, whole, forEver, func(k *call) error {
		var frame guest.Frame
		if err := k.expect(guest.Message, &frame); err != nil {
			return err
		}
		return k.readPixels(frame, apply)
	})
}

// readPixels checks a frame, passes it to apply with the pixels that follow, and reads the end of the call.
func (k *call) readPixels(frame guest.Frame, apply func(guest.Frame, io.Reader) error) error {
	if err := checkFrame(frame); err != nil {
		return err
	}
	err := apply(frame, &guest.PixelReader{Packed: k.data()})
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, guest.ErrProtocol) {
		return broke("a frame with too few pixels")
	}
	if err != nil {
		return err
	}
	return k.expect(guest.End, nil)
}

func checkSize(size guest.Size, limit int) error {
	if min(size.Width, size.Height) < 1 || max(size.Width, size.Height) > limit {
		return broke("a size of %dx%d", size.Width, size.Height)
	}
	return nil
}

func checkFrame(frame guest.Frame) error {
	if err := checkSize(frame.Size, proto.MaxScreenSide); err != nil {
		return err
	}
	left := frame.Width * frame.Height
	for i, r := range frame.Rects {
		x, y, w, h := r[0], r[1], r[2], r[3]
		if i >= maxRects || min(x, y) < 0 || min(w, h) < 1 || x > frame.Width-w || y > frame.Height-h || w*h > left {
			return broke("a frame's rectangle %v", r)
		}
		left -= w * h
	}
	return nil
}
