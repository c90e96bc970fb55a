package input

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

func TestChordsAreReadAsPeopleWriteThem(t *testing.T) {
	const ctrl = 0xffe3
	for chord, want := range map[string][]Keysym{
		"CTRL+A":                {ctrl, 'a'},
		"A":                     {'A'},
		"Control_L + Page_Down": {ctrl, 0xff56},
		"+":                     {'+'},
		"ctrl++":                {ctrl, '+'},
		"ctrl+-":                {ctrl, '-'},
		" ":                     {' '},
		"_":                     {'_'},
		"KP_7":                  {0xffb7},
		"F12":                   {0xffc9},
		"ж":                     {0x1000436},
		"ctrl+ctrl+KeyC":        {ctrl, 'c'},
	} {
		got, err := ParseChord(chord)
		require.NoError(t, err, chord)
		require.Equal(t, want, got, chord)
	}
	for chord, mentions := range map[string]string{
		"":          "required",
		"ctrl+":     "plus",
		"ctrl+entr": `did you mean "enter"`,
		"\x00":      "unknown key",
	} {
		_, err := ParseChord(chord)
		require.ErrorContains(t, err, mentions)
	}
}

func TestPlannedStrokesTypeTheTextOnAnyLayout(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		letter := rapid.Map(rapid.IntRange('A', 'z'), func(n int) Keysym { return Keysym(n) })
		layout := rapid.SliceOfN(letter, 20, 20).Draw(t, "layout")
		if rapid.Bool().Draw(t, "has shift") {
			layout = append(layout, Shift, 0)
		}
		layout = append(layout, make([]Keysym, 2*rapid.IntRange(1, 4).Draw(t, "spare"))...)
		text := rapid.SliceOf(letter).Draw(t, "text")
		runs, err := NewKeymap(9, 2, layout).Plan(text)
		require.NoError(t, err)
		typed := []Keysym{}
		for _, run := range runs {
			for _, loan := range run.Loans {
				require.GreaterOrEqual(t, loan.Keycode, byte(19), "a key of the layout was borrowed")
				copy(layout[2*(loan.Keycode-9):], loan.Syms[:])
			}
			for _, stroke := range run.Strokes {
				index := 2 * int(stroke.Keycode-9)
				if stroke.Shift {
					index++
				}
				typed = append(typed, layout[index])
			}
		}
		require.Equal(t, text, typed)
	})
}

func TestShiftIsUsedOnlyOnceEverySpareKeycodeIsLent(t *testing.T) {
	runs, err := NewKeymap(9, 2, []Keysym{Shift, 0, 0, 0, 0, 0}).Plan([]Keysym{'a', 'b', 'c', 'd'})
	require.NoError(t, err)
	require.Len(t, runs, 1)
	require.Equal(t, []Stroke{{10, false}, {11, false}, {10, true}, {11, true}}, runs[0].Strokes)
}

func TestAnActionStaysOnTheScreenAndLeavesNothingDown(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := rapid.OneOf(rapid.IntRange(-3, 12), rapid.SampledFrom([]int{math.MinInt, math.MaxInt}))
		action := proto.Action{
			Type:   rapid.SampledFrom([]string{"click", "drag", "scroll", "key"}).Draw(t, "type"),
			Key:    "alt+tab",
			Keys:   []string{"ctrl", "shift"},
			X:      new(number.Draw(t, "x")),
			Y:      new(5),
			Count:  rapid.Ptr(number, true).Draw(t, "count"),
			Repeat: rapid.Ptr(number, true).Draw(t, "repeat"),
			DX:     number.Draw(t, "dx"),
			Path:   rapid.SliceOfN(rapid.SliceOfN(number, 2, 3), 0, 3).Draw(t, "path"),
		}
		events, _ := Events(action, guest.Size{Width: 10, Height: 10})
		down := map[guest.Event]bool{}
		for _, event := range events {
			require.True(t, event.X >= 0 && event.X < 10 && event.Y >= 0 && event.Y < 10)
			switch event.Kind {
			case guest.KeyDown, guest.ButtonDown:
				down[event] = true
			case guest.KeyUp, guest.ButtonUp:
				require.True(t, down[event.Press()])
				delete(down, event.Press())
			}
		}
		require.Empty(t, down)
	})
}

func TestPixelsRoundToTheNearestNotchButNeverToNone(t *testing.T) {
	for pixels, notches := range map[int]int{0: 0, 1: 1, 149: 1, 150: 2, -260: 3, 600: 6} {
		events, err := Events(proto.Action{Type: "scroll", DY: pixels, Unit: "pixels"}, guest.Size{})
		require.NoError(t, err)
		require.Len(t, events, 2*notches)
	}
}
