package display

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jezek/xgb/xproto"
	"github.com/jezek/xgb/xtest"

	"github.com/carrel-vm/carrel/input"
	"github.com/carrel-vm/carrel/proto/guest"
)

// keyboard is the state of the fake keyboard and pointer. Its lock is held for a whole action.
type keyboard struct {
	sync.Mutex
	xkbOpcode, xiOpcode byte
	known               knownKeymap
	// held maps each press that has not been released to the keycodes that it put down.
	held map[guest.Event][]byte
	// down counts the presses that hold each keycode; several can share Shift.
	down map[byte]int
	// lent are the spare keycodes that have a borrowed meaning now.
	lent []byte
	// released has a bit for each button whose release the window manager may still be holding back.
	released uint32
	// pressed is set while it may be holding back the press of a button that is still down.
	pressed bool
}

func (c *Conn) setUpKeyboard() error {
	c.keyboard.held, c.keyboard.down = map[guest.Event][]byte{}, map[byte]int{}
	if err := errors.Join(c.setUpXKB(), c.setUpXI()); err != nil {
		return err
	}
	// The first fake key makes the server switch devices and every program reload its keymap. Have that over with.
	tapShift := []guest.Event{{Kind: guest.KeyDown, Code: input.Shift}, {Kind: guest.KeyUp, Code: input.Shift}}
	return c.Input(context.Background(), tapShift)
}

func (c *Conn) fake(kind, detail byte) { xtest.FakeInput(c.x, kind, detail, 0, 0, 0, 0, 0) }

// Input sends events and waits for the server to have them. If it fails, what it pressed is released.
func (c *Conn) Input(ctx context.Context, events []guest.Event) (err error) {
	c.keyboard.Lock()
	defer c.keyboard.Unlock()
	var state keyState
	hasKeys := false
	for _, event := range events {
		hasKeys = hasKeys || event.Kind == guest.KeyDown || event.Kind == guest.KeyUp
		if event.Kind == guest.Move {
			if err := input.CheckPoint(event.X, event.Y, c.Size()); err != nil {
				return err
			}
		}
	}
	if hasKeys {
		if state, err = c.beginKeys(ctx); err != nil {
			return err
		}
	}
	restoreLocks := func() {}
	isCharacter := func(e guest.Event) bool { return e.Kind == guest.KeyDown && input.IsCharacter(e.Code) }
	if slices.ContainsFunc(events, isCharacter) {
		restoreLocks = c.clearLocks(state.locks)
	}
	before := slices.Collect(maps.Keys(c.keyboard.held))
	if err = c.sendAll(ctx, events, &state.Keymap); err != nil {
		c.releaseExcept(before)
	}
	restoreLocks()
	return errors.Join(err, c.returnLoans(ctx), c.sync())
}

// sendAll sends events in order, up to the first that fails.
func (c *Conn) sendAll(ctx context.Context, events []guest.Event, keymap *input.Keymap) error {
	for i := 0; i < len(events); i++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		if isClick(events[i:]) {
			c.click(events[i])
			i++ // The release has been sent too.
			continue
		}
		if err := c.send(ctx, events[i], keymap); err != nil {
			return err
		}
	}
	return nil
}

func (c *Conn) send(ctx context.Context, event guest.Event, keymap *input.Keymap) error {
	switch event.Kind {
	case guest.Move:
		// A button event that is held back gets the place where the pointer is when it is let go.
		if err := c.awaitClicks(ctx); err != nil {
			return err
		}
		xtest.FakeInput(c.x, xproto.MotionNotify, 0, 0, c.root, int16(event.X), int16(event.Y), 0)
	case guest.ButtonDown:
		// An earlier release that is let go while the button is down again would be dropped: see click.
		if err := c.awaitClicks(ctx); err != nil {
			return err
		}
		c.fake(xproto.ButtonPress, byte(event.Code))
		c.keyboard.held[event] = nil
		c.keyboard.pressed = true
	case guest.ButtonUp:
		c.release(event.Press())
	case guest.KeyDown, guest.KeyUp:
		// A click gets the modifiers that are down when it is delivered, not when it was sent.
		if err := c.awaitClicks(ctx); err != nil {
			return err
		}
		if event.Kind == guest.KeyDown {
			return c.press(event, keymap)
		}
		c.release(event.Press())
	case guest.Sleep:
		return errors.Join(c.sync(), sleep(ctx, time.Duration(event.Code)*time.Millisecond))
	case guest.CatchUp:
		return c.catchUp(ctx)
	}
	return nil
}

func (c *Conn) press(event guest.Event, keymap *input.Keymap) error {
	if _, already := c.keyboard.held[event]; already {
		return nil
	}
	stroke, ok := keymap.Find(event.Code)
	if !ok {
		if err := c.checkSpare(keymap); err != nil {
			return err
		}
		if len(keymap.Spare) == 0 {
			return input.ErrNoSpareKey
		}
		stroke = input.Stroke{Keycode: keymap.Spare[0]}
		keymap.Spare = keymap.Spare[1:]
		loan := input.Loan{Keycode: stroke.Keycode, Syms: [2]input.Keysym{event.Code, event.Code}}
		if err := c.lend([]input.Loan{loan}); err != nil {
			return err
		}
		keymap.Add(event.Code, stroke)
	}
	keycodes := []byte{stroke.Keycode}
	if shift, ok := keymap.Find(input.Shift); ok && stroke.Shift {
		keycodes = []byte{shift.Keycode, stroke.Keycode}
	}
	for _, keycode := range keycodes {
		c.keyboard.down[keycode]++
		if c.keyboard.down[keycode] == 1 {
			c.fake(xproto.KeyPress, keycode)
		}
	}
	c.keyboard.held[event] = keycodes
	return nil
}

func (c *Conn) release(press guest.Event) {
	if press.Kind == guest.ButtonDown {
		c.fake(xproto.ButtonRelease, byte(press.Code))
		c.keyboard.released |= 1 << press.Code
	}
	for _, keycode := range slices.Backward(c.keyboard.held[press]) {
		c.keyboard.down[keycode]--
		if c.keyboard.down[keycode] == 0 {
			delete(c.keyboard.down, keycode)
			c.fake(xproto.KeyRelease, keycode)
		}
	}
	delete(c.keyboard.held, press)
}

func (c *Conn) releaseExcept(keep []guest.Event) (released bool) {
	for press := range c.keyboard.held {
		if !slices.Contains(keep, press) {
			c.release(press)
			released = true
		}
	}
	return released
}

func (c *Conn) releaseAllBut(keep []guest.Event) {
	c.keyboard.Lock()
	defer c.keyboard.Unlock()
	if c.releaseExcept(keep) {
		_ = c.sync() // If the server has died, so has all that was held.
	}
}

// Pointer says where the pointer is.
func (c *Conn) Pointer(ctx context.Context) (guest.Point, error) {
	c.keyboard.Lock()
	defer c.keyboard.Unlock()
	if err := c.awaitClicks(ctx); err != nil {
		return guest.Point{}, err
	}
	reply, err := xproto.QueryPointer(c.x, c.root).Reply()
	if err != nil {
		return guest.Point{}, err
	}
	return guest.Point{X: int(reply.RootX), Y: int(reply.RootY)}, nil
}
