package session

import (
	"context"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// RetryDelay spaces out attempts at what the server does unasked.
	RetryDelay = 10 * time.Second
	// personCheck is how often the server looks whether the person who has control is still there.
	personCheck = time.Second
	dueTimer    = "due"
)

// After runs work in the background once the time has passed, in place of any earlier work of that name.
func (s *Session) After(name string, d time.Duration, work func()) {
	s.withFields(func() { s.setTimer(name, d, work) })
}

// setTimer is After, for one who holds mu.
func (s *Session) setTimer(name string, d time.Duration, work func()) {
	if timer := s.timers[name]; timer != nil {
		timer.Stop()
	}
	if !s.gone {
		s.timers[name] = time.AfterFunc(d, func() { s.m.Background.Go(work) })
	}
}

func (s *Session) stopTimers() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, timer := range s.timers {
		timer.Stop()
	}
}

// startTimers starts what the server does for a session unasked. It is called again for each new VM.
func (l Locked) startTimers() {
	l.schedule()
	s, inst := l.Session, l.inst
	if inst == nil {
		return
	}
	l.startRecording()
	s.m.Background.Go(func() { s.awaitEnd(inst) })
	s.m.Background.Go(func() { s.awaitPowerRequest(inst) })
}

// usage is what state.Due needs beside the record. The caller holds mu.
func (s *Session) usage(now time.Time) state.Usage {
	person := s.rec.Status().Control.Person
	if person != "" && (s.watchers[person] > 0 || s.personSeen.IsZero()) {
		s.personSeen = now
	}
	usage := state.Usage{LastUsed: s.lastUsed, CommandEnded: s.commandEnded, PersonSeen: s.personSeen}
	if s.active > 0 {
		usage.LastUsed = now
	}
	// A command's end is announced by nothing, so it is looked for four times in each stretch of idleness.
	if !s.commandSeen.IsZero() {
		idle := time.Duration(s.rec.IdleSeconds) * time.Second
		nextLook := s.commandSeen.Add(max(time.Second, idle/4))
		if asIfUsed := nextLook.Add(-idle); asIfUsed.After(usage.LastUsed) {
			usage.LastUsed = asIfUsed
		}
	}
	return usage
}

// schedule sets the session's one timer, for the next thing that is due.
func (s *Session) schedule() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, status := time.Now(), s.rec.Status()
	next, at := state.Due(status, s.usage(now), now)
	wait := at.Sub(now)
	if status.Control.Person != "" {
		wait = min(wait, personCheck)
	}
	if next.Kind != state.None && !s.owner.IsRemote() {
		s.setTimer(dueTimer, wait, s.doWhatIsDue)
	}
}

// dueNow is the event whose time has come. If there is none, its kind is state.None.
func (s *Session) dueNow() state.Event {
	person := s.Control().Person
	lapsed := person != "" && s.supervisor.HasLapsed(person)
	s.mu.Lock()
	defer s.mu.Unlock()
	now, status := time.Now(), s.rec.Status()
	usage := s.usage(now)
	usage.PersonLapsed = lapsed && person == status.Control.Person
	if e, at := state.Due(status, usage, now); !at.After(now) {
		return e
	}
	return state.Event{}
}

func (s *Session) doWhatIsDue() {
	if err := s.carryOut(s.m.ctx(), s.dueNow()); err != nil {
		s.Warn("acting on the session's timer", err)
		s.After(dueTimer, RetryDelay, s.doWhatIsDue)
		return
	}
	s.schedule()
}

// carryOut does what is due, unless it no longer is once the lock is free.
func (s *Session) carryOut(ctx context.Context, due state.Event) error {
	switch {
	case due.Kind == state.None:
		return nil
	case due.Kind == state.Idle && s.hasRunCommand(ctx):
		return nil
	case due.Kind == state.LoseControl:
		args := map[string]any{"reason": due.Reason, "for": due.Person}
		return s.supervisor.Audit(ctx, ops.HandBack, args, func() error { return s.EndTakeover(ctx, due.Person) })
	}
	return s.WithLock(ctx, func(l Locked) error {
		switch {
		case s.dueNow().Kind != due.Kind:
			return nil
		case due.Kind == state.Expire:
			return l.Expire(ctx, due.Reason)
		case due.Kind == state.Reboot:
			return l.rebootUnasked(ctx, due.Reason)
		case due.Kind == state.LeaseEnd && l.Status().Lease.Then == proto.LeaseStop:
			return l.supervisor.Audit(ctx, ops.PowerOff, because(due.Reason), func() error { return l.ShutDown(ctx) })
		case due.Kind == state.Idle && !l.holdOperationsIfUnused(due.At):
			return nil
		}
		return l.PauseUnasked(ctx, state.Now(due.Kind, ""), due.Reason)
	})
}

// hasRunCommand asks the guest of a session that seems idle. A command that ran at the last look may have ended only
// just now, so it counts too. A guest that does not answer is not doing anything for anyone.
func (s *Session) hasRunCommand(ctx context.Context) bool {
	var processes []proto.Process
	if inst := s.VM(); inst != nil {
		asking, cancel := context.WithTimeout(ctx, instance.AnswerTimeout)
		defer cancel()
		processes, _ = inst.Agent.Processes(asking)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case slices.ContainsFunc(processes, func(p proto.Process) bool { return p.Exit == nil }):
		s.commandSeen = time.Now()
	case !s.commandSeen.IsZero():
		s.commandSeen = time.Time{}
		s.lastUsed = time.Now()
	default:
		return false
	}
	return true
}

// EndOneShot deletes a session whose one command has ended. One that is frozen stays, and one that a person has waits
// for them.
func (s *Session) EndOneShot(ctx context.Context) {
	s.withFields(func() { s.commandEnded = true })
	s.Warn("removing a one-shot session", s.carryOut(context.WithoutCancel(ctx), s.dueNow()))
	s.schedule()
}

// ExpireIfDue deletes a remote session whose time has run out. It has no timer here, and its own node is down.
func (s *Session) ExpireIfDue(ctx context.Context) error {
	// Whoever waited for a one-shot did so on that node.
	s.withFields(func() { s.commandEnded = true })
	if due := s.dueNow(); due.Kind == state.Expire {
		return s.carryOut(ctx, due)
	}
	return nil
}

// SetLease lets the session run for so long from now.
func (s *Session) SetLease(ctx context.Context, seconds int, then proto.LeaseEnd) error {
	return s.Change(ctx, func(l Locked) error {
		defer s.schedule()
		lease := state.NewLease(seconds, then, time.Now())
		return l.Save(func(rec *state.Record) { rec.Lease = lease })
	})
}
