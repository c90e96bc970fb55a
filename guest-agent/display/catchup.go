package display

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/res"
	"github.com/jezek/xgb/xproto"

	"github.com/carrel-vm/carrel/proto"
)

const (
	pingPatience = time.Minute
	// restPatience is short: a program that never rests, such as a game, reads its events all the time.
	restPatience = 2 * time.Second
)

var pings atomic.Uint32

// awaitFocused waits until the focused program has read the events sent so far. The server having
// them is not enough. A program that answers pings is asked; any other is watched until it rests.
func (c *Conn) awaitFocused(ctx context.Context) error {
	window, answersPings, err := c.focused()
	switch {
	case err != nil || window == 0:
		return err
	case answersPings:
		return c.ping(ctx, window)
	}
	return c.awaitRest(ctx, window)
}

// catchUp waits until the focused program has also done what the events made it do.
func (c *Conn) catchUp(ctx context.Context) error {
	window, _, err := c.focused()
	if err != nil || window == 0 {
		return err
	}
	return c.awaitRest(ctx, window)
}

// focused finds the window that gets the keys, and among it and its parents one that answers pings.
func (c *Conn) focused() (window xproto.Window, answersPings bool, err error) {
	focus, err := xproto.GetInputFocus(c.x).Reply()
	if err != nil || focus.Focus <= xproto.InputFocusPointerRoot {
		return 0, false, err
	}
	for window = focus.Focus; window != c.root && window != 0; {
		if slices.Contains(numbers(c.property(window, c.atoms["WM_PROTOCOLS"])), uint32(c.atoms["_NET_WM_PING"])) {
			return window, true, nil
		}
		tree, err := xproto.QueryTree(c.x, window).Reply()
		if err != nil {
			return 0, false, c.sync() // The window has closed, unless it is the server that has gone.
		}
		window = tree.Parent
	}
	return focus.Focus, false, nil
}

func (c *Conn) ping(ctx context.Context, window xproto.Window) error {
	ping, serial := uint32(c.atoms["_NET_WM_PING"]), pings.Add(1)
	answers, stop := c.listen(func(event xgb.Event) bool {
		answer, ok := event.(xproto.ClientMessageEvent)
		return ok && answer.Format == 32 && answer.Data.Data32[0] == ping && answer.Data.Data32[1] == serial
	})
	defer stop()
	c.sendMessage(window, window, "WM_PROTOCOLS", 0, ping, serial, uint32(window))
	for deadline := time.Now().Add(pingPatience); time.Now().Before(deadline); {
		if _, err := c.next(ctx, answers, 250*time.Millisecond); !errors.Is(err, errTimedOut) {
			return err
		}
		if _, err := xproto.GetGeometry(c.x, xproto.Drawable(window)).Reply(); err != nil {
			return c.sync() // The keys closed the window.
		}
	}
	return proto.Errorf(proto.Timeout, "the focused window has not read its input for %v", pingPatience)
}

// awaitRest waits until a window's process is asleep, and has not run, across a round trip to the
// server. Unread events or an unanswered request would have woken it.
func (c *Conn) awaitRest(ctx context.Context, window xproto.Window) error {
	reply, err := res.QueryClientIds(c.x, 1, []res.ClientIdSpec{{Client: uint32(window), Mask: res.ClientIdMaskLocalClientPID}}).Reply()
	if err != nil || len(reply.Ids) == 0 || len(reply.Ids[0].Value) == 0 {
		return c.sync()
	}
	dir := fmt.Sprint("/proc/", reply.Ids[0].Value[0])
	var last []byte
	for deadline := time.Now().Add(restPatience); time.Now().Before(deadline); {
		stat, statErr := os.ReadFile(dir + "/stat")
		ran, _ := os.ReadFile(dir + "/schedstat")
		if statErr != nil {
			break // It has ended.
		}
		asleep := bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" S"))
		if asleep && last != nil && bytes.Equal(ran, last) {
			break
		}
		if last = nil; asleep {
			last = ran
		}
		if err := errors.Join(c.sync(), sleep(ctx, 5*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}
