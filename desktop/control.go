package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/proto"
)

const maxReason = 2000

func (s *session) control() proto.Control { return s.status().Control }

// passControl puts a takeover or a hand-back on record, and tells of it. It reports whether that changed anything.
func (s *session) passControl(ctx context.Context, kind lifecycle.Kind, person, announcement string) (changed bool, err error) {
	err = s.locked(ctx, func() error {
		before, e := s.status(), lifecycle.Event{Kind: kind, At: time.Now(), Person: person}
		after, err := lifecycle.Apply(before, e)
		if err != nil || after.Control == before.Control {
			return err
		}
		// A person's work is use, so the time towards an idle pause starts at the hand-back.
		s.set(func() { s.lastUsed = e.At })
		if err := s.transition(e, nil); err != nil {
			return err
		}
		changed = true
		s.announce(announcement)
		return nil
	})
	return changed, err
}

// setHelp saves a request for help, or with nil its end, and tells of it.
func (s *session) setHelp(ctx context.Context, reason *string) error {
	return s.locked(ctx, func() error {
		control := s.control()
		if control.Help == reason {
			return nil
		}
		control.Help = reason
		if err := s.save(func(rec *record) { rec.setControl(control) }); err != nil {
			return err
		}
		s.announce(proto.SocketHelp)
		return nil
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
		changed, err := s.passControl(ctx, lifecycle.TakeOver, h.who.Name, proto.SocketTakenOver)
		if err != nil {
			return err
		}
		s.interrupt(h.who.Name, lifecycle.ErrInControl(s.control()))
		s.releaseAll(ctx)
		if changed {
			s.controlChanged(ctx)
		}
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
	changed, err := s.passControl(ctx, lifecycle.HandBack, person, proto.SocketHandedBack)
	if changed {
		s.controlChanged(ctx)
	}
	return err
}

// AskForHelp shows a request for a person to whoever is watching. It lasts until one has taken over and handed back.
func (h *Handle) AskForHelp(ctx context.Context, request proto.AskForHelp) error {
	if len(request.Reason) > maxReason {
		return proto.Errorf(proto.TooLarge, "the reason is past the limit of %d bytes", maxReason)
	} else if err := h.svc.checkWait("wait_ms", request.WaitMS); err != nil {
		return err
	}
	err := h.do(ctx, ops.AskForHelp, args{"reason": request.Reason}, func() error {
		return h.session.setHelp(ctx, &request.Reason)
	})
	if err != nil {
		return err
	}
	return h.AwaitAgentsTurn(ctx, request.WaitMS)
}

// WithdrawHelp ends the request.
func (h *Handle) WithdrawHelp(ctx context.Context) error {
	return h.do(ctx, ops.WithdrawHelp, nil, func() error {
		return h.session.setHelp(ctx, nil)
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
