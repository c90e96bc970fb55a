package display

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"sync"
	"time"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/damage"
	"github.com/jezek/xgb/randr"
	"github.com/jezek/xgb/res"
	"github.com/jezek/xgb/shm"
	"github.com/jezek/xgb/xfixes"
	"github.com/jezek/xgb/xproto"
	"github.com/jezek/xgb/xtest"

	"github.com/carrel-vm/carrel/guest-agent/rawio"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

var atomNames = []string{
	"CLIPBOARD", "INCR", "TARGETS", "TEXT", "UTF8_STRING", "text/plain", "text/plain;charset=utf-8",
	"CARREL_PASTE", "CARREL_MARK",
	"WM_PROTOCOLS",
	"_NET_ACTIVE_WINDOW", "_NET_CLIENT_LIST_STACKING", "_NET_CLOSE_WINDOW", "_NET_FRAME_EXTENTS",
	"_NET_SUPPORTING_WM_CHECK", "_NET_WM_NAME", "_NET_WM_PING",
	"_MOTIF_WM_HINTS", "_NET_CLIENT_LIST", "_NET_MOVERESIZE_WINDOW", "_NET_WORKAREA",
	"_NET_WM_STATE", "_NET_WM_STATE_FULLSCREEN", "_NET_WM_STATE_MODAL",
	"_NET_WM_STATE_MAXIMIZED_HORZ", "_NET_WM_STATE_MAXIMIZED_VERT",
	"_NET_WM_WINDOW_TYPE", "_NET_WM_WINDOW_TYPE_DESKTOP", "_NET_WM_WINDOW_TYPE_DOCK", "_NET_WM_WINDOW_TYPE_SPLASH",
}

// Conn is the agent's one connection to one life of the X server. There is only one because xgb
// keeps its extensions in global maps that it does not lock.
type Conn struct {
	x         *xgb.Conn
	socket    *batchingConn
	serverPID int
	root      xproto.Window
	// own is an unmapped window that holds the clipboard.
	own   xproto.Window
	atoms map[string]xproto.Atom
	lost  chan struct{}

	mu        sync.Mutex
	size      guest.Size
	listeners map[chan xgb.Event]func(xgb.Event) bool

	keyboard   keyboard
	screen     screen
	clipboard  clipboard
	fitter     fitter
	paintWatch paintWatch
}

func connect(serverPID int) (*Conn, error) {
	xgb.Logger = log.New(io.Discard, "", 0)
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socketPath})
	if err != nil {
		return nil, err
	}
	raw, _ := socket.SyscallConn() // It fails only for a socket that is closed.
	fast := rawio.IO{Conn: raw}
	c := &Conn{
		serverPID: serverPID,
		socket:    &batchingConn{Conn: socket, in: bufio.NewReader(fast), out: fast},
		atoms:     map[string]xproto.Atom{},
		lost:      make(chan struct{}),
		listeners: map[chan xgb.Event]func(xgb.Event) bool{},
		clipboard: clipboard{offers: map[xproto.Atom]content{}, changes: map[xproto.Atom]uint64{}},
	}
	if c.x, err = xgb.NewConnNet(c.socket); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	go c.dispatch()
	if err := c.setUp(); err != nil {
		c.close()
		return nil, fmt.Errorf("set up the X connection: %w", err)
	}
	go c.keepWindowsInView()
	return c, nil
}

func (c *Conn) setUp() error {
	extensions := []func(*xgb.Conn) error{xtest.Init, xfixes.Init, damage.Init, shm.Init, randr.Init, res.Init}
	for _, initialise := range extensions {
		if err := initialise(c.x); err != nil {
			return err
		}
	}
	c.socket.batched.Store(batchedKinds(c.x))
	// These extensions do nothing for a client that has not said which version it speaks.
	xfixes.QueryVersion(c.x, 4, 0)
	damage.QueryVersion(c.x, 1, 1)
	randr.QueryVersion(c.x, 1, 3)
	for _, name := range atomNames {
		reply, err := xproto.InternAtom(c.x, false, uint16(len(name)), name).Reply()
		if err != nil {
			return err
		}
		c.atoms[name] = reply.Atom
	}
	info := xproto.Setup(c.x).DefaultScreen(c.x)
	c.root = info.Root
	c.setSize(info.WidthInPixels, info.HeightInPixels)
	var err error
	if c.own, err = xproto.NewWindowId(c.x); err != nil {
		return err
	}
	xproto.CreateWindow(c.x, 0, c.own, c.root, 0, 0, 1, 1, 0, xproto.WindowClassInputOnly, 0,
		xproto.CwEventMask, []uint32{xproto.EventMaskPropertyChange})
	xproto.ChangeWindowAttributes(c.x, c.root, xproto.CwEventMask,
		[]uint32{xproto.EventMaskStructureNotify | xproto.EventMaskSubstructureNotify | xproto.EventMaskPropertyChange})
	return errors.Join(c.setUpKeyboard(), c.setUpScreen())
}

func (c *Conn) close() {
	_ = c.socket.Close() // xgb closes it too.
	<-c.lost
	c.screen.free()
}

func (c *Conn) isLost() bool {
	select {
	case <-c.lost:
		return true
	default:
		return false
	}
}

// Explain says so when a call failed because the X server went away.
func (c *Conn) Explain(err error) error {
	if err != nil && (c.isLost() || errors.Is(err, io.EOF)) {
		return proto.Errorf(proto.OutcomeUnknown, "the display died during the action, and is being restarted")
	}
	return err
}

// Size is the size of the screen.
func (c *Conn) Size() guest.Size {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.size
}

func (c *Conn) setSize(width, height uint16) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.size = guest.Size{Width: int(width), Height: int(height)}
}

// dispatch handles the server's events and passes them to the listeners, until the connection is lost. It must never
// wait for a reply: replies queue behind the events that it has not taken.
func (c *Conn) dispatch() {
	defer close(c.lost)
	for {
		event, err := c.x.WaitForEvent()
		switch event := event.(type) {
		case nil:
			if err == nil {
				return
			}
			continue // A request about a window that has gone.
		case damage.NotifyEvent:
			c.screen.markDirty()
		case xproto.ConfigureNotifyEvent:
			if event.Window == c.root {
				c.setSize(event.Width, event.Height)
				c.screen.markDirty()
			}
		case xproto.SelectionRequestEvent:
			go c.answerPaste(event)
		case xfixes.SelectionNotifyEvent:
			c.clipboard.noteChange(event.Selection)
		}
		c.mu.Lock()
		for listener, wants := range c.listeners {
			if wants(event) {
				select {
				case listener <- event:
				default:
				}
			}
		}
		c.mu.Unlock()
	}
}

// listen delivers the events that wants accepts, until stop is called. A listener that falls behind misses some.
func (c *Conn) listen(wants func(xgb.Event) bool) (events <-chan xgb.Event, stop func()) {
	listener := make(chan xgb.Event, 8)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners[listener] = wants
	return listener, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.listeners, listener)
	}
}

var errTimedOut = proto.Errorf(proto.Timeout, "timed out")

// next waits for an event from a listener.
func (c *Conn) next(ctx context.Context, events <-chan xgb.Event, timeLimit time.Duration) (xgb.Event, error) {
	timer := time.NewTimer(timeLimit)
	defer timer.Stop()
	select {
	case event := <-events:
		return event, nil
	case <-timer.C:
		return nil, errTimedOut
	case <-c.lost:
		return nil, io.EOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// until waits for a condition on the desktop. It looks again when the window manager announces a
// change, and now and then for what it does not announce.
func (c *Conn) until(ctx context.Context, timeLimit time.Duration, done func() (bool, error)) error {
	changes, stop := c.listen(func(event xgb.Event) bool {
		change, ok := event.(xproto.PropertyNotifyEvent)
		return ok && change.Window == c.root
	})
	defer stop()
	for deadline := time.Now().Add(timeLimit); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return errTimedOut
		}
		if _, err := c.next(ctx, changes, 250*time.Millisecond); err != nil && !errors.Is(err, errTimedOut) {
			return err
		}
	}
}

// sync returns once the server has handled every request so far.
func (c *Conn) sync() error {
	_, err := xproto.GetInputFocus(c.x).Reply()
	return err
}
