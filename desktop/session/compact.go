package session

import (
	"context"
	"errors"
	"time"

	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// maxDrift is how far captures may put a guest's clock behind before it is set again.
const maxDrift = 500 * time.Millisecond

// compactSoon starts the background work that bounds the cost of a session's snapshots and the drift of its clock.
func (l Locked) compactSoon() {
	s, inst, ctx := l.Session, l.inst, l.m.ctx()
	if inst.ClockBehind > maxDrift && s.Record().Clock != proto.ClockKeep {
		inst.ClockBehind = 0
		s.m.Background.Go(func() { s.setClock(ctx, inst) })
	}
	content, needsNewBase := inst.Stacks.Content, inst.WastesCaptures()
	if !needsNewBase && content.Depth() <= snapshot.CompactDepth || !s.beginCompacting() {
		return
	}
	hold := s.m.Stores.Layers.Hold(content.Layers()...)
	started := s.m.Background.Go(func() {
		defer s.withFields(func() { s.compacting = false })
		defer hold.Release()
		if needsNewBase {
			s.Warn("moving to a new base", s.moveToNewBase(ctx, inst, content))
		} else {
			s.Warn("merging layers", s.mergeInBackground(ctx, content))
		}
	})
	if !started {
		hold.Release()
	}
}

// beginCompacting reports false if that is under way already.
func (s *Session) beginCompacting() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.compacting
	s.compacting = true
	return !was
}

// setClock waits for a gap between batches, since a handshake also says which keys are held.
func (s *Session) setClock(ctx context.Context, inst *instance.Instance) {
	if s.input.Acquire(ctx) != nil {
		return
	}
	defer s.input.Release()
	// It fails if the VM has been replaced, and the new one has had its clock set.
	_, _ = inst.Handshake(ctx, guest.Hello{Held: s.memory.Held.Presses()}, proto.ClockHost)
	s.setStockClock(ctx, inst)
}

// mergeInBackground merges the tops of held stacks, and takes the lock only to move the VM onto the result.
func (s *Session) mergeInBackground(ctx context.Context, content snapshot.Content) error {
	hold := s.m.Stores.Layers.Hold()
	defer hold.Release()
	diskMerge, memoryMerge, err := s.m.Stores.Layers.Flatten(ctx, hold, content)
	if err != nil {
		return err
	}
	return s.WithLock(ctx, func(l Locked) error { return l.applyMerges(ctx, hold, diskMerge, memoryMerge) })
}

// mergeNow is for stacks that have grown faster than the background could merge them.
func (l Locked) mergeNow(ctx context.Context) error {
	hold := l.m.Stores.Layers.Hold()
	defer hold.Release()
	diskMerge, memoryMerge, err := l.m.Stores.Layers.Flatten(ctx, hold, l.inst.Stacks.Content)
	if err != nil {
		return err
	}
	return l.applyMerges(ctx, hold, diskMerge, memoryMerge)
}

func (l Locked) applyMerges(ctx context.Context, hold *snapshot.Hold, diskMerge, memoryMerge snapshot.Merge) error {
	if l.inst == nil {
		return nil
	}
	err := l.inst.ApplyMerges(ctx, hold, diskMerge, memoryMerge)
	return errors.Join(err, l.saveStacks())
}

// moveToNewBase bounds how long a snapshot stops the guest, on a host that can tell only which pages a VM has written
// since it started, so that each capture reads them all. Once that waste has cost as much as a new base does, the base
// is made. At a moment when nothing is using the session, it moves to a new VM on that base, which has written nothing.
func (s *Session) moveToNewBase(ctx context.Context, inst *instance.Instance, content snapshot.Content) error {
	base, err := s.m.Stores.Bases.AcquireWhole(ctx, content.Memory, content.Hardware.SavedMB())
	if err != nil {
		return err
	}
	defer base.Release()
	return s.WithLock(ctx, func(l Locked) error {
		if l.inst != inst || !l.holdOperationsIfUnused(time.Now()) {
			return nil // The next snapshot tries again.
		}
		if err := l.reload(ctx); err != nil {
			return errors.Join(err, l.continueVM(ctx))
		}
		return nil
	})
}

// reload moves the session to a new VM, unnoticed. If it fails, it may leave the old one stopped.
func (l Locked) reload(ctx context.Context) error {
	m, hold, err := l.inst.Capture(ctx, instance.CaptureOptions{Stay: true, Persist: l.saveStacks})
	if err != nil {
		return err
	}
	defer hold.Release()
	var lastUsed time.Time
	l.withFields(func() { lastUsed = l.lastUsed })
	rec, hello := l.Record(), guest.Hello{Held: l.memory.Held.Presses()}
	how := swap{event: state.Resume, hello: hello, clock: rec.Clock, parent: rec.Snapshot, seamless: true}
	if err := l.swapIn(ctx, m, how); err != nil {
		return err
	}
	l.noteUse(lastUsed)
	return nil
}
