package display

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/proto/guest"
)

// restSlice is how long Rest watches the CPU before it looks at the focused window again.
const restSlice = time.Second

// Rest waits until the screen can be taken to show what the input so far has done. A slow program can think for
// long before it draws, and a still screen then says nothing. If time runs out first, Rest says what it was waiting for.
//
// The focused program must have read its input, painted its window, and have little to do. So must a program that is starting.
// Any other that has a window is waited for only up to the request's Limit, since it may well work for hours.
func (c *Conn) Rest(ctx context.Context, rest guest.Rest) (guest.Busy, error) {
	began := time.Now()
	othersUntil, deadline := began.Add(rest.Limit), began.Add(max(rest.Limit, rest.FocusLimit))
	for {
		busy, allQuiet, err := c.checkRest(ctx, rest.Quiet, deadline)
		now := time.Now()
		if err != nil || now.After(deadline) || busy == "" && (allQuiet || now.After(othersUntil)) {
			return busy, err
		}
	}
}

// checkRest also reports whether all the programs that have windows have been quiet.
func (c *Conn) checkRest(ctx context.Context, quiet time.Duration, deadline time.Time) (busy guest.Busy, allQuiet bool, err error) {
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
	focused := focusedIn(clients)
	switch {
	case c.isUnpainted(focused):
		return guest.BusyUnpainted, false, nil
	case c.activeWindow() != before:
		// The input has opened a window, which has not been asked yet.
		return guest.BusyWorking, false, nil
	case !calm.everything:
		busy, err = findWorker(ctx, clients)
	}
	return busy, calm.windows, err
}

func (c *Conn) activeWindow() uint32 {
	return append(numbers(c.property(c.root, c.atoms["_NET_ACTIVE_WINDOW"])), 0)[0]
}

// focusedIn gives the zero Client if none has the focus.
func focusedIn(clients []Client) Client {
	for _, client := range clients {
		if client.Focused {
			return client
		}
	}
	return Client{}
}
