package desktop

import (
	"context"
	"errors"
	"time"

	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto/guest"
)

// swap says how a session is to take on a new VM. All but its event is optional.
type swap struct {
	event lifecycle.Kind
	hello guest.Hello
	clock string
	wait  time.Duration
	// parent is the snapshot that the session will descend from.
	parent string
	// seamless means that the new VM takes up from the instant at which the old one stopped, and keeps its connections.
	seamless bool
}

// swapIn loads a held manifest and makes it the session's VM. If that fails, the session is as it was.
func (s *session) swapIn(ctx context.Context, m *snapshot.Manifest, how swap) error {
	return s.replaceVM(ctx, m.Hardware.MemoryMB, how, func(ctx context.Context) (*instance, guest.Size, error) {
		inst, err := s.takeSpare(ctx, m)
		if inst == nil && err == nil {
			var base *snapshot.Base
			if base, err = s.svc.prepareLoad(ctx, m, 1); err == nil {
				defer base.Release()
				inst, err = s.load(ctx, m, base)
			}
		}
		if err != nil {
			return nil, guest.Size{}, err
		}
		screen, err := inst.greet(ctx, how.hello, how.clock)
		return inst, screen, err
	})
}

// replaceVM finds room, calls start, and puts what it returns on record. start may return a VM with its error.
func (s *session) replaceVM(ctx context.Context, memoryMB int, how swap, start func(context.Context) (*instance, guest.Size, error)) error {
	if err := s.checkMayRun(); err != nil {
		return err
	} else if err := s.svc.meters.Take(s.seat(memoryMB), s.id); err != nil {
		return err
	}
	defer s.keepSeat()
	ctx, done := s.untilInterrupted(ctx)
	defer done()
	var slot *capacity.Slot
	if s.slot == nil || s.slot.MemoryMB != memoryMB {
		s.svc.makeRoomToWake(ctx)
		slots, err := s.svc.gate.Admit(ctx, 1, memoryMB, how.wait)
		if err != nil {
			return err
		}
		slot = slots[0]
	}
	starting, started, err := s.claim(ctx, memoryMB)
	if err != nil {
		slot.Release()
		return err
	}
	defer started()
	s.set(func() { s.swapping = true })
	pause := s.record().Pause
	inst, screen, err := start(starting)
	if err == nil {
		err = s.transition(event(how.event, ""), func(rec *record) {
			rec.runOn(inst, screen)
			rec.Snapshot, rec.Clock = how.parent, how.clock
		})
	}
	if err != nil {
		if inst != nil {
			inst.end("the VM did not start")
		}
		slot.Release()
		return err
	}
	if slot != nil {
		slot.Started()
		s.slot.Release()
		s.slot = slot
	}
	if !how.seamless {
		s.gateway.Detach()
	}
	s.plug(inst)
	s.warn("preparing the guest for the network", s.equip(starting, inst))
	old := s.inst
	s.set(func() { s.inst, s.lastUsed = inst, time.Now() })
	if s.isFrozen() {
		s.warn("stopping a frozen session", inst.machine.Stop(context.WithoutCancel(ctx))) // The freeze did not find this VM.
	}
	s.runInTerm()
	if old != nil {
		s.retire(old)
	}
	s.warn("removing the paused state", s.svc.catalogue.Remove(pause))
	s.mind()
	return nil
}

// retire ends a VM that has been replaced. The caller need not wait for its memory to be freed.
func (s *session) retire(old *instance) {
	const reason = "the session was restored"
	old.agent.End(errors.New(reason))
	s.retiring.Go(func() { old.end(reason) })
}

// continueVM runs the session's stopped VM again, unless a freeze or a fence keeps it stopped. The caller holds life.
func (s *session) continueVM(ctx context.Context) error {
	if s.inst == nil || s.isFrozen() || s.halted() {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	if err := s.inst.machine.Continue(ctx); err != nil || !s.isFrozen() {
		return err
	}
	return s.inst.machine.Stop(ctx) // A freeze came between the look and the start.
}

// endVM ends the session's processes, and keeps its room. The caller holds life.
func (s *session) endVM(reason string) {
	s.stopRecording()
	inst := s.inst
	s.set(func() { s.inst = nil })
	if inst != nil {
		inst.end(reason)
	}
	s.gateway.Detach()
	s.dropSpare()
	s.retiring.Wait()
}

// dropVM is endVM, and gives back the room.
func (s *session) dropVM(reason string) {
	s.endVM(reason)
	s.slot.Release()
	s.slot = nil
	s.keepSeat()
}
