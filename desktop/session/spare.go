package session

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// Spares are not counted against capacity, so they are few, small and short-lived, and go when memory is short.
	maxSpares     = 8
	maxSpareBytes = 96 << 20
	spareLife     = 2 * time.Minute
	// A run of snapshots, or of hops between them, wants no spare until it has ended. A second restore of one snapshot
	// tends to be followed by a third.
	afterRun    = 150 * time.Millisecond
	afterRepeat = 20 * time.Millisecond
)

// spare is a VM loaded ahead of time from the snapshot that a session is likeliest to go back to: the
// one that it last took or restored. It has run for as long as it takes to answer, and is stopped.
// That hides all that a load costs, which under emulation is mostly the translation of guest code.
type spare struct {
	snapshot string
	// near is optional: the base of the session's VM.
	near   *snapshot.Base
	cancel context.CancelFunc
	// wanted is closed by a restore. A spare that has not started gives way to it, and one that has hurries.
	wanted chan struct{}
	// ready hands the VM over, and is closed if there will be none.
	ready chan *instance.Instance
}

func (sp *spare) isWanted() bool {
	select {
	case <-sp.wanted:
		return true
	default:
		return false
	}
}

// spares are those of a server's that have a VM.
type spares struct {
	mu  sync.Mutex
	all []*spare
}

// add reports whether there was a place for one more.
func (ss *spares) add(sp *spare) bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if len(ss.all) == maxSpares {
		return false
	}
	ss.all = append(ss.all, sp)
	return true
}

func (ss *spares) remove(sp *spare) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.all = slices.DeleteFunc(ss.all, func(other *spare) bool { return other == sp })
}

// dropAll ends them without waiting, and reports whether there was one.
func (ss *spares) dropAll() bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, sp := range ss.all {
		sp.cancel()
	}
	had := len(ss.all) > 0
	ss.all = nil
	return had
}

// prepareSpare replaces the session's spare, in the background, with one of a held manifest.
func (l Locked) prepareSpare(m *snapshot.Manifest, delay time.Duration) {
	l.dropSpare()
	if l.inst == nil || m.Whole {
		return
	}
	ctx, cancel := context.WithTimeout(l.m.ctx(), spareLife)
	next := &spare{snapshot: m.ID, cancel: cancel, wanted: make(chan struct{}), ready: make(chan *instance.Instance)}
	s, hold := l.Session, l.m.Stores.Layers.Hold(m.Layers()...)
	l.spare, next.near = next, l.baseNear(m)
	l.retiring.Go(func() {
		defer close(next.ready)
		defer hold.Release()
		defer next.near.Release()
		s.offerSpare(ctx, next, m, delay)
	})
}

// offerSpare loads a spare after a delay, and keeps it until it is taken or ctx ends.
func (s *Session) offerSpare(ctx context.Context, sp *spare, m *snapshot.Manifest, delay time.Duration) {
	select {
	case <-time.After(delay):
	case <-sp.wanted:
		return // The restore has come first, and loads for itself.
	case <-ctx.Done():
		return
	}
	if !s.m.Host.Gate.HasToSpare(maxSpareBytes>>20) || !s.m.spares.add(sp) {
		return
	}
	defer s.m.spares.remove(sp)
	inst := s.loadSpare(ctx, sp, m)
	if inst == nil {
		return
	}
	select {
	case sp.ready <- inst:
	case <-ctx.Done():
		inst.End("")
	}
}

// loadSpare returns a stopped VM, or nil for any failure. A real restore will meet that again, and report it.
func (s *Session) loadSpare(ctx context.Context, sp *spare, m *snapshot.Manifest) *instance.Instance {
	base, err := s.m.Host.PrepareLoadNear(ctx, sp.near, m, 0)
	if err != nil {
		return nil
	}
	defer base.Release()
	if base.PatchSize(m.Memory) > maxSpareBytes {
		return nil
	}
	inst, err := s.m.Host.LoadOn(ctx, m, base, s.durability())
	if err != nil {
		return nil
	}
	if s.warmSpare(ctx, sp, inst) != nil {
		inst.End("")
		return nil
	}
	return inst
}

// warmSpare walks the paths of a restore and of its first action, and then stops the VM. It changes nothing that a
// program could see.
func (s *Session) warmSpare(ctx context.Context, sp *spare, inst *instance.Instance) error {
	screen, err := inst.Handshake(ctx, guest.Hello{}, proto.ClockKeep)
	if err != nil {
		return err
	}
	if screen != (guest.Size{}) && !sp.isWanted() {
		if _, err := inst.Agent.Pointer(ctx); err != nil {
			return err
		}
	}
	if inst.Durable {
		if err := s.m.Stores.Layers.Sync(inst.Stacks.BootLayers()); err != nil {
			return err
		}
	}
	return inst.Machine.Stop(ctx)
}

// takeSpare returns the spare, running, if it is of this snapshot. Otherwise it returns nil.
func (l Locked) takeSpare(ctx context.Context, m *snapshot.Manifest) (*instance.Instance, error) {
	defer l.dropSpare()
	if l.spare == nil || l.spare.snapshot != m.ID {
		return nil, nil
	}
	// The spare has its memory, but goes on reading the disk's layers.
	if err := l.m.Stores.Layers.Verify(m.Layers()); err != nil {
		return nil, err
	}
	close(l.spare.wanted)
	select {
	case inst := <-l.spare.ready:
		if inst != nil && inst.Machine.Continue(ctx) != nil {
			inst.End("")
			return nil, nil
		}
		telemetry.GuestRuns(ctx)
		return inst, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// dropSpare ends the spare without waiting for it.
func (l Locked) dropSpare() {
	if l.spare != nil {
		l.spare.cancel()
		l.spare = nil
	}
}
