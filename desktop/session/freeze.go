package session

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/proto"
)

// freezeWait bounds a freeze's wait for the hypervisor, and then for the lock. What is left goes on in the background.
const freezeWait = 2 * time.Second

// Freeze stops the guest at once, cuts its connections and whatever is under way, and then pauses it.
// Nothing makes it run until it is thawed. It queues behind nothing.
func (s *Session) Freeze(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	answered := s.stopAtOnce(ctx)
	// This node has no record of another's session until it has acquired it, which needs the lock.
	recorded := !s.owner.IsRemote() && s.store(syncNow, applyFreeze) == nil
	s.Announce(proto.SocketFrozen)
	locked, finished := make(chan struct{}), make(chan error, 1)
	if !s.m.Background.Go(func() { finished <- s.finishFreeze(ctx, locked) }) {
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
}

func applyFreeze(rec *state.Record) error { return rec.Apply(state.Now(state.Freeze, "")) }

// stopAtOnce is the part of a freeze that needs neither the lock nor the disk. It reports whether the hypervisor
// answered. One that hangs finds the order waiting if it ever runs again.
func (s *Session) stopAtOnce(ctx context.Context) (answered bool) {
	s.storing.Lock()
	s.withFields(func() { _ = applyFreeze(&s.rec) }) // Nothing refuses a freeze.
	s.storing.Unlock()
	s.interrupt("", state.ErrFrozen(s.id))
	s.supervisor.DismissPending(state.ErrFrozen(s.id))
	s.gateway.Review()
	inst := s.VM()
	if inst == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, freezeWait)
	defer cancel()
	_ = inst.Machine.Stop(ctx) // If it has just been replaced, the new one stops itself.
	return ctx.Err() == nil
}

// finishFreeze pauses the session. It closes locked once it no longer waits for others.
func (s *Session) finishFreeze(ctx context.Context, locked chan<- struct{}) error {
	l, err := s.seize(ctx, state.ErrFrozen(s.id))
	close(locked)
	if err != nil {
		return err
	}
	defer l.unlock()
	if !l.IsFrozen() {
		return nil // A thaw was ahead in the queue.
	}
	recordErr := l.Transition(state.Now(state.Freeze, ""), nil)
	l.holdStill(ctx)
	publishErr := l.owner.Publish(ctx, l)
	return cmp.Or(recordErr, publishErr)
}

// holdStill pauses a frozen session, or failing that leaves its VM stopped.
func (l Locked) holdStill(ctx context.Context) {
	inst := l.inst
	if inst == nil {
		return
	}
	l.Warn("stopping a frozen session", inst.Machine.Stop(ctx))
	if err := l.pause(ctx, state.Now(state.Sleep, "")); err != nil {
		l.Warn("pausing a frozen session", err)
		l.Warn("stopping a frozen session", inst.Machine.Stop(ctx))
	}
}

// Thaw lets a frozen session run again. One that ran when it was frozen wakes when it is next used.
func (s *Session) Thaw(ctx context.Context) error {
	return s.Change(ctx, func(l Locked) error {
		if !l.IsFrozen() {
			return nil
		}
		if err := l.Transition(state.Now(state.Thaw, ""), nil); err != nil {
			return err
		}
		l.Announce(proto.SocketThawed)
		return l.continueVM(ctx)
	})
}
