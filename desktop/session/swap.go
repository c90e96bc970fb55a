package session

import (
	"context"
	"errors"
	"time"

	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto/guest"
)

// swap says how a session is to take on a new VM. All but its event is optional.
type swap struct {
	event state.Kind
	hello guest.Hello
	clock string
	wait  time.Duration
	// parent is the snapshot that the session will descend from.
	parent string
	// seamless means that the new VM takes up from the instant at which the old one stopped, and keeps its connections.
	seamless bool
}

// startVM starts a VM, and gives the size of its screen. It may return a VM with its error, for the caller to end.
type startVM func(context.Context) (*instance.Instance, guest.Size, error)

// swapIn loads a held manifest and makes it the session's VM. If that fails, the session is as it was.
func (l Locked) swapIn(ctx context.Context, m *snapshot.Manifest, how swap) error {
	return l.replaceVM(ctx, m.Hardware.MemoryMB, how, func(ctx context.Context) (*instance.Instance, guest.Size, error) {
		inst, err := l.takeSpare(ctx, m)
		if inst == nil && err == nil {
			inst, err = l.load(ctx, m)
		}
		if err != nil {
			return nil, guest.Size{}, err
		}
		screen, err := inst.Handshake(ctx, how.hello, how.clock)
		return inst, screen, err
	})
}

func (l Locked) load(ctx context.Context, m *snapshot.Manifest) (*instance.Instance, error) {
	near := l.baseNear(m)
	defer near.Release()
	base, err := l.m.Host.PrepareLoadNear(ctx, near, m, 1)
	if err != nil {
		return nil, err
	}
	defer base.Release()
	return l.m.Host.LoadAtOnce(ctx, m, base, l.durability())
}

// baseNear shares the base of the session's VM if a manifest is the session's own, and otherwise gives nil.
func (l Locked) baseNear(m *snapshot.Manifest) *snapshot.Base {
	if l.inst == nil || m.Session != l.id {
		return nil
	}
	return l.inst.ShareBase()
}

// checkMayRun says why the session may not have a new VM, or is nil.
func (s *Session) checkMayRun() error {
	if s.IsFrozen() {
		return state.ErrFrozen(s.id)
	}
	return s.supervisor.CheckBudget()
}

// replaceVM finds room, calls start, and makes what it returns the session's VM.
func (l Locked) replaceVM(ctx context.Context, memoryMB int, how swap, start startVM) (err error) {
	if err := l.checkMayRun(); err != nil {
		return err
	}
	if err := l.supervisor.Reserve(memoryMB); err != nil {
		return err
	}
	defer l.countRoom()
	ctx, done := l.UntilInterrupted(ctx)
	defer done()
	slot, err := l.findRoom(ctx, memoryMB, how.wait)
	if err != nil {
		return err
	}
	ctx, started, err := l.owner.ClaimRun(ctx, l, memoryMB)
	if err != nil {
		slot.Release()
		return err
	}
	defer started()
	l.holdOperations()
	pause := l.Record().Pause
	inst, err := l.startAndRecord(ctx, how, start)
	if err != nil {
		slot.Release()
		return err
	}
	if slot != nil {
		slot.Started()
		l.slot.Release()
		l.slot = slot
	}
	l.switchTo(ctx, inst, how)
	l.Warn("removing the paused state", l.m.Stores.Catalogue.Remove(pause))
	l.startTimers()
	return nil
}

// findRoom returns nil if the room that the session has will do.
func (l Locked) findRoom(ctx context.Context, memoryMB int, wait time.Duration) (*capacity.Slot, error) {
	if l.slot != nil && l.slot.MemoryMB == memoryMB {
		return nil, nil
	}
	l.m.makeRoomToWake(ctx)
	slots, err := l.m.Host.Gate.Admit(ctx, 1, memoryMB, wait)
	if err != nil {
		return nil, err
	}
	return slots[0], nil
}

// startAndRecord returns a new VM that the record names. If it fails, it leaves none.
func (l Locked) startAndRecord(ctx context.Context, how swap, start startVM) (*instance.Instance, error) {
	inst, screen, err := start(ctx)
	if err == nil {
		err = l.Transition(state.Now(how.event, ""), func(rec *state.Record) {
			rec.RunOn(inst.Name, inst.Stacks, screen)
			rec.Snapshot, rec.Clock = how.parent, how.clock
		})
	}
	if err != nil && inst != nil {
		inst.End("the VM did not start")
	}
	return inst, err
}

// switchTo gives a VM that is on record the network and the session's operations, and retires the old one.
func (l Locked) switchTo(ctx context.Context, inst *instance.Instance, how swap) {
	if !how.seamless {
		l.gateway.Detach()
	}
	l.attachNetwork(inst)
	l.Warn("preparing the guest for the network", l.installCA(ctx, inst))
	if how.event != state.Booted {
		l.setStockClock(ctx, inst)
	}
	old := l.inst
	l.withFields(func() { l.inst, l.lastUsed = inst, time.Now() })
	if l.IsFrozen() {
		// The freeze did not find this VM.
		l.Warn("stopping a frozen session", inst.Machine.Stop(context.WithoutCancel(ctx)))
	}
	l.owner.Running(l)
	if old != nil {
		l.retire(old)
	}
}

// retire ends a VM that has been replaced. The caller need not wait for its memory to be freed.
func (l Locked) retire(old *instance.Instance) {
	const reason = "the session was restored"
	old.Agent.End(errors.New(reason))
	l.retiring.Go(func() { old.End(reason) })
}

// continueVM runs the session's stopped VM again, unless a freeze or a fence keeps it stopped.
func (l Locked) continueVM(ctx context.Context) error {
	if l.inst == nil || l.IsFrozen() || l.owner.CheckFence(l) != nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	if err := l.inst.Machine.Continue(ctx); err != nil {
		return err
	}
	if l.IsFrozen() {
		return l.inst.Machine.Stop(ctx) // A freeze came between the look and the start.
	}
	return nil
}

// endVM ends the session's processes, and keeps its room.
func (l Locked) endVM(reason string) {
	l.stopRecording()
	inst := l.inst
	l.withFields(func() { l.inst = nil })
	if inst != nil {
		inst.End(reason)
	}
	l.gateway.Detach()
	l.dropSpare()
	l.retiring.Wait()
}

// dropVM is endVM, and gives back the room.
func (l Locked) dropVM(reason string) {
	l.endVM(reason)
	l.slot.Release()
	l.slot = nil
	l.countRoom()
}

// countRoom has the budget count the memory that the session has now.
func (l Locked) countRoom() {
	memoryMB := 0
	if l.slot != nil {
		memoryMB = l.slot.MemoryMB
	}
	l.supervisor.Occupy(memoryMB)
}
