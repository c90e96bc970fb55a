package display

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"

	"github.com/carrel-vm/carrel/input"
)

// knownKeymap is the keymap as it was last read. Reading it takes longer than pressing a key does.
type knownKeymap struct {
	input.Keymap
	// isCurrent is cleared when the server announces a change, as it does to every program.
	isCurrent atomic.Bool
}

// keymapChange is XKB's news of a new keyboard or a changed map.
type keymapChange []byte

func (e keymapChange) Bytes() []byte  { return e }
func (e keymapChange) String() string { return "keymap change" }

// watchKeymap asks to be told of changes. firstEvent is the number of XKB's events.
func (c *Conn) watchKeymap(firstEvent byte) error {
	// xgb calls this before it passes on any later reply, which is not so of Conn.dispatch.
	xgb.NewEventFuncs[int(firstEvent)] = func(event []byte) xgb.Event {
		c.keyboard.known.isCurrent.Store(false)
		return keymapChange(event)
	}
	const newKeyboardNotify, mapNotify, allMapParts = 1 << 0, 1 << 1, 0xff
	request := c.xkbRequest(xkbSelectEvents, 16)
	xgb.Put16(request[6:], newKeyboardNotify|mapNotify)
	xgb.Put16(request[10:], newKeyboardNotify)
	xgb.Put16(request[12:], allMapParts)
	xgb.Put16(request[14:], allMapParts)
	return c.sendChecked(request)
}

// keymap has every change that was made before the server's last reply. The caller may Add only what it has lent.
func (c *Conn) keymap() (input.Keymap, error) {
	known := &c.keyboard.known
	if !known.isCurrent.Swap(true) {
		setup := xproto.Setup(c.x)
		count := byte(setup.MaxKeycode - setup.MinKeycode + 1)
		mapping, err := xproto.GetKeyboardMapping(c.x, setup.MinKeycode, count).Reply()
		if err != nil {
			known.isCurrent.Store(false)
			return input.Keymap{}, fmt.Errorf("read the keymap: %w", err)
		}
		syms := make([]input.Keysym, len(mapping.Keysyms))
		for i, sym := range mapping.Keysyms {
			syms[i] = input.Keysym(sym)
		}
		known.Keymap = input.NewKeymap(byte(setup.MinKeycode), int(mapping.KeysymsPerKeycode), syms)
	}
	keymap := known.Keymap
	keymap.Spare = slices.Clone(keymap.Spare)
	return keymap, nil
}
