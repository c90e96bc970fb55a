package desktop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/ops"
	"github.com/carrel-vm/carrel/proto"
)

// retryDelay spaces out attempts at what the server does unasked.
const retryDelay = 10 * time.Second

// mind starts what the server does for a session unasked: noticing that its VM has died, pausing it
// when idle, and ending it on time. It is called with the life lock held, for each new VM.
func (s *session) mind() {
	rec := s.record()
	if rec.ExpiresAt != nil {
		s.after("ttl", time.Until(*rec.ExpiresAt), s.expire)
	}
	s.mindPerson()
	s.mindLease()
	if inst := s.inst; inst != nil {
		s.startRecording()
		s.svc.spawn(func() { s.awaitDeath(inst) })
		if rec.IdleSeconds > 0 {
			s.after("idle", time.Duration(rec.IdleSeconds)*time.Second, func() { s.pauseIfIdle(false) })
		}
	}
}

func (s *session) handle() *Handle { return &Handle{s.svc.itself(), s} }

// endOneShot deletes a session whose one command has ended.
func (s *session) endOneShot(ctx context.Context) {
	err := s.handle().delete(context.WithoutCancel(ctx), args{"reason": "one shot"})
	if s.warn("removing a one-shot session", err); err != nil {
		s.after("ttl", retryDelay, s.expire)
	}
}

func (s *session) expire() {
	if s.isFrozen() {
		s.after("ttl", retryDelay, s.expire)
	} else if err := s.handle().delete(s.svc.ctx, args{"reason": "ttl"}); err != nil && proto.CodeOf(err) != proto.NotFound {
		s.warn("ending at the time limit", err)
		s.after("ttl", retryDelay, s.expire)
	}
}

func (s *session) awaitDeath(inst *instance) {
	select {
	case <-inst.machine.Done():
	case <-s.svc.ctx.Done():
		return
	}
	// Errors only say that the session or the server has ended first.
	_ = s.locked(s.svc.ctx, func() error {
		if s.inst == inst {
			s.died(inst.machine.Console())
		}
		return nil
	})
}

func (s *session) died(console string) {
	reason := "its VM stopped"
	if strings.Contains(console, "Kernel panic") {
		reason = "its kernel panicked"
	}
	s.svc.Log.Warn("a session has failed", "session", s.id, "reason", reason, "console", console[max(0, len(console)-2000):])
	s.warn("journalling a failure", s.handle().do(s.svc.ctx, ops.Fail, args{"reason": reason}, func() error { return nil }))
	s.fail(reason)
}

// pauseIfIdle looks again later if it is not. wasBusy says that a command was running at the last
// look; it may have ended only just now.
func (s *session) pauseIfIdle(wasBusy bool) {
	var inst *instance
	var lastUsed time.Time
	var idle time.Duration
	s.set(func() {
		if inst, lastUsed, idle = s.inst, s.lastUsed, time.Duration(s.rec.IdleSeconds)*time.Second; s.active > 0 || s.rec.Control != nil && s.rec.Control.Person != "" {
			lastUsed = time.Now()
		}
	})
	again := func(d time.Duration, busy bool) { s.after("idle", d, func() { s.pauseIfIdle(busy) }) }
	if inst == nil {
		return
	} else if left := idle - time.Since(lastUsed); left > 0 {
		again(left, wasBusy)
		return
	}
	// A guest that does not answer is not doing anything for anyone.
	processes, _ := inst.agent.Processes(s.svc.ctx)
	if slices.ContainsFunc(processes, func(p proto.Process) bool { return p.Exit == nil }) {
		again(max(time.Second, idle/4), true)
		return
	} else if wasBusy {
		again(idle, false)
		return
	}
	err := s.locked(s.svc.ctx, func() error {
		if !s.claimIfUnused(lastUsed) {
			again(idle, false)
			return nil
		}
		return s.handle().do(s.svc.ctx, ops.Pause, args{"reason": "idle"}, func() error { return s.pause(s.svc.ctx, true) })
	})
	if s.warn("pausing when idle", err); err != nil {
		again(max(idle, retryDelay), false)
	}
}

// shutDown leaves the session as the next server should find it.
func (s *session) shutDown() error {
	ctx := context.Background()
	var err error
	if rec := s.record(); rec.OneShot && !s.visiting.Load() {
		err = s.handle().Delete(ctx)
	} else if rec.State == proto.Running {
		err = s.handle().change(ctx, ops.Pause, args{"reason": "shutdown"}, func() error { return s.pause(ctx, true) })
	} else if s.svc.fleet != nil {
		err = s.changing(ctx, noCheck)
	}
	s.dropSpare()
	s.retiring.Wait()
	s.stopRecording()
	s.swapClip(nil).close()
	s.gateway.Unplug()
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
