package input

import (
	"slices"

	"github.com/carrel-vm/carrel/proto"
)

// Stroke is a physical key, with or without Shift.
type Stroke struct {
	Keycode byte
	Shift   bool
}

// Keymap says where the keysyms are in the first group of a keyboard layout.
type Keymap struct {
	strokes map[Keysym]Stroke
	// Spare are the keycodes that mean nothing, and so can be borrowed.
	Spare []byte
}

// NewKeymap reads a core X keyboard mapping: perKey keysyms for each keycode from first.
func NewKeymap(first byte, perKey int, syms []Keysym) Keymap {
	m := Keymap{strokes: make(map[Keysym]Stroke, 400)}
	// The lowest keycode wins: it is the key in the main block, where people would press it.
	for i := 0; perKey > 0 && (i+1)*perKey <= len(syms); i++ {
		keycode := first + byte(i)
		levels := syms[i*perKey : (i+1)*perKey]
		if slices.Max(levels) == 0 {
			// Toolkits take keycode 8 for "no key".
			if keycode > 8 {
				m.Spare = append(m.Spare, keycode)
			}
			continue
		}
		m.Add(levels[0], Stroke{keycode, false})
		// On the keypad and on function keys, the second level is not simply Shift.
		if perKey > 1 && IsCharacter(levels[0]) && IsCharacter(levels[1]) {
			m.Add(levels[1], Stroke{keycode, true})
		}
	}
	return m
}

// Add notes where a keysym is, unless it has a place already.
func (m Keymap) Add(sym Keysym, stroke Stroke) {
	if _, taken := m.strokes[sym]; !taken && sym != 0 {
		m.strokes[sym] = stroke
	}
}

// Find looks for a keysym in the layout.
func (m Keymap) Find(sym Keysym) (Stroke, bool) {
	stroke, ok := m.strokes[sym]
	return stroke, ok
}

// Loan gives a spare keycode a meaning, without Shift and with it.
type Loan struct {
	Keycode byte
	Syms    [2]Keysym
}

// Run is a stretch of typing that needs one set of loans.
type Run struct {
	Loans   []Loan
	Strokes []Stroke
}

// ErrNoSpareKey means that the layout lacks a character and has no room for it.
var ErrNoSpareKey = proto.Errorf(proto.Unsupported,
	"the guest's keyboard layout lacks a character, and has no spare keycode to borrow for it")

// Plan splits typing into as few runs as the spare keycodes allow.
func (m Keymap) Plan(syms []Keysym) ([]Run, error) {
	_, hasShift := m.Find(Shift)
	levels := 1
	if hasShift {
		levels = 2
	}
	runs := []Run{{}}
	borrowed := map[Keysym]Stroke{}
	for _, sym := range syms {
		stroke, ok := m.Find(sym)
		if !ok || stroke.Shift && !hasShift {
			stroke, ok = borrowed[sym]
		}
		if !ok {
			if len(m.Spare) == 0 {
				return nil, ErrNoSpareKey
			}
			if len(borrowed) == levels*len(m.Spare) {
				runs = append(runs, Run{})
				clear(borrowed)
			}
			run := &runs[len(runs)-1]
			// Programs hear of each press of Shift too, so it is used only once every keycode has been lent.
			place := len(borrowed) % len(m.Spare)
			stroke = Stroke{m.Spare[place], len(borrowed) >= len(m.Spare)}
			if stroke.Shift {
				run.Loans[place].Syms[1] = sym
			} else {
				// Both levels are filled: given a lone capital, X would put its small letter first.
				run.Loans = append(run.Loans, Loan{stroke.Keycode, [2]Keysym{sym, sym}})
			}
			borrowed[sym] = stroke
		}
		run := &runs[len(runs)-1]
		run.Strokes = append(run.Strokes, stroke)
	}
	return runs, nil
}
