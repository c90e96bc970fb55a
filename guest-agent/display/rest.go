package display

import (
	"context"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// restSlice is how long Rest watches the CPU before it looks at the focused window again.
	restSlice = time.Second
	// startPause is the longest that a program is taken to do nothing, and still be starting.
	startPause = 2 * time.Second
)

// Rest waits until the screen can be taken to show what the input so far has done. A slow program can think for
// long before it draws, and a still screen then says nothing. If time runs out first, Rest says what it was waiting
// for.
//
// The focused program must have read its input, painted its window, and have little to do. So must a program that is
// starting. Any other that has a window is waited for only up to the request's Limit, since it may well work for hours.
func (c *Conn) Rest(ctx context.Context, rest guest.Rest) (guest.Busy, error) {
	began := time.Now()
	othersUntil := began.Add(rest.Limit)
	deadline := began.Add(max(rest.Limit, rest.FocusLimit))
	// While a program is starting, these are when it was last seen at work, and which window then had the focus.
	var startingAt time.Time
	var startingUnder uint32
	// reader is the window that last showed that it had read its input.
	var reader uint32
	for {
		window := c.activeWindow()
		busy, allQuiet, err := c.checkRest(ctx, rest.Quiet, deadline)
		if busy != guest.BusyUnread {
			reader = window
		} else if window != 0 && window == reader && window == c.activeWindow() {
			// The last ping gets only what is left of the time, and a program that works may miss it.
			busy = guest.BusyWorking
		}
		now := time.Now()
		if busy == guest.BusyStarting {
			startingAt, startingUnder = now, c.activeWindow()
		} else if busy == "" && now.Sub(startingAt) < startPause && c.activeWindow() == startingUnder {
			busy = guest.BusyStarting
		}
		if err != nil || now.After(deadline) || busy == "" && (allQuiet || now.After(othersUntil)) {
			return busy, err
		}
	}
}

// checkRest looks once for what keeps the screen from being at rest. It also reports whether all the programs that have
// windows have been quiet.
func (c *Conn) checkRest(
	ctx context.Context, quiet time.Duration, deadline time.Time,
) (busy guest.Busy, allQuiet bool, err error) {
	if read, err := c.awaitInputRead(ctx, deadline); err != nil || !read {
		return guest.BusyUnread, false, err
	}
	before := c.activeWindow()
	calm, err := c.awaitCalm(ctx, quiet, min(quiet+restSlice, max(quiet, time.Until(deadline))))
	if err != nil {
		return "", false, err
	}
	clients, err := c.Stack()
	if err != nil {
		return "", false, err
	}
	if c.isUnpainted(focusedIn(clients)) {
		return guest.BusyUnpainted, false, nil
	}
	if slices.ContainsFunc(clients, func(c Client) bool { return c.Splash && c.Mapped }) {
		return guest.BusyStarting, false, nil
	}
	if !calm.everything {
		busy, err = c.findWorker(ctx, clients)
	}
	// A window that has opened meanwhile has not been asked yet.
	if busy == "" && c.activeWindow() != before {
		busy = guest.BusyWorking
	}
	return busy, calm.windows, err
}

func (c *Conn) activeWindow() uint32 {
	return firstNumber(c.property(c.root, c.atoms["_NET_ACTIVE_WINDOW"]))
}

// focusedIn finds the window that has the focus. It gives the zero Client if none has.
func focusedIn(clients []Client) Client {
	for _, client := range clients {
		if client.Focused {
			return client
		}
	}
	return Client{}
}
