package desktop

import (
	"context"
	"maps"
	"slices"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/input"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Hands own the keys and buttons that one client has left down.
type Hands struct {
	handle *Handle
}

// Hands makes an owner for a client with a connection. Call Release when the connection closes.
func (h *Handle) Hands() *Hands { return &Hands{handle: h} }

// Act runs a batch.
func (hands *Hands) Act(ctx context.Context, actions []proto.Action) ([]proto.Result, error) {
	return hands.handle.act(ctx, hands, actions)
}

// track notes what an action leaves held, and returns the events to send for it. It does so before
// they are sent: releasing what was never pressed does no harm, and the reverse does.
func (hands *Hands) track(a step) []guest.Event {
	s := hands.handle.session
	s.mu.Lock()
	defer s.mu.Unlock()
	explicit := slices.Contains([]string{"key_down", "key_up", "button_down", "button_up"}, a.Type)
	events := make([]guest.Event, 0, len(a.events))
	for _, event := range a.events {
		press := event
		isRelease := event.Kind == guest.KeyUp || event.Kind == guest.ButtonUp
		if isRelease {
			press = event.Press()
		}
		switch {
		case !explicit && press.Kind == guest.KeyDown && input.IsModifier(press.Code) && s.held[press] != nil:
			continue // A chord leaves alone a modifier that is being held anyway.
		case isRelease:
			delete(s.held, press)
		case explicit && event.Kind != guest.Move:
			if s.held[press] == nil {
				s.held[press] = map[*Hands]struct{}{}
			}
			s.held[press][hands] = struct{}{}
		}
		events = append(events, event)
	}
	return events
}

func (hands *Hands) holdAny() (holds bool) {
	s := hands.handle.session
	s.set(func() {
		for _, owners := range s.held {
			_, owns := owners[hands]
			holds = holds || owns
		}
	})
	return holds
}

// Release lets go of all that only these hands hold. It does not wake a paused session, whose guest
// is told what is still held when it resumes.
func (hands *Hands) Release(ctx context.Context) {
	s := hands.handle.session
	if !hands.holdAny() || acquire(ctx, s.input) != nil {
		return
	}
	defer func() { <-s.input }()
	var events []guest.Event
	s.set(func() {
		for press, owners := range s.held {
			if delete(owners, hands); len(owners) == 0 {
				delete(s.held, press)
				events = append(events, press.Release())
			}
		}
	})
	inst, done, err := s.enter(ctx, s.notRunning)
	if err != nil {
		return
	}
	defer done()
	// The server is the actor: the client has gone, and its link may have expired.
	s.warn("releasing keys", s.handle().do(ctx, ops.Release, args{"count": len(events), "for": hands.handle.who.Name}, func() error { return inst.agent.Input(ctx, events) }))
}

// releaseAll lets go of whatever anyone holds.
func (s *session) releaseAll(ctx context.Context) {
	all := map[*Hands]struct{}{}
	s.set(func() {
		for _, owners := range s.held {
			maps.Copy(all, owners)
		}
	})
	for hands := range all {
		hands.Release(ctx)
	}
}

// timeHTTPHolds restarts the time after which what was pressed over HTTP is released.
func (s *session) timeHTTPHolds() {
	if s.httpHands.holdAny() {
		s.after("held", milliseconds(s.svc.Config.Limits.HeldKeysMS), func() { s.httpHands.Release(s.svc.ctx) })
	}
}

func (s *session) presses() (presses []guest.Event) {
	s.set(func() { presses = slices.Collect(maps.Keys(s.held)) })
	return presses
}

func (s *session) forgetPresses() { s.set(func() { clear(s.held) }) }
