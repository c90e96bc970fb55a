package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/proto"
)

// freezeWait bounds a freeze's wait for the hypervisor, and then for the life lock. What is left goes on in the background.
const freezeWait = 2 * time.Second

func (s *session) errFrozen() error { return lifecycle.ErrFrozen(s.id) }

func (s *session) isFrozen() (frozen bool) {
	s.set(func() { frozen = s.rec.Frozen })
	return frozen
}

// Freeze stops the guest at once, cuts its connections and whatever is under way, and then pauses it.
// Nothing makes it run until it is thawed. It queues behind nothing.
func (h *Handle) Freeze(ctx context.Context) error {
	s := h.session
	return h.do(ctx, ops.Freeze, nil, func() error {
		ctx := context.WithoutCancel(ctx)
		answered := s.stopAtOnce(ctx)
		// This node has no record of another's session until it has taken it, which needs the lock.
		recorded := !s.visiting.Load() && s.store(syncNow, applyFreeze) == nil
		s.announce(proto.SocketFrozen)

		locked, finished := make(chan struct{}), make(chan error, 1)
		if !s.svc.spawn(func() { finished <- s.finishFreeze(ctx, locked) }) {
			return s.finishFreeze(ctx, locked)
		}
		if recorded && !answered {
			return nil
		}
		select {
		case <-locked:
		case <-time.After(freezeWait):
			if recorded {
				return nil
			}
		}
		return <-finished
	})
}

func applyFreeze(rec *record) error { return rec.apply(event(lifecycle.Freeze, "")) }

// stopAtOnce is the part of a freeze that needs neither the life lock nor the disk. It reports whether the hypervisor answered.
// One that hangs finds the order waiting if it ever runs again.
func (s *session) stopAtOnce(ctx context.Context) (answered bool) {
	s.storing.Lock()
	s.set(func() { _ = applyFreeze(&s.rec) }) // Nothing refuses a freeze.
	s.storing.Unlock()
	s.interrupt("", s.errFrozen())
	s.dismissHeld(s.errFrozen())
	s.gateway.Review()
	inst := s.currentVM()
	if inst == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, freezeWait)
	defer cancel()
	_ = inst.machine.Stop(ctx) // If it has just been replaced, the new one stops itself.
	return ctx.Err() == nil
}

// finishFreeze pauses the session. It closes locked once it no longer waits for others.
func (s *session) finishFreeze(ctx context.Context, locked chan<- struct{}) error {
	err := s.seize(ctx, s.errFrozen())
	close(locked)
	if err != nil {
		return err
	}
	defer s.unlock()
	if !s.isFrozen() {
		return nil // A thaw was ahead in the queue.
	}
	err = s.transition(event(lifecycle.Freeze, ""), nil)
	s.holdStill(ctx)
	return cmp.Or(err, s.share(ctx))
}

// holdStill pauses a frozen session, or failing that leaves its VM stopped. The caller holds life.
func (s *session) holdStill(ctx context.Context) {
	if inst := s.inst; inst != nil {
		s.warn("stopping a frozen session", inst.machine.Stop(ctx))
		if err := s.pause(ctx, event(lifecycle.Sleep, "")); err != nil {
			s.warn("pausing a frozen session", err)
			s.warn("stopping a frozen session", inst.machine.Stop(ctx))
		}
	}
}

// Thaw lets a frozen session run again. One that ran when it was frozen wakes when it is next used.
func (h *Handle) Thaw(ctx context.Context) error {
	s := h.session
	return h.change(ctx, ops.Thaw, nil, func() error {
		if !s.isFrozen() {
			return nil
		}
		if err := s.transition(event(lifecycle.Thaw, ""), nil); err != nil {
			return err
		}
		s.announce(proto.SocketThawed)
		return s.continueVM(ctx)
	})
}
