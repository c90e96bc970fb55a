package desktop

import (
	"context"
	"errors"
	"time"

	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// largeRecopy is how many unchanged bytes a capture may read before that counts against the VM.
	largeRecopy = 96 << 20
	// maxDrift is how far captures may put a guest's clock behind before it is set again.
	maxDrift = 500 * time.Millisecond
)

// tidySoon starts the background work that bounds the cost of a session's snapshots and the drift of its clock.
// The caller holds life.
func (s *session) tidySoon() {
	inst := s.inst
	if inst.behind > maxDrift && s.record().Clock != proto.ClockKeep {
		inst.behind = 0
		s.svc.spawn(func() { s.setClock(s.svc.ctx, inst) })
	}
	content, move := inst.stacks.Content, inst.recopied > snapshot.TotalSize(inst.stacks.Memory)
	start := false
	s.set(func() {
		start = !s.tidying && (move || content.Depth() > snapshot.CompactDepth)
		s.tidying = s.tidying || start
	})
	if !start {
		return
	}
	ctx, hold := s.svc.ctx, s.svc.layers.Hold(content.Layers()...)
	started := s.svc.spawn(func() {
		defer s.set(func() { s.tidying = false })
		defer hold.Release()
		if move {
			s.warn("moving to a new base", s.moveToNewBase(ctx, inst, content))
			return
		}
		s.warn("flattening", s.flatten(ctx, content, func(apply func() error) error { return s.locked(ctx, apply) }))
	})
	if !started {
		hold.Release()
	}
}

// setClock waits for a gap between batches, since a greeting also says which keys are held.
func (s *session) setClock(ctx context.Context, inst *instance) {
	if acquire(ctx, s.input) == nil {
		defer func() { <-s.input }()
		// It fails if the VM has been replaced, and the new one has had its clock set.
		_, _ = inst.greet(ctx, guest.Hello{Held: s.presses()}, proto.ClockHost)
	}
}

// flatten merges the tops of held stacks, and then moves the VM onto the result if it still has the
// layers that were merged. withLife runs that last step under the life lock.
func (s *session) flatten(ctx context.Context, content snapshot.Content, withLife func(func() error) error) error {
	layers := s.svc.layers
	hold := layers.Hold()
	defer hold.Release()
	diskMerge, memoryMerge, err := layers.Flatten(ctx, hold, content)
	if err != nil {
		return err
	}
	return withLife(func() (err error) {
		inst := s.inst
		if inst == nil {
			return nil
		}
		flat := inst.stacks
		flat.Memory, _ = memoryMerge.Apply(flat.Memory)
		if disk, applies := diskMerge.Apply(flat.Disk); applies {
			flat.Disk, err = disk, inst.machine.Rebase(ctx, layers.Paths(diskMerge.Run), layers.Path(diskMerge.Into.ID))
		}
		hold.Add(inst.stacks.layers()...)
		inst.setStacks(flat)
		inst.readLayers()
		return errors.Join(err, s.saveStacks())
	})
}

// moveToNewBase bounds how long a snapshot freezes the guest, on a host that can tell only which pages
// a VM has written since it started, so that each capture reads them all. Once that waste has cost as much as
// a new base does, the base is made, and at a moment when nothing is using the session it moves to
// a new VM on that base, which has written nothing.
func (s *session) moveToNewBase(ctx context.Context, inst *instance, content snapshot.Content) error {
	base, err := s.svc.bases.AcquireWhole(ctx, content.Memory, content.Hardware.MemoryMB)
	if err != nil {
		return err
	}
	defer base.Release()
	return s.locked(ctx, func() error {
		if s.inst != inst || !s.claimIfUnused(time.Now()) {
			return nil // The next snapshot tries again.
		}
		m, hold, err := inst.capture(ctx, captureOptions{stay: true, persist: s.saveStacks})
		if err != nil {
			return errors.Join(err, s.continueVM(ctx))
		}
		defer hold.Release()
		var lastUsed time.Time
		s.set(func() { lastUsed = s.lastUsed })
		if err := s.swapIn(ctx, m, swap{event: lifecycle.Resume, hello: guest.Hello{Held: s.presses()}, clock: s.record().Clock, parent: s.record().Snapshot, seamless: true}); err != nil {
			return errors.Join(err, s.continueVM(ctx))
		}
		s.set(func() { s.lastUsed = lastUsed })
		return nil
	})
}
