// Package probed says what the probe program reports.
package probed

import "strings"

// Event is one line of the probe's output.
type Event struct {
	// Type is shown, key, key_up, press, release, motion or done.
	Type   string `json:"t"`
	Keysym uint32 `json:"k,omitempty"`
	Button int    `json:"b,omitempty"`
	X      int    `json:"x,omitempty"`
	Y      int    `json:"y,omitempty"`
	// State is X's mask of the modifiers and buttons that were down.
	State  uint16 `json:"s,omitempty"`
	Window uint32 `json:"w,omitempty"`
}

// Only keeps the events of one type.
func Only(kind string, events []Event) (kept []Event) {
	for _, event := range events {
		if event.Type == kind {
			kept = append(kept, event)
		}
	}
	return kept
}

// Text is what the key presses among events would type.
func Text(events []Event) string {
	var text strings.Builder
	for _, event := range Only("key", events) {
		switch sym := event.Keysym; {
		case sym == 0xff0d:
			text.WriteByte('\n')
		case sym == 0xff09:
			text.WriteByte('\t')
		case sym < 0x100 || sym>>24 == 1:
			text.WriteRune(rune(sym & 0xffffff))
		}
	}
	return text.String()
}
