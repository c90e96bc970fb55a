package display

import (
	"errors"
	"slices"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"
)

// xgb has no XKB. These are the requests of it that typing needs, laid out as in the XKB protocol's Appendix D.
const (
	xkbUseExtension   = 0
	xkbSelectEvents   = 1
	xkbGetState       = 4
	xkbLatchLockState = 5
	xkbGetMap         = 8
	xkbSetMap         = 9
	xkbCoreKeyboard   = 0x100
	// xkbKeySymbols is the part of a keymap that has the keys' symbol maps.
	xkbKeySymbols = 1 << 1
)

// lockState is what the lock keys and the layout switcher have left on.
type lockState struct{ modifiers, group byte }

func (c *Conn) xkbRequest(minor byte, size int) []byte {
	request := make([]byte, size)
	request[0], request[1] = c.keyboard.xkbOpcode, minor
	xgb.Put16(request[2:], uint16(size/4))
	xgb.Put16(request[4:], xkbCoreKeyboard)
	return request
}

func (c *Conn) roundTrip(request []byte) ([]byte, error) {
	cookie := c.x.NewCookie(true, true)
	c.x.NewRequest(request, cookie)
	return cookie.Reply()
}

// sendChecked sends a request that has no reply, and waits to hear whether it failed.
func (c *Conn) sendChecked(request []byte) error {
	cookie := c.x.NewCookie(true, false)
	c.x.NewRequest(request, cookie)
	return cookie.Check()
}

func (c *Conn) extension(name string) (*xproto.QueryExtensionReply, error) {
	extension, err := xproto.QueryExtension(c.x, uint16(len(name)), name).Reply()
	if err == nil && !extension.Present {
		return nil, errors.New("the X server has no " + name)
	}
	return extension, err
}

func (c *Conn) setUpXKB() error {
	xkb, err := c.extension("XKEYBOARD")
	if err != nil {
		return err
	}
	c.keyboard.xkbOpcode = xkb.MajorOpcode
	request := c.xkbRequest(xkbUseExtension, 8)
	xgb.Put16(request[4:], 1) // Version 1.0.
	if _, err := c.roundTrip(request); err != nil {
		return err
	}
	return c.watchKeymap(xkb.FirstEvent)
}

func (c *Conn) locks() (lockState, error) {
	reply, err := c.roundTrip(c.xkbRequest(xkbGetState, 8))
	if err != nil {
		return lockState{}, err
	}
	return lockState{modifiers: reply[11], group: reply[13]}, nil
}

// setLocks also clears whatever is latched.
func (c *Conn) setLocks(state lockState) {
	request := c.xkbRequest(xkbLatchLockState, 16)
	request[6], request[7] = 0xff, state.modifiers
	request[8], request[9] = 1, state.group
	request[10], request[13] = 0xff, 1
	c.x.NewRequest(request, c.x.NewCookie(false, false))
}

// symbolMap is a key as XKB sends it: a type for each of four groups, the counts of its groups, its levels and its
// keysyms, and from symbolsAt the keysyms.
type symbolMap []byte

const symbolsAt = 8

func (m symbolMap) count() int { return int(xgb.Get16(m[6:])) }

// keySymbols reads a range of keys.
func (c *Conn) keySymbols(first, last byte) (keys []symbolMap, _ error) {
	const replyHeader = 40
	request := c.xkbRequest(xkbGetMap, 28)
	xgb.Put16(request[8:], xkbKeySymbols)
	request[12], request[13] = first, last-first+1
	reply, err := c.roundTrip(request)
	if err != nil {
		return nil, err
	}
	for rest := symbolMap(reply[replyHeader:]); len(rest) > 0; {
		size := symbolsAt + 4*rest.count()
		keys, rest = append(keys, rest[:size]), rest[size:]
	}
	return keys, nil
}

// setKeySymbols replaces a range of keys.
func (c *Conn) setKeySymbols(first byte, keys []symbolMap) error {
	const header, recomputeActions = 36, 1 << 1
	body := slices.Concat(keys...)
	setup := xproto.Setup(c.x)
	request := c.xkbRequest(xkbSetMap, header+len(body))
	xgb.Put16(request[6:], xkbKeySymbols)
	xgb.Put16(request[8:], recomputeActions)
	request[10], request[11] = byte(setup.MinKeycode), byte(setup.MaxKeycode)
	request[14], request[15] = first, byte(len(keys))
	xgb.Put16(request[16:], uint16((len(body)-symbolsAt*len(keys))/4))
	copy(request[header:], body)
	return c.sendChecked(request)
}
