package display

import (
	"context"
	"time"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// xgb has no XInput 2, and the core protocol reports only five buttons.
const (
	xiQueryPointer = 40
	xiQueryVersion = 47
	xiCorePointer  = 2
	// The mask of buttons follows the fixed part of the reply.
	xiButtonsAt = 56
)

func (c *Conn) setUpXI() error {
	xi, err := c.extension("XInputExtension")
	if err != nil {
		return err
	}
	c.keyboard.xiOpcode = xi.MajorOpcode
	request := []byte{c.keyboard.xiOpcode, xiQueryVersion, 2, 0, 2, 0, 0, 0} // Two words long; version 2.0.
	_, err = c.roundTrip(request)
	return err
}

func (c *Conn) buttonsDown() (uint32, error) {
	request := []byte{c.keyboard.xiOpcode, xiQueryPointer, 3, 0, 0, 0, 0, 0, xiCorePointer, 0, 0, 0}
	xgb.Put32(request[4:], uint32(c.root))
	reply, err := c.roundTrip(request)
	if err != nil || len(reply) < xiButtonsAt+4 {
		return 0, err
	}
	return xgb.Get32(reply[xiButtonsAt:]), nil
}

func isClick(events []guest.Event) bool {
	if len(events) < 2 {
		return false
	}
	down, up := events[0], events[1]
	return down.Kind == guest.ButtonDown && up.Kind == guest.ButtonUp && down.Code == up.Code
}

// click presses and releases a button. The server drops a held-back release, and with it the presses that follow, if
// the window manager lets it go while the fake button is down. Waiting for the window manager could stretch a double
// click into two single ones, so it is kept from acting between the press and the release.
func (c *Conn) click(press guest.Event) {
	if c.keyboard.released&(1<<press.Code) != 0 {
		xproto.GrabServer(c.x)
		defer xproto.UngrabServer(c.x)
	}
	c.fake(xproto.ButtonPress, byte(press.Code))
	c.release(press)
}

// awaitClicks keeps keys and motion from overtaking a click. The window manager freezes the pointer at each press
// until it has moved the focus, and meanwhile the server counts the button as down, and queues what follows.
func (c *Conn) awaitClicks(ctx context.Context) error {
	pressed := c.keyboard.pressed
	c.keyboard.pressed = false
	if c.keyboard.released == 0 {
		// The server does not tell whether a button that stays down has been passed on.
		if pressed {
			return c.awaitManager(ctx)
		}
		return nil
	}
	// A pointer that stays frozen fails one action, and the keyboard is usable again for the next.
	defer func() { c.keyboard.released = 0 }()
	for began := time.Now(); time.Since(began) < pingTimeout; {
		if down, err := c.buttonsDown(); err != nil || down&c.keyboard.released == 0 {
			return err
		}
		if err := sleep(ctx, pauseAfter(time.Since(began), 2*time.Millisecond)); err != nil {
			return err
		}
	}
	return proto.Errorf(proto.Timeout, "the window manager has not passed on a click for %v", pingTimeout)
}
