package agent

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	maxRects      = 256
	maxCursorSide = 512
	// perCharacter allows for characters that borrow keycodes, in a slow program under emulation.
	perCharacter = 200 * time.Millisecond
)

// Input sends key and pointer events, and returns once the X server has them.
func (c *Client) Input(ctx context.Context, events []guest.Event) error {
	wait := timeLimit
	for _, event := range events {
		if event.Kind == guest.Sleep {
			wait += time.Duration(event.Code) * time.Millisecond
		}
	}
	return c.ask(ctx, guest.OpInput, events, nil, wait)
}

// Type types text.
func (c *Client) Type(ctx context.Context, text string) error {
	return c.ask(ctx, guest.OpType, text, nil, timeLimit+time.Duration(len(text))*perCharacter)
}

// Pointer says where the pointer is.
func (c *Client) Pointer(ctx context.Context) (point guest.Point, err error) {
	err = c.ask(ctx, guest.OpPointer, nil, &point, timeLimit)
	return point, err
}

// Windows lists the windows, from the top down.
func (c *Client) Windows(ctx context.Context) ([]proto.Window, error) {
	var windows []proto.Window
	err := c.ask(ctx, guest.OpWindows, nil, &windows, timeLimit)
	return append([]proto.Window{}, windows...), err
}

// Focus raises a window and gives it the keys.
func (c *Client) Focus(ctx context.Context, window uint32) error {
	// The window manager goes on listing a window for a moment after it has gone, and the guest would wait for it.
	windows, err := c.Windows(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(windows, func(w proto.Window) bool { return w.ID == window }) {
		return proto.Errorf(proto.NotFound, "window %d not found; the windows action lists them", window)
	}
	return c.ask(ctx, guest.OpFocus, window, nil, timeLimit)
}

// CloseWindow asks a window to close.
func (c *Client) CloseWindow(ctx context.Context, window uint32) error {
	return c.ask(ctx, guest.OpClose, window, nil, timeLimit)
}

// CatchUp waits, for at most limit, until the focused program has stopped working on what it was sent.
// A slow program can think for long before it draws, and a still screen then says nothing.
func (c *Client) CatchUp(ctx context.Context, limit time.Duration) error {
	wait, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := c.Input(wait, []guest.Event{{Kind: guest.CatchUp}}); wait.Err() == nil {
		return err
	}
	return context.Cause(ctx)
}

// Rest waits for the desktop's programs to have little to do, and says why not if they still have.
func (c *Client) Rest(ctx context.Context, rest guest.Rest) (busy guest.Busy, err error) {
	err = c.ask(ctx, guest.OpRest, rest, &busy, timeLimit+max(rest.Limit, rest.FocusLimit))
	return busy, err
}

// Launch starts a program and waits for its window to be drawn.
func (c *Client) Launch(ctx context.Context, launch guest.Launch) (window proto.Window, err error) {
	if err = c.ask(ctx, guest.OpLaunch, launch, &window, timeLimit+launch.Timeout); err == nil {
		err = c.CatchUp(ctx, launch.Timeout)
	}
	return window, err
}

// Resize sets the size of the screen.
func (c *Client) Resize(ctx context.Context, size guest.Size) error {
	return c.ask(ctx, guest.OpResize, size, nil, timeLimit)
}

// Clipboard returns the clipboard's text.
func (c *Client) Clipboard(ctx context.Context) (text string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errSilent)
	defer cancel()
	err = c.do(ctx, guest.OpClipboardGet, nil, timeLimit, func(k *call) error {
		// Latin-1 text can double in UTF-8.
		const limit = 2 * proto.MaxClipboardBytes
		data, err := io.ReadAll(io.LimitReader(k.data(), limit+1))
		if len(data) > limit {
			return broke("a clipboard past the limit")
		}
		text = string(data)
		return err
	})
	return text, err
}

// SetClipboard makes text the clipboard.
func (c *Client) SetClipboard(ctx context.Context, text string) error {
	return c.upload(ctx, guest.OpClipboardSet, nil, strings.NewReader(text), nil, timeLimit)
}

// SetTakeover says which takeover is under way, or with 0 that none is. The end of one restores the clipboard.
func (c *Client) SetTakeover(ctx context.Context, id int64) error {
	return c.ask(ctx, guest.OpTakeover, id, nil, timeLimit)
}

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

// AwaitDamage returns once something may have been drawn that no frame has carried.
func (c *Client) AwaitDamage(ctx context.Context) error {
	return c.ask(ctx, guest.OpDamage, nil, nil, forEver)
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
	})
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
