package display

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jezek/xgb/xproto"

	"github.com/carrel-vm/carrel/input"
)

// strokesPerSync bounds how much is typed after a call has been cancelled.
const strokesPerSync = 200

// Type types text exactly, whatever the layout, the lock keys and the keys that are held.
// It leaves all three as it found them.
func (c *Conn) Type(ctx context.Context, text string) error {
	syms, err := input.TextKeysyms(text)
	if err != nil {
		return err
	}
	c.keyboard.Lock()
	defer c.keyboard.Unlock()
	keymap, err := c.beginKeys(ctx)
	if err != nil {
		return err
	}
	runs, err := c.plan(&keymap.Keymap, syms)
	if err != nil {
		return err
	}
	restore := c.neutralise(keymap)
	shift, _ := keymap.Find(input.Shift)
	typed, err := c.typeRuns(ctx, runs, shift.Keycode)
	restore()
	if err != nil {
		err = fmt.Errorf("after %d of %d characters: %w", typed, len(syms), err)
	}
	return errors.Join(err, c.returnLoans(ctx), c.sync())
}

func (c *Conn) typeRuns(ctx context.Context, runs []input.Run, shift byte) (typed int, err error) {
	for i, run := range runs {
		// A program reads the keymap when it gets round to a key, not when the key is pressed.
		if i > 0 {
			if err := c.awaitFocused(ctx); err != nil {
				return typed, err
			}
		}
		if err := c.lend(run.Loans); err != nil {
			return typed, err
		}
		for strokes := range slices.Chunk(run.Strokes, strokesPerSync) {
			if err := ctx.Err(); err != nil {
				return typed, err
			}
			c.sendStrokes(strokes, shift)
			typed += len(strokes)
			if len(strokes) == strokesPerSync {
				if err := c.sync(); err != nil {
					return typed, err
				}
			}
		}
	}
	return typed, nil
}

func (c *Conn) sendStrokes(strokes []input.Stroke, shift byte) {
	for i, stroke := range strokes {
		if stroke.Shift && (i == 0 || !strokes[i-1].Shift) {
			c.fake(xproto.KeyPress, shift)
		}
		c.fake(xproto.KeyPress, stroke.Keycode)
		c.fake(xproto.KeyRelease, stroke.Keycode)
		if stroke.Shift && (i == len(strokes)-1 || !strokes[i+1].Shift) {
			c.fake(xproto.KeyRelease, shift)
		}
	}
}

// keyState is the keyboard as an action finds it.
type keyState struct {
	input.Keymap
	locks      lockState
	autoRepeat byte
}

// beginKeys waits until keys would go where the last click sent the focus, and reads the keyboard.
func (c *Conn) beginKeys(ctx context.Context) (state keyState, err error) {
	if err := c.awaitClicks(ctx); err != nil {
		return state, err
	}
	askedControl := xproto.GetKeyboardControl(c.x)
	locks, locksErr := c.locks()
	control, controlErr := askedControl.Reply()
	if err := cmp.Or(locksErr, controlErr); err != nil {
		return state, err
	}
	keymap, err := c.keymap()
	return keyState{Keymap: keymap, locks: locks, autoRepeat: control.GlobalAutoRepeat}, err
}

// clearLocks turns the lock keys off and selects the first layout.
func (c *Conn) clearLocks(locks lockState) (restore func()) {
	if locks == (lockState{}) {
		return func() {}
	}
	c.setLocks(lockState{})
	return func() { c.setLocks(locks) }
}

// neutralise lifts the held keys, clears the locks, and stops auto-repeat, which would double a
// character if a stalled machine came between a press and its release.
func (c *Conn) neutralise(state keyState) (restore func()) {
	restoreLocks := c.clearLocks(state.locks)
	xproto.ChangeKeyboardControl(c.x, xproto.KbAutoRepeatMode, []uint32{xproto.AutoRepeatModeOff})
	var lifted []byte
	for press, keycodes := range c.keyboard.held {
		// Pressing any other key again would act again.
		if input.IsModifier(press.Code) {
			lifted = append(lifted, keycodes...)
		}
	}
	for keycode := range c.keyboard.down {
		c.fake(xproto.KeyRelease, keycode)
	}
	return func() {
		for _, keycode := range lifted {
			c.fake(xproto.KeyPress, keycode)
		}
		xproto.ChangeKeyboardControl(c.x, xproto.KbAutoRepeatMode, []uint32{uint32(state.autoRepeat)})
		restoreLocks()
	}
}
