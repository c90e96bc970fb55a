package action

import (
	"maps"
	"slices"
	"sync"

	"github.com/carrel-vm/carrel/input"
	"github.com/carrel-vm/carrel/proto/guest"
)

// InputClient owns the keys and buttons that one client has left down. Clients differ by address, not by name.
type InputClient struct {
	// Actor is whose client it is.
	Actor string
}

// Held is the keys and buttons that are down in a session, and the clients that hold each. Its zero value is ready.
type Held struct {
	mu      sync.Mutex
	holders map[guest.Event]map[*InputClient]struct{}
}

// track notes what a step leaves held, and returns the events to send for it. It does so before they are sent:
// releasing what was never pressed does no harm, and the reverse does.
func (h *Held) track(client *InputClient, step Step) []guest.Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	holdsOrReleases := slices.Contains([]string{"key_down", "key_up", "button_down", "button_up"}, step.Type)
	events := make([]guest.Event, 0, len(step.events))
	for _, event := range step.events {
		press := event
		isRelease := event.Kind == guest.KeyUp || event.Kind == guest.ButtonUp
		if isRelease {
			press = event.Press()
		}
		isHeldModifier := press.Kind == guest.KeyDown && input.IsModifier(press.Code) && h.holders[press] != nil
		switch {
		case !holdsOrReleases && isHeldModifier:
			continue // A chord leaves alone a modifier that is being held anyway.
		case isRelease:
			delete(h.holders, press)
		case holdsOrReleases && event.Kind != guest.Move:
			h.add(press, client)
		}
		events = append(events, event)
	}
	return events
}

func (h *Held) add(press guest.Event, client *InputClient) {
	if h.holders == nil {
		h.holders = map[guest.Event]map[*InputClient]struct{}{}
	}
	if h.holders[press] == nil {
		h.holders[press] = map[*InputClient]struct{}{}
	}
	h.holders[press][client] = struct{}{}
}

// Clients lists those that hold anything.
func (h *Held) Clients() []*InputClient {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := map[*InputClient]struct{}{}
	for _, clients := range h.holders {
		maps.Copy(all, clients)
	}
	return slices.Collect(maps.Keys(all))
}

// By reports whether a client holds anything.
func (h *Held) By(client *InputClient) bool { return slices.Contains(h.Clients(), client) }

// Drop takes a client's holds away, and returns the events that release what no one else holds.
func (h *Held) Drop(client *InputClient) (releases []guest.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for press, clients := range h.holders {
		delete(clients, client)
		if len(clients) == 0 {
			delete(h.holders, press)
			releases = append(releases, press.Release())
		}
	}
	return releases
}

// Presses lists what is down.
func (h *Held) Presses() []guest.Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.holders))
}

// Forget is for a guest that has been replaced by one in which nothing is down.
func (h *Held) Forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.holders)
}
