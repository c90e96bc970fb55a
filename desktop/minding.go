package desktop

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// retryDelay spaces out attempts at what the server does unasked.
	retryDelay = 10 * time.Second
	// personCheck is how often the server looks whether the person who has control is still there.
	personCheck = time.Second
	dueTimer    = "due"
)

// mind starts what the server does for a session unasked. It is called with the life lock held, for each new VM.
func (s *session) mind() {
	s.schedule()
	if inst := s.inst; inst != nil {
		s.startRecording()
		s.svc.spawn(func() { s.awaitEnd(inst) })
		s.svc.spawn(func() { s.awaitPowerRequest(inst) })
	}
}

func (s *session) handle() *Handle { return &Handle{s.svc.itself(), s} }

// usage is what lifecycle.Due needs beside the record. The caller holds mu.
func (s *session) usage(now time.Time) lifecycle.Usage {
	person := s.rec.status().Control.Person
	if person != "" && (s.watchers[person] > 0 || s.personSeen.IsZero()) {
		s.personSeen = now
	}
	usage := lifecycle.Usage{LastUsed: s.lastUsed, CommandEnded: s.commandEnded, PersonSeen: s.personSeen}
	if s.active > 0 {
		usage.LastUsed = now
	}
	// A command's end is announced by nothing, so it is looked for four times in each stretch of idleness.
	if !s.commandSeen.IsZero() {
		idle := time.Duration(s.rec.IdleSeconds) * time.Second
		if next := s.commandSeen.Add(max(time.Second, idle/4) - idle); next.After(usage.LastUsed) {
			usage.LastUsed = next
		}
	}
	return usage
}

// schedule sets the session's one timer, for the next thing that is due.
func (s *session) schedule() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, status := time.Now(), s.rec.status()
	next, at := lifecycle.Due(status, s.usage(now), now)
	wait := at.Sub(now)
	if status.Control.Person != "" {
		wait = min(wait, personCheck)
	}
	if next.Kind != lifecycle.None && !s.visiting.Load() {
		s.setTimer(dueTimer, wait, s.doWhatIsDue)
	}
}

// dueNow is the event whose time has come, if there is one.
func (s *session) dueNow() lifecycle.Event {
	person := s.control().Person
	lapsed := person != "" && !s.svc.keys.Lasts(person)
	s.mu.Lock()
	defer s.mu.Unlock()
	now, status := time.Now(), s.rec.status()
	usage := s.usage(now)
	usage.PersonLapsed = lapsed && person == status.Control.Person
	if e, at := lifecycle.Due(status, usage, now); !at.After(now) {
		return e
	}
	return lifecycle.Event{}
}

func (s *session) doWhatIsDue() {
	if err := s.carryOut(s.svc.ctx, s.dueNow()); err != nil {
		s.warn("acting on the session's timer", err)
		s.after(dueTimer, retryDelay, s.doWhatIsDue)
		return
	}
	s.schedule()
}

// carryOut does what is due, unless it no longer is once the life lock is free.
func (s *session) carryOut(ctx context.Context, due lifecycle.Event) error {
	why := args{"reason": due.Reason}
	switch {
	case due.Kind == lifecycle.None, due.Kind == lifecycle.Idle && s.hasRunCommand(ctx):
		return nil
	case due.Kind == lifecycle.HandBack:
		why["for"] = due.Person
		return s.handle().do(ctx, ops.HandBack, why, func() error { return s.handBack(ctx, due.Person) })
	}
	return s.locked(ctx, func() error {
		switch {
		case s.dueNow().Kind != due.Kind:
			return nil
		case due.Kind == lifecycle.Expire:
			return s.handle().do(ctx, ops.Delete, why, s.expire)
		case due.Kind == lifecycle.Reboot:
			return s.rebootUnasked(ctx, due.Reason)
		case due.Kind == lifecycle.Idle && !s.claimIfUnused(due.At):
			return nil
		}
		return s.pauseUnasked(ctx, event(due.Kind, ""), due.Reason)
	})
}

// expire deletes the session, unless it is frozen or a person has it. The caller holds life.
func (s *session) expire() error {
	if err := s.check(lifecycle.Expire); err != nil {
		return err
	}
	return s.remove()
}

// hasRunCommand asks the guest of a session that seems idle. A command that ran at the last look may have ended only just now,
// so it counts too. A guest that does not answer is not doing anything for anyone.
func (s *session) hasRunCommand(ctx context.Context) (has bool) {
	var processes []proto.Process
	if inst := s.currentVM(); inst != nil {
		asking, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		processes, _ = inst.agent.Processes(asking)
	}
	runs := slices.ContainsFunc(processes, func(p proto.Process) bool { return p.Exit == nil })
	s.set(func() {
		has = runs || !s.commandSeen.IsZero()
		if runs {
			s.commandSeen = time.Now()
		} else if has {
			s.commandSeen, s.lastUsed = time.Time{}, time.Now()
		}
	})
	return has
}

// endOneShot deletes a session whose one command has ended. One that is frozen stays, and one that a person has waits for them.
func (s *session) endOneShot(ctx context.Context) {
	s.set(func() { s.commandEnded = true })
	s.warn("removing a one-shot session", s.carryOut(context.WithoutCancel(ctx), s.dueNow()))
	s.schedule()
}

// shutDown leaves the session as the next server should find it.
func (s *session) shutDown() error {
	ctx := context.Background()
	// A reboot that is under way has the lock, and ends first.
	err := s.changing(ctx, func() error {
		switch {
		case s.status().OneShot && !s.visiting.Load() && s.check(lifecycle.Expire) == nil:
			return s.handle().do(ctx, ops.Delete, args{"reason": "shutdown"}, s.remove)
		case s.inst != nil:
			return s.pauseUnasked(ctx, event(lifecycle.Sleep, ""), "shutdown")
		}
		return nil
	})
	s.dropSpare()
	s.retiring.Wait()
	s.stopRecording()
	s.swapClip(nil).close()
	s.gateway.Detach()
	if s.inst != nil {
		s.inst.machine.Detach()
		s.inst.agent.Close()
	}
	s.set(func() {
		for _, timer := range s.timers {
			timer.Stop()
		}
	})
	if err != nil {
		return fmt.Errorf("session %s: %w", s.id, err)
	}
	return nil
}
