package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/ops"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// absenceLimit is how long a person who has no view of the screen open keeps control.
	absenceLimit = 5 * time.Minute
	maxReason    = 2000
)

func errInControl(control proto.Control) error {
	return proto.Errorf(proto.HumanInControl, "a person (%s) has taken over this session; send human_wait_ms to wait until they hand it back", control.Person)
}

func (s *session) control() proto.Control {
	if control := s.record().Control; control != nil {
		return *control
	}
	return proto.Control{}
}

// setControl saves a change, and tells of it.
func (s *session) setControl(ctx context.Context, event string, change func(*proto.Control) error) error {
	return s.locked(ctx, func() error {
		before := s.control()
		control := before
		if err := change(&control); err != nil || control == before {
			return err
		}
		err := s.save(func(rec *record) {
			if rec.Control = &control; control == (proto.Control{}) {
				rec.Control = nil
			}
		})
		if err == nil {
			s.announce(event)
		}
		return err
	})
}

// Control says who is driving the session.
func (h *Handle) Control() proto.Control { return h.session.control() }

// TakeOver gives the caller the session to themselves. Others' batches under way are ended, and their keys released.
func (h *Handle) TakeOver(ctx context.Context) error {
	if !h.who.MayTakeOver() {
		return cmp.Or(h.look(ctx, ops.TakeOver), proto.Errorf(proto.Invalid, "this token is an agent's, so it cannot take over; use a link, as the viewer and carrel vnc do, or a person's token"))
	}
	s := h.session
	return h.do(ctx, ops.TakeOver, nil, func() error {
		err := s.setControl(ctx, proto.SocketTakenOver, func(control *proto.Control) error {
			if control.Person == "" {
				control.Person, control.Since = h.who.Name, new(time.Now().UTC())
			} else if control.Person != h.who.Name {
				return errInControl(*control)
			}
			return nil
		})
		if err != nil {
			return err
		}
		s.mindPerson()
		s.interrupt(h.who.Name, errInControl(s.control()))
		s.releaseAll(ctx)
		s.controlChanged(ctx)
		return nil
	})
}

// HandBack ends the caller's takeover. With force, which takes the token, it ends anyone's.
func (h *Handle) HandBack(ctx context.Context, force bool) error {
	if force {
		return h.do(ctx, ops.TakeBack, nil, func() error { return h.session.handBack(ctx, "") })
	}
	return h.do(ctx, ops.HandBack, nil, func() error { return h.session.handBack(ctx, h.who.Name) })
}

// handBack ends one person's takeover, or with no name anyone's.
func (s *session) handBack(ctx context.Context, person string) error {
	if s.control().Person == person || person == "" {
		s.releaseAll(ctx)
	}
	if s.control().Person != "" {
		defer s.controlChanged(ctx)
	}
	return s.setControl(ctx, proto.SocketHandedBack, func(control *proto.Control) error {
		if control.Person != "" && person != "" && control.Person != person {
			return errInControl(*control)
		} else if control.Person != "" {
			*control = proto.Control{}
		}
		return nil
	})
}

// mindPerson hands control back for a person whose link has ended, or who has gone away.
func (s *session) mindPerson() {
	person := s.control().Person
	if person == "" {
		return
	}
	var watching bool
	var seen time.Time
	s.set(func() {
		if s.watchers[person] > 0 || s.personSeen.IsZero() {
			s.personSeen = time.Now()
		}
		watching, seen = s.watchers[person] > 0, s.personSeen
	})
	reason := "absent"
	if since := s.control().Since; since != nil && since.After(seen) {
		seen = *since
	}
	if !s.svc.keys.Lasts(person) {
		reason = "credential ended"
	} else if watching || time.Since(seen) < absenceLimit {
		s.after("person", time.Second, s.mindPerson)
		return
	}
	s.after("person", 0, func() {
		err := s.handle().do(s.svc.ctx, ops.HandBack, args{"for": person, "reason": reason}, func() error { return s.handBack(s.svc.ctx, person) })
		if s.warn("handing control back", err); err != nil {
			s.after("person", retryDelay, s.mindPerson)
		}
	})
}

// AskForHelp shows a request for a person to whoever is watching. It lasts until one has taken over and handed back.
func (h *Handle) AskForHelp(ctx context.Context, request proto.AskForHelp) error {
	if len(request.Reason) > maxReason {
		return proto.Errorf(proto.TooLarge, "the reason is past the limit of %d bytes", maxReason)
	} else if err := h.svc.checkWait("wait_ms", request.WaitMS); err != nil {
		return err
	}
	err := h.do(ctx, ops.AskForHelp, args{"reason": request.Reason}, func() error {
		return h.session.setControl(ctx, proto.SocketHelp, func(control *proto.Control) error { control.Help = &request.Reason; return nil })
	})
	if err != nil {
		return err
	}
	return h.AwaitAgentsTurn(ctx, request.WaitMS)
}

// WithdrawHelp ends the request.
func (h *Handle) WithdrawHelp(ctx context.Context) error {
	return h.do(ctx, ops.WithdrawHelp, nil, func() error {
		return h.session.setControl(ctx, proto.SocketHelp, func(control *proto.Control) error { control.Help = nil; return nil })
	})
}

// AwaitAgentsTurn waits until no person has control or is wanted, or the time has passed.
func (h *Handle) AwaitAgentsTurn(ctx context.Context, waitMS int) error {
	if err := h.look(ctx, ops.Info); err != nil {
		return err
	}
	return h.awaitControl(ctx, "wait_ms", waitMS, func(control proto.Control) bool { return control == proto.Control{} })
}

// AwaitHandBack waits until no one else has control, or the time has passed.
func (h *Handle) AwaitHandBack(ctx context.Context, waitMS int) error {
	return h.awaitControl(ctx, "human_wait_ms", waitMS, func(control proto.Control) bool { return control.Person == "" || control.Person == h.who.Name })
}

func (h *Handle) awaitControl(ctx context.Context, field string, waitMS int, done func(proto.Control) bool) error {
	if err := h.svc.checkWait(field, waitMS); err != nil || waitMS == 0 {
		return err
	}
	events, stop := h.session.subscribe()
	defer stop()
	for timeout := time.After(milliseconds(waitMS)); !done(h.Control()); {
		select {
		case _, open := <-events:
			if !open {
				return h.session.errDeleted()
			}
		case <-timeout:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// interruptible is something under way that a takeover by another ends.
type interruptible struct {
	actor  string
	cancel context.CancelCauseFunc
}

// untilTakeover must be called before the operation is authorized, so that no takeover falls between the two.
func (h *Handle) untilTakeover(ctx context.Context) (_ context.Context, done func()) {
	s, work := h.session, &interruptible{actor: h.who.Name}
	ctx, work.cancel = context.WithCancelCause(ctx)
	s.set(func() { s.underWay[work] = struct{}{} })
	return ctx, func() {
		s.set(func() { delete(s.underWay, work) })
		work.cancel(nil)
	}
}

func (s *session) interrupt(except string, cause error) {
	s.set(func() {
		for work := range s.underWay {
			if work.actor != except {
				work.cancel(cause)
			}
		}
	})
}
