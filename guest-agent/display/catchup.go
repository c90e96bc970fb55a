package display

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"

	"github.com/carrel-vm/carrel/proto"
)

const (
	pingTimeout = time.Minute
	// restTimeout is CPU time. A program that never rests, such as a game, has read its events by then.
	restTimeout = 2 * time.Second
	// restSample is how long a program must be seen to sleep.
	restSample = 5 * time.Millisecond
)

var (
	pings     atomic.Uint32
	errNoPong = proto.Errorf(proto.Timeout, "the focused window has not read its input for %v", pingTimeout)
)

// awaitFocused waits until the focused program has read the events sent so far. The server having
// them is not enough. A program that answers pings is asked; any other is watched until it rests.
func (c *Conn) awaitFocused(ctx context.Context) error {
	return c.pingFocused(ctx, func(window xproto.Window) error { return c.awaitRest(ctx, window, "task/*") })
}

// pingFocused waits for the focused window's answer to a ping. For one that answers no pings, it calls watch instead.
func (c *Conn) pingFocused(ctx context.Context, watch func(xproto.Window) error) error {
	window, answersPings, err := c.focused()
	switch {
	case err != nil || window == 0:
		return err
	case answersPings:
		return c.ping(ctx, window)
	}
	return watch(window)
}

// catchUp waits until the window manager has passed the events on, and the focused program has done
// what they made it do.
func (c *Conn) catchUp(ctx context.Context) error {
	if err := c.awaitManager(ctx); err != nil {
		return err
	}
	window, _, err := c.focused()
	if err != nil || window == 0 {
		return err
	}
	// Toolkits handle events on the main thread, and a browser has a hundred others.
	return c.awaitRest(ctx, window, ".")
}

func (c *Conn) awaitManager(ctx context.Context) error {
	for _, manager := range numbers(c.property(c.root, c.atoms["_NET_SUPPORTING_WM_CHECK"])) {
		if err := c.awaitRest(ctx, xproto.Window(manager), "."); err != nil {
			return err
		}
	}
	return nil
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
	for deadline := time.Now().Add(pingTimeout); time.Now().Before(deadline); {
		if _, err := c.next(ctx, answers, 250*time.Millisecond); !errors.Is(err, errTimedOut) {
			return err
		}
		if _, err := xproto.GetGeometry(c.x, xproto.Drawable(window)).Reply(); err != nil {
			return c.sync() // The keys closed the window.
		}
	}
	return errNoPong
}

// awaitRest waits until some threads of a window's process, and the server, are asleep and have not run
// across a round trip to the server. Unread events or an unanswered request would have woken one.
// threads is a pattern under the process's folder.
func (c *Conn) awaitRest(ctx context.Context, window xproto.Window, threads string) error {
	pid := pidOf(c.owner(window))
	if pid == 0 {
		return c.sync()
	}
	folders, _ := filepath.Glob(fmt.Sprintf("/proc/%d/%s", pid, threads))
	_, first := activity(folders)
	last, pause := time.Duration(-1), restSample
	for began := time.Now(); time.Since(began) < pingTimeout; {
		if err := errors.Join(c.sync(), sleep(ctx, pause)); err != nil {
			return err
		}
		serverAwake, _ := activity([]string{fmt.Sprint("/proc/", c.serverPID)})
		awake, ran := activity(folders)
		if !awake && !serverAwake && ran == last || ran-first > restTimeout {
			break
		}
		last, pause = ran, restSample
		if awake || serverAwake {
			pause = pauseAfter(time.Since(began), restSample)
		}
	}
	return nil
}

// pauseAfter is how long to leave a busy program before the next look. Each look takes CPU time from that program, so
// they get rarer as the wait goes on, and make it at most an eighth longer.
func pauseAfter(waited, least time.Duration) time.Duration {
	const most = 100 * time.Millisecond
	return min(max(waited/8, least), most)
}

// activity reports whether any of the threads wants to run, and how long they have run in all.
func activity(threads []string) (awake bool, ran time.Duration) {
	for _, folder := range threads {
		stat, err := os.ReadFile(folder + "/stat")
		times, _ := os.ReadFile(folder + "/schedstat")
		if err != nil {
			continue // It has ended.
		}
		state := stat[bytes.LastIndexByte(stat, ')')+1:]
		nanoseconds, _, _ := bytes.Cut(times, []byte(" "))
		n, _ := strconv.ParseInt(string(nanoseconds), 10, 64)
		awake = awake || bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" D"))
		ran += time.Duration(n)
	}
	return awake, ran
}
