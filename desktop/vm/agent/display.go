package agent

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// perCharacter allows for characters that borrow keycodes, in a slow program under emulation.
const perCharacter = 200 * time.Millisecond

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
