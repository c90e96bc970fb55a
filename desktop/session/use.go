package session

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
)

// Use returns the session's VM for an operation, which counts as activity until done is called. It wakes a session
// that sleeps.
func (s *Session) Use(ctx context.Context) (inst *instance.Instance, done func(), err error) {
	inst, err = s.beginUse(ctx, func(l Locked) error { return l.wake(ctx) })
	if err != nil {
		return nil, nil, err
	}
	if err := s.syncClipboard(ctx, inst); err != nil {
		s.endUse()
		return nil, nil, err
	}
	return inst, s.endUse, nil
}

// beginUse waits out a change of VM, and counts an operation as under way. If there is then no VM, it calls
// withoutVM, which must give the session one or fail.
func (s *Session) beginUse(ctx context.Context, withoutVM func(Locked) error) (inst *instance.Instance, err error) {
	s.withFields(func() {
		if s.inst != nil && !s.swapping && !s.inst.HasEnded() {
			inst = s.inst
			s.active++
		}
	})
	if inst != nil {
		return inst, nil
	}
	err = s.WithLock(ctx, func(l Locked) error {
		l.noticeEnd()
		if l.inst == nil {
			if err := withoutVM(l); err != nil {
				return err
			}
		}
		if l.inst == nil {
			return l.errNotRunning()
		}
		inst = l.inst
		l.withFields(func() { l.active++ })
		return nil
	})
	return inst, err
}

func (s *Session) endUse() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active--
	s.lastUsed = time.Now()
}

// noteUse puts off an idle pause.
func (s *Session) noteUse(at time.Time) { s.withFields(func() { s.lastUsed = at }) }

// IsUsable reports whether the session runs, or would wake for an operation.
func (s *Session) IsUsable() bool {
	status := s.Status()
	return s.Exists() && (status.State == proto.Running || status.WakesOnUse())
}

// errNotRunning explains why the session has no VM.
func (s *Session) errNotRunning() error { return s.Status().ErrNotRunning() }

// holdOperationsIfUnused is holdOperations, unless one is under way or has ended after since.
func (l Locked) holdOperationsIfUnused(since time.Time) (held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.swapping = l.inst != nil && l.active == 0 && !l.lastUsed.After(since)
	return l.swapping
}
