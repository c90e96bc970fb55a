package desktop

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// Spares are not counted against capacity, so they are few, small and short-lived, and go when memory is short.
	maxSpares     = 8
	maxSpareBytes = 96 << 20
	spareLife     = 2 * time.Minute
	// A run of snapshots wants no spare until it has ended. A restore tends to be repeated.
	afterSnapshot = 150 * time.Millisecond
	afterRestore  = 20 * time.Millisecond
)

// spare is a VM loaded ahead of time from the snapshot that a session is likeliest to go back to: the
// one that it last took or restored. It has run for as long as it takes to answer, and is stopped.
// That hides all that a load costs, which under emulation is mostly the translation of guest code.
type spare struct {
	snapshot string
	cancel   context.CancelFunc
	// wanted is closed by a restore. A spare that has not started gives way to it, and one that has hurries.
	wanted chan struct{}
	// ready hands the VM over, and is closed if there will be none.
	ready chan *instance
}

// spares are those of a server's that have a VM.
type spares struct {
	mu  sync.Mutex
	all []*spare
}

// add reports whether there was a place for one more.
func (ss *spares) add(s *spare) bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if len(ss.all) == maxSpares {
		return false
	}
	ss.all = append(ss.all, s)
	return true
}

func (ss *spares) remove(s *spare) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.all = slices.DeleteFunc(ss.all, func(other *spare) bool { return other == s })
}

// dropAll ends them without waiting, and reports whether there was one.
func (ss *spares) dropAll() bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, s := range ss.all {
		s.cancel()
	}
	had := len(ss.all) > 0
	ss.all = nil
	return had
}

// prepareSpare replaces the session's spare, in the background. The caller holds life and the manifest's layers.
func (s *session) prepareSpare(m *snapshot.Manifest, delay time.Duration) {
	if s.dropSpare(); s.inst == nil || m.Whole {
		return
	}
	ctx, cancel := context.WithTimeout(s.svc.ctx, spareLife)
	next, hold := &spare{m.ID, cancel, make(chan struct{}), make(chan *instance)}, s.svc.layers.Hold(m.Layers()...)
	s.spare = next
	s.retiring.Go(func() {
		defer close(next.ready)
		defer hold.Release()
		select {
		case <-time.After(delay):
		case <-next.wanted:
			return // The restore has come first, and loads for itself.
		case <-ctx.Done():
			return
		}
		if !s.svc.gate.HasToSpare(maxSpareBytes>>20) || !s.svc.spares.add(next) {
			return
		}
		defer s.svc.spares.remove(next)
		if inst := s.loadSpare(ctx, m, next.wanted); inst != nil {
			select {
			case next.ready <- inst:
			case <-ctx.Done():
				inst.end("")
			}
		}
	})
}

// loadSpare returns nil for any failure. A real restore will meet it again, and report it.
func (s *session) loadSpare(ctx context.Context, m *snapshot.Manifest, wanted <-chan struct{}) *instance {
	base, err := s.svc.prepareLoad(ctx, m, 0)
	if err != nil {
		return nil
	}
	defer base.Release()
	if s.svc.bases.MemorySize(base.Rest(m.Memory)) > maxSpareBytes {
		return nil
	}
	inst, err := s.load(ctx, m, base)
	if err != nil {
		return nil
	}
	// This walks the paths of a restore and of its first action, and changes nothing that a program could see.
	screen, err := inst.greet(ctx, guest.Hello{}, proto.ClockKeep)
	select {
	case <-wanted:
	default:
		if err == nil && screen != (guest.Size{}) {
			_, err = inst.agent.Pointer(ctx)
		}
	}
	if err == nil && inst.durable {
		err = s.svc.layers.Sync(inst.stacks.diskLayers())
	}
	if err != nil || inst.machine.Stop(ctx) != nil {
		inst.end("")
		return nil
	}
	return inst
}

// takeSpare returns the spare, running, if it is of this snapshot. The caller holds life.
func (s *session) takeSpare(ctx context.Context, m *snapshot.Manifest) (*instance, error) {
	defer s.dropSpare()
	if s.spare == nil || s.spare.snapshot != m.ID {
		return nil, nil
	}
	// The spare has its memory, but goes on reading the disk's layers.
	if err := s.svc.layers.Verify(m.Layers()); err != nil {
		return nil, err
	}
	close(s.spare.wanted)
	select {
	case inst := <-s.spare.ready:
		if inst == nil || inst.machine.Continue(ctx) == nil {
			return inst, nil
		}
		inst.end("")
		return nil, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// dropSpare ends the spare without waiting for it. The caller holds life.
func (s *session) dropSpare() {
	if s.spare != nil {
		s.spare.cancel()
		s.spare = nil
	}
}
