package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/proto"
)

// longWork is the context of whatever may hold a session's life lock for long. A delete or a freeze ends it, so as
// not to wait.
type longWork struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	// interrupters counts those who have ended it, and do not have the lock yet.
	interrupters int
}

func acquire(ctx context.Context, lock chan struct{}) error {
	select {
	case lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// lock takes the life lock of a session that still exists.
func (s *session) lock(ctx context.Context) error {
	if err := acquire(ctx, s.life); err != nil {
		return err
	}
	if s.gone {
		s.unlock()
		return s.errDeleted()
	}
	return nil
}

// tryLock is lock for one who will not wait.
func (s *session) tryLock() bool {
	select {
	case s.life <- struct{}{}:
	default:
		return false
	}
	if s.gone {
		s.unlock()
		return false
	}
	return true
}

func (s *session) unlock() {
	s.set(func() { s.swapping = false })
	<-s.life
}

// locked runs work under the life lock.
func (s *session) locked(ctx context.Context, work func() error) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	err := work()
	if err != nil && s.killed.Load() {
		return s.errDeleted()
	}
	return err
}

func (s *session) errDeleted() error {
	if s.here.Err() != nil {
		return errTaken
	}
	return proto.Errorf(proto.NotFound, "session %s has been deleted", s.id)
}

// untilInterrupted returns a context that also ends when a delete or a freeze wants the life lock.
func (s *session) untilInterrupted(ctx context.Context) (_ context.Context, done func()) {
	var work context.Context
	s.set(func() { work = s.longWork.ctx })
	return during(ctx, work)
}

// seize is lock, after ending the long work of whoever has the lock or is ahead in its queue.
func (s *session) seize(ctx context.Context, cause error) error {
	s.set(func() {
		s.longWork.interrupters++
		s.longWork.cancel(cause)
	})
	defer s.set(func() {
		if s.longWork.interrupters--; s.longWork.interrupters == 0 {
			s.longWork.ctx, s.longWork.cancel = context.WithCancelCause(context.Background())
		}
	})
	return s.lock(ctx)
}
