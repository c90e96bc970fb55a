package session

import (
	"context"

	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// Locked is a session whose opLock the caller holds. Whatever changes a session's state or its layers is a method of
// it. It must not be kept past the function that was given it.
type Locked struct{ *Session }

// longWork is the context of whatever may hold a session's opLock for long. A delete or a freeze ends it, so as not to
// wait.
type longWork struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	// interrupters counts those who have ended it, and do not have the lock yet.
	interrupters int
}

func (w *longWork) reset() { w.ctx, w.cancel = context.WithCancelCause(context.Background()) }

// lock takes the opLock of a session that still exists.
func (s *Session) lock(ctx context.Context) (Locked, error) {
	if err := s.opLock.Acquire(ctx); err != nil {
		return Locked{}, err
	}
	l := Locked{s}
	if s.gone {
		l.unlock()
		return Locked{}, s.ErrGone()
	}
	return l, nil
}

// tryLock is lock for one who will not wait.
func (s *Session) tryLock() (_ Locked, ok bool) {
	if !s.opLock.TryAcquire() {
		return Locked{}, false
	}
	l := Locked{s}
	if s.gone {
		l.unlock()
		return Locked{}, false
	}
	return l, true
}

// seize is lock, after ending the long work of whoever has the lock or is ahead in its queue.
func (s *Session) seize(ctx context.Context, cause error) (Locked, error) {
	s.withFields(func() {
		s.longWork.interrupters++
		s.longWork.cancel(cause)
	})
	defer s.withFields(func() {
		s.longWork.interrupters--
		if s.longWork.interrupters == 0 {
			s.longWork.reset()
		}
	})
	return s.lock(ctx)
}

func (l Locked) unlock() {
	l.withFields(func() { l.swapping = false })
	l.opLock.Release()
}

// holdOperations makes new operations wait for the lock, because the VM is about to go.
func (l Locked) holdOperations() { l.withFields(func() { l.swapping = true }) }

// WithLock runs work under the session's opLock. It fails if the session has gone.
func (s *Session) WithLock(ctx context.Context, work func(Locked) error) error {
	l, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer l.unlock()
	err = work(l)
	if err != nil && s.killed.Load() {
		return s.ErrGone()
	}
	return err
}

// Change is WithLock for a change that a fleet must know of before it is acknowledged.
func (s *Session) Change(ctx context.Context, work func(Locked) error) error {
	return s.WithLock(ctx, func(l Locked) error {
		if err := work(l); err != nil {
			return err
		}
		return s.owner.Publish(ctx, l)
	})
}

// ErrGone is for an operation on a session that has been deleted, or has left.
func (s *Session) ErrGone() error {
	if s.evicted.Load() {
		return ErrMoved
	}
	return proto.Errorf(proto.NotFound, "session %s has been deleted", s.id)
}

// UntilInterrupted returns a context that also ends when a delete or a freeze wants the lock.
func (l Locked) UntilInterrupted(ctx context.Context) (_ context.Context, done func()) {
	l.mu.Lock()
	work := l.longWork.ctx
	l.mu.Unlock()
	return background.During(ctx, work)
}

// WhileExists returns a context that also ends when the session is deleted.
func (s *Session) WhileExists(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.alive, func() { cancel(s.ErrGone()) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
