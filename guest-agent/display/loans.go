package display

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"

	"github.com/carrel-vm/carrel/input"
)

// plan plans typing on only the keycodes that may be borrowed. Most text needs none, and then the server is not asked.
func (c *Conn) plan(keymap *input.Keymap, syms []input.Keysym) ([]input.Run, error) {
	runs, err := keymap.Plan(syms)
	if err != nil || len(runs[0].Loans) == 0 {
		return runs, err
	}
	if err := c.checkSpare(keymap); err != nil {
		return nil, err
	}
	return keymap.Plan(syms)
}

// checkSpare keeps as spare only the keys that XKB knows nothing of. A key with no keysym may still have an action, as
// one does in the Neo layout, and the core protocol does not show that.
func (c *Conn) checkSpare(keymap *input.Keymap) error {
	if len(keymap.Spare) == 0 {
		return nil
	}
	first := slices.Min(keymap.Spare)
	keys, err := c.keySymbols(first, slices.Max(keymap.Spare))
	if err != nil {
		return fmt.Errorf("read the keymap: %w", err)
	}
	keymap.Spare = slices.DeleteFunc(keymap.Spare, func(keycode byte) bool { return keys[keycode-first].count() > 0 })
	return nil
}

// lend gives spare keycodes a meaning, or with no keysyms takes it away.
func (c *Conn) lend(loans []input.Loan) error {
	if len(loans) == 0 {
		return nil
	}
	first, last := loans[0].Keycode, loans[0].Keycode
	for _, loan := range loans {
		first, last = min(first, loan.Keycode), max(last, loan.Keycode)
		if !slices.Contains(c.keyboard.lent, loan.Keycode) {
			c.keyboard.lent = append(c.keyboard.lent, loan.Keycode)
		}
	}
	// Every program reloads its keymap at each change, and the spare keycodes are scattered. So they are set in one
	// request, which also writes back the keys between them. No one else may change those meanwhile.
	xproto.GrabServer(c.x)
	defer xproto.UngrabServer(c.x)
	keys, err := c.keySymbols(first, last)
	if err != nil {
		return fmt.Errorf("read the keymap: %w", err)
	}
	for _, loan := range loans {
		keys[loan.Keycode-first] = symbolsOf(loan)
	}
	if err := c.setKeySymbols(first, keys); err != nil {
		return fmt.Errorf("change the keymap: %w", err)
	}
	return nil
}

// symbolsOf describes a key with one group of two levels, or for an empty loan a key with none.
func symbolsOf(loan input.Loan) symbolMap {
	if loan.Syms == [2]input.Keysym{} {
		return make(symbolMap, symbolsAt)
	}
	const twoLevelType, groups, levels = 1, 1, 2
	key := symbolMap{twoLevelType, 0, 0, 0, groups, levels, levels, 0}
	key = append(key, make([]byte, 4*levels)...)
	for level, sym := range loan.Syms {
		xgb.Put32(key[symbolsAt+4*level:], sym)
	}
	return key
}

// returnLoans empties the borrowed keycodes that are not held, once the program has read them.
func (c *Conn) returnLoans(ctx context.Context) error {
	var blanks []input.Loan
	for _, keycode := range c.keyboard.lent {
		if c.keyboard.down[keycode] == 0 {
			blanks = append(blanks, input.Loan{Keycode: keycode})
		}
	}
	if len(blanks) == 0 {
		return nil
	}
	unread := c.awaitFocused(ctx)
	if err := c.lend(blanks); err != nil {
		return errors.Join(unread, err)
	}
	isUp := func(keycode byte) bool { return c.keyboard.down[keycode] == 0 }
	c.keyboard.lent = slices.DeleteFunc(c.keyboard.lent, isUp)
	return unread
}
