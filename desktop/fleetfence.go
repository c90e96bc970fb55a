package desktop

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/proto"
)

// halted reports whether the term in which the session's VM was let run has ended. The caller holds life.
func (s *session) halted() bool {
	if s.svc.fleet == nil {
		return false
	}
	s.svc.fleet.lease.Term() // This ends one that is due.
	return s.term == nil || s.term.Err() != nil
}

// fence stops a VM as its term ends. Whatever has the life lock may keep it for long, and a snapshot would continue the VM, so
// it is stopped at once, and again until the lock is free.
func (s *session) fence(term context.Context, inst *instance) {
	m := s.svc.fleet
	select {
	case <-term.Done():
	case <-inst.machine.Done():
		return
	case <-m.ctx.Done():
		return
	}
	waiting, cancel := context.WithCancel(m.ctx)
	var stopper sync.WaitGroup
	stopper.Go(func() {
		for again := true; again; again = waiting.Err() == nil {
			timeLimit, cancel := context.WithTimeout(context.Background(), m.lease.Duration/4)
			if err := inst.machine.Stop(timeLimit); err != nil && s.runsOn(inst) {
				s.warn("stopping the VM, which is killed instead,", err)
				inst.machine.Kill()
			}
			cancel()
			select {
			case <-time.After(m.lease.Duration / 50):
			case <-waiting.Done():
			}
		}
	})
	finish := func() error { cancel(); stopper.Wait(); return nil }
	if s.locked(m.ctx, finish) != nil {
		_ = finish() // The session or the server has ended.
	}
	s.squareNow()
}

func (m *member) squareAll() {
	for _, s := range m.svc.all() {
		s.squareNow()
	}
}

// squareNow is for when the session may no longer be this node's, and squareAgain for after a failure. shareSoon is for a change made here.
func (s *session) squareNow()   { s.squareIn(0, true) }
func (s *session) squareAgain() { s.squareIn(retryDelay, true) }
func (s *session) shareSoon()   { s.squareIn(shareDelay, false) }

// squareIn calls square after a time. Each time has a timer of its own, so that a retry never puts off what is urgent.
func (s *session) squareIn(d time.Duration, doubt bool) {
	if s.svc.fleet == nil {
		return
	}
	s.after("square "+d.String(), d, func() {
		ctx := s.svc.ctx
		err := s.locked(ctx, func() error { return s.square(ctx, doubt) })
		if err != nil && s.alive.Err() == nil && ctx.Err() == nil {
			s.svc.Log.Info("a session is not yet as the fleet has it", "session", s.id, "error", err)
			s.squareAgain()
		}
	})
}

// square brings a session and its object into line, whatever has happened. With doubt, it first asks whether the session is still this node's.
func (s *session) square(ctx context.Context, doubt bool) (err error) {
	m := s.svc.fleet
	if s.visiting.Load() {
		s.letGo()
		return nil
	}
	if s.inst != nil && s.halted() {
		s.warn("stopping a fenced session", s.inst.machine.Stop(ctx))
		if err = s.displace(ctx, "its node lost its lease"); err != nil && s.inst != nil {
			s.warn("pausing a fenced session", errors.Join(err, s.inst.machine.Stop(ctx)))
		}
	}
	if m.lease.Term().Err() != nil {
		return nil // The next term squares all.
	}
	if doubt {
		if err := s.verify(ctx); errors.Is(err, errTaken) {
			s.letGo()
			return nil
		} else if err != nil {
			return err
		}
	}
	switch rec := s.record(); {
	case rec.Frozen || rec.OneShot:
	case s.inst != nil && s.halted():
		// It could not be paused, and has stood still.
		_, done, err := s.claim(ctx, rec.MemoryMB)
		if err != nil {
			return err
		}
		defer done()
		s.runInTerm()
		return s.inst.machine.Continue(ctx)
	case rec.Displaced && m.open.Load():
		s.warn("resuming after a fence or a drain", s.resumeDisplaced(ctx))
	}
	return s.share(ctx)
}

// runInTerm binds the session's VM to the term in which it was claimed. The caller holds life.
func (s *session) runInTerm() {
	if m := s.svc.fleet; m != nil {
		if s.nextTerm != nil {
			s.term, s.nextTerm = s.nextTerm, nil
		}
		inst, term := s.inst, s.term
		m.workers.Go(func() { s.fence(term, inst) })
	}
}

// displace pauses a session that is to run again as soon as it can, here or elsewhere. The caller holds life.
func (s *session) displace(ctx context.Context, why string) error {
	return s.pauseUnasked(ctx, event(lifecycle.Displace, ""), why)
}

// resumeDisplaced tries once. After that the session wakes on use. The caller holds life.
func (s *session) resumeDisplaced(ctx context.Context) error {
	err := s.handle().do(ctx, ops.Resume, args{"reason": "it was running"}, func() error { return s.resume(ctx, 0) })
	if err != nil && proto.CodeOf(err) != proto.Unavailable && !s.visiting.Load() {
		err = errors.Join(err, s.transition(event(lifecycle.Settle, ""), nil))
	}
	return err
}

// letGo forgets a session that is not this node's, and ends the requests about it. The caller holds life.
func (s *session) letGo() {
	s.leave(proto.Errorf(proto.Cancelled, "session %s is no longer on this node", s.id))
	// Its sockets are to say that, and not that it has been deleted.
	s.set(func() { clear(s.subscribers) })
	if rec := s.record(); rec.Record && rec.Pause != "" && rec.Pause == rec.Parcel {
		_ = s.svc.recordings.Remove(s.id) // It has gone with the parcel, if there was one.
	}
	s.warn("removing the record", s.removeRecord())
	s.dismantle("the session is on another node")
}
