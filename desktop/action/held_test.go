package action

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// keyboard is what a guest has down, after the events that it was sent.
type keyboard map[guest.Event]bool

func (k keyboard) receive(events []guest.Event) {
	for _, event := range events {
		switch event.Kind {
		case guest.KeyDown, guest.ButtonDown:
			k[event] = true
		case guest.KeyUp, guest.ButtonUp:
			delete(k, event.Press())
		}
	}
}

func stepOf(t require.TestingT, text string) Step {
	steps, err := Plan(parseActions(t, "["+text+"]"), testScreen, proto.DefaultLimits())
	require.NoError(t, err)
	return steps[0]
}

func TestWhatIsRecordedAsHeldIsWhatTheGuestHasDown(t *testing.T) {
	actions := []string{
		`{"type": "key_down", "key": "ctrl"}`, `{"type": "key_up", "key": "ctrl"}`, `{"type": "key_down", "key": "a"}`,
		`{"type": "key", "key": "ctrl+a"}`, `{"type": "button_down"}`, `{"type": "button_up"}`, `{"type": "click"}`,
	}
	rapid.Check(t, func(t *rapid.T) {
		var held Held
		down, clients := keyboard{}, []*InputClient{{}, {}}
		for range rapid.IntRange(1, 20).Draw(t, "steps") {
			client := rapid.SampledFrom(clients).Draw(t, "client")
			if rapid.IntRange(0, 5).Draw(t, "leaves") == 0 {
				down.receive(held.Drop(client))
				require.False(t, held.By(client))
			} else {
				down.receive(held.track(client, stepOf(t, rapid.SampledFrom(actions).Draw(t, "action"))))
			}
			require.ElementsMatch(t, slices.Collect(maps.Keys(down)), held.Presses())
		}
		for _, client := range held.Clients() {
			down.receive(held.Drop(client))
		}
		require.Empty(t, down)
	})
}

func TestAKeyStaysDownUntilItsLastHolderLeaves(t *testing.T) {
	var held Held
	first, second, shift := &InputClient{}, &InputClient{}, stepOf(t, `{"type": "key_down", "key": "shift"}`)
	held.track(first, shift)
	held.track(second, shift)
	require.Empty(t, held.Drop(first))
	require.Len(t, held.Drop(second), 1)
}
