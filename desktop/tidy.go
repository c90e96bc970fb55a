package desktop

import (
	"context"
	"errors"
	"time"

	"github.com/carrel-vm/carrel/desktop/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// largeRecopy is how many unchanged bytes a capture may read before that counts against the VM.
const largeRecopy = 96 << 20

// tidySoon starts the background work that keeps a session's snapshots as cheap as its first were.
// The caller holds life.
func (s *session) tidySoon() {
	inst := s.inst
	content, move := inst.stacks.Content, inst.recopied > snapshot.TotalSize(inst.stacks.Memory)
	start := false
	s.set(func() {
		start = !s.tidying && (move || content.Height() > snapshot.Tall)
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

// moveToNewBase bounds how long a snapshot freezes the guest. The host can tell only which pages a VM
// has written since it started, so each capture reads them all. Once that waste has cost as much as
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
			return err
		}
		defer hold.Release()
		lastUsed := s.lastUsed
		if err := s.swapIn(ctx, m, swap{hello: guest.Hello{Held: s.presses()}, clock: proto.ClockKeep, parent: s.record().Snapshot}); err != nil {
			return errors.Join(err, inst.machine.Continue(context.WithoutCancel(ctx)))
		}
		s.set(func() { s.lastUsed = lastUsed })
		return nil
	})
}
