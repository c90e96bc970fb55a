package session

import (
	"context"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const rebootReason = "the session is rebooting"

// Ending is how a reboot ends the system that runs.
type Ending bool

const (
	// ShutDownCleanly cuts the power only of a guest that does not answer.
	ShutDownCleanly Ending = true
	// CutPower loses what the guest had not synced.
	CutPower Ending = false
)

// Reboot takes a session from any state to a new boot of its disk. Once begun it is seen through, whether or not its
// caller stays, and by the next server if this one dies.
func (l Locked) Reboot(ctx context.Context, how Ending, wait time.Duration) error {
	ctx, done := l.UntilInterrupted(context.WithoutCancel(ctx))
	defer done()
	l.holdOperations()
	if err := l.reboot(ctx, how, wait); err != nil {
		l.abandonReboot(err)
		return err
	}
	l.memory.Held.Forget()
	l.Announce(proto.SocketRestored)
	l.compactSoon()
	return nil
}

// rebootUnasked is a reboot by the server, which gives the journal a reason.
func (l Locked) rebootUnasked(ctx context.Context, reason string) error {
	return l.supervisor.Audit(ctx, ops.Reboot, because(reason), func() error {
		return l.Reboot(ctx, ShutDownCleanly, wakeWait)
	})
}

func (l Locked) reboot(ctx context.Context, how Ending, wait time.Duration) error {
	if err := l.beginReboot(ctx); err != nil {
		return err
	}
	if how == ShutDownCleanly {
		if err := l.shutDownForReboot(ctx, wait); err != nil {
			return err
		}
	}
	l.endVM(rebootReason)
	return l.boot(ctx, wait)
}

// beginReboot puts the reboot on record, unless it can be told already that it would fail.
func (l Locked) beginReboot(ctx context.Context) error {
	if err := l.checkMayRun(); err != nil {
		return err
	}
	if l.Record().Stacks.Root.ID == "" {
		if err := l.owner.FetchState(ctx, l); err != nil {
			return err
		}
	}
	old := l.Record().Stacks.Hardware
	if _, err := l.m.Host.Hardware(old.Shape, old.Stock); err != nil {
		return err
	}
	return l.Transition(state.Now(state.Reboot, ""), nil)
}

// shutDownForReboot has the guest write out all that it has acknowledged. A paused one must run to do that.
func (l Locked) shutDownForReboot(ctx context.Context, wait time.Duration) error {
	if l.Status().State == proto.Paused {
		if err := l.loadPause(ctx, wait); err != nil {
			return fmt.Errorf("%w; a reboot with force does without it, and loses what the guest had not synced", err)
		}
	}
	if l.inst == nil {
		return nil
	}
	err := l.halt(ctx)
	if err == nil || ctx.Err() != nil || l.inst.IsStalled() {
		return err
	}
	l.Warn("shutting down the guest, whose power is cut instead,", err)
	return nil
}

// halt ends the guest's programs and closes its disk, and puts that on record. The VM is then only to be ended.
func (l Locked) halt(ctx context.Context) error {
	if err := l.inst.Halt(ctx); err != nil {
		return err
	}
	l.Warn("recording a shutdown", l.Transition(state.Now(state.Halted, ""), nil))
	return nil
}

// boot starts a session that has no VM from its disk.
func (l Locked) boot(ctx context.Context, wait time.Duration) error {
	rec, layers := l.Record(), l.m.Stores.Layers
	content := rec.Stacks.WithWritable("").Content
	hold := layers.Hold(content.Layers()...)
	defer hold.Release()
	if err := layers.Verify(rec.Stacks.BootLayers()); err != nil {
		return fmt.Errorf("the disk of session %s: %w", l.id, err)
	}
	// The new guest takes what it reads to be on the disk, even what the old one never flushed.
	if rec.IsDurable() && rec.Stacks.Writable != "" {
		if err := vm.Sync(layers.Path(rec.Stacks.Writable)); err != nil {
			return fmt.Errorf("sync the disk of session %s: %w", l.id, err)
		}
	}
	hardware, err := l.m.Host.Hardware(content.Hardware.Shape, content.Hardware.Stock)
	if err != nil {
		return err
	}
	content.Hardware = hardware
	content.Start.Screen = l.Screen()
	how := swap{event: state.Booted, wait: wait, parent: rec.Snapshot}
	return l.replaceVM(ctx, rec.MemoryMB, how, func(ctx context.Context) (*instance.Instance, guest.Size, error) {
		inst, err := l.m.Host.Boot(ctx, content, l.hello(), l.durability())
		if err != nil {
			return nil, guest.Size{}, err
		}
		return inst, content.Start.Screen, l.startSystem(ctx, inst)
	})
}

// startSystem takes a guest from its agent's first answer to a drawn desktop.
func (l Locked) startSystem(ctx context.Context, inst *instance.Instance) error {
	if inst.Stacks.IsStock() {
		detach, err := inst.AttachClosedNetwork(ctx)
		if err != nil {
			return err
		}
		defer detach()
		if port := inst.Stacks.Hooks.ReadyPort; port != 0 {
			return inst.WithConsole(inst.AwaitReadyPort(ctx, port))
		}
	}
	// These come before any program that could write to them.
	for _, path := range inst.Stacks.ReadOnly {
		l.Warn("mounting a read-only volume again", inst.RemountReadOnly(ctx, path))
	}
	if err := inst.Agent.Start(ctx, inst.Stacks.Start); err != nil {
		return inst.WithConsole(err)
	}
	if len(l.Env()) > 0 {
		l.shareEnv(ctx, inst)
	}
	if inst.Stacks.Start.Screen == (guest.Size{}) {
		return nil
	}
	_, err := inst.Agent.AwaitIdle(ctx)
	return err
}

// abandonReboot leaves a session in a true state after a reboot that has failed, or that a freeze has cut short.
func (l Locked) abandonReboot(cause error) {
	status := l.Status()
	lostVM := status.State == proto.Running && l.inst == nil
	switch {
	case !status.Rebooting:
	case proto.CodeOf(cause) == proto.NotFound:
		// A delete has interrupted it. If that fails, the session's timer takes the reboot up again.
	case lostVM && status.Frozen:
		l.stop(reasonFrozenInReboot)
	case lostVM && proto.CodeOf(cause) == proto.BudgetSpent:
		l.stop(cause.Error())
	case lostVM:
		l.fail(fmt.Sprintf("it did not boot: %.200s", cause))
	case !status.Frozen:
		l.Warn("recording a failed reboot", l.Transition(state.Now(state.RebootFailed, ""), nil))
	}
}
