package desktop

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// answerTimeout is how long a guest has to show that it is alive, before a reboot cuts its power.
	answerTimeout = 30 * time.Second
	// powerButtonTimeout is how long a guest with no agent has to shut down.
	powerButtonTimeout = 2 * time.Minute

	rebootReason = "the session is rebooting"
)

// ending is how a reboot is to end the system that runs.
type ending bool

const shutDownCleanly, cutPower ending = true, false

// Reboot shuts the guest down, and boots it from its disk. It cuts the power only of a guest that does not answer.
func (h *Handle) Reboot(ctx context.Context, request proto.Wake) error {
	return h.reboot(ctx, shutDownCleanly, request)
}

// PowerCycle cuts the guest's power, and boots it from its disk. What it had not synced is lost.
func (h *Handle) PowerCycle(ctx context.Context, request proto.Wake) error {
	return h.reboot(ctx, cutPower, request)
}

func (h *Handle) reboot(ctx context.Context, how ending, request proto.Wake) error {
	if err := h.svc.checkWait("wait_ms", request.WaitMS); err != nil {
		return err
	}
	s, op := h.session, h.op(ops.Reboot, args{"force": how == cutPower})
	op.result = func() args { return args{"shutdown": s.record().Shutdown} }
	return h.pass(ctx, op, func() error {
		return s.changing(ctx, func() error { return s.reboot(ctx, how, milliseconds(request.WaitMS)) })
	})
}

// reboot takes a session from any state to a new boot of its disk. Once begun it is seen through, whether or not its
// caller stays, and by the next server if this one dies. The caller holds life.
func (s *session) reboot(ctx context.Context, how ending, wait time.Duration) error {
	ctx, done := s.untilInterrupted(context.WithoutCancel(ctx))
	defer done()
	s.set(func() { s.swapping = true })
	err := s.beginReboot(ctx)
	if err == nil && how == shutDownCleanly {
		err = s.shutDownForReboot(ctx, wait)
	}
	if err == nil {
		s.endVM(rebootReason)
		err = s.boot(ctx, wait)
	}
	if err != nil {
		s.abandonReboot(err)
		return err
	}
	s.forgetPresses()
	s.announce(proto.SocketRestored)
	s.tidySoon()
	return nil
}

// beginReboot puts the reboot on record, unless it can be told already that it would fail.
func (s *session) beginReboot(ctx context.Context) error {
	if err := s.checkMayRun(); err != nil {
		return err
	}
	if s.record().Stacks.Root.ID == "" {
		if err := s.recall(ctx); err != nil {
			return err
		}
	}
	old := s.record().Stacks.Hardware
	if _, err := s.svc.hardware(old.Shape, old.Firmware); err != nil {
		return err
	}
	return s.transition(event(lifecycle.Reboot, ""), nil)
}

// shutDownForReboot has the guest write out all that it has acknowledged. A paused one must run to do that.
func (s *session) shutDownForReboot(ctx context.Context, wait time.Duration) error {
	if s.status().State == proto.Paused {
		if err := s.loadPause(ctx, wait); err != nil {
			return fmt.Errorf("%w; a reboot with force does without it, and loses what the guest had not synced", err)
		}
	}
	if s.inst == nil {
		return nil
	}
	err := s.halt(ctx)
	if err == nil || ctx.Err() != nil || s.inst.isStalled() {
		return err
	}
	s.warn("shutting down the guest, whose power is cut instead,", err)
	return nil
}

// halt ends the guest's programs and closes its disk, and puts that on record. The VM is then only to be ended.
func (s *session) halt(ctx context.Context) error {
	if err := s.inst.halt(ctx); err != nil {
		return err
	}
	s.warn("recording a shutdown", s.transition(event(lifecycle.Halted, ""), nil))
	return nil
}

func (i *instance) halt(ctx context.Context) error {
	if button, ok := i.machine.(vm.PowerButton); ok && i.stacks.Hardware.Firmware != "" {
		return i.pressPowerButton(ctx, button)
	}
	// A halt may rightly take minutes, so it is a quick question that tells a dead guest from a busy one.
	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if _, err := i.agent.Processes(asking); err != nil {
		return fmt.Errorf("the guest does not answer: %w", err)
	}
	return i.agent.Halt(ctx)
}

func (i *instance) pressPowerButton(ctx context.Context, button vm.PowerButton) error {
	if err := button.PressPowerButton(ctx); err != nil {
		return err
	}
	select {
	case <-i.machine.Done():
		return nil
	case <-time.After(powerButtonTimeout):
		return errors.New("the guest did not answer its power button")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// boot starts a session that has no VM from its disk.
func (s *session) boot(ctx context.Context, wait time.Duration) error {
	rec, layers := s.record(), s.svc.layers
	content := rec.Stacks.frozen("").Content
	hold := layers.Hold(content.Layers()...)
	defer hold.Release()
	if err := layers.Verify(rec.Stacks.diskLayers()); err != nil {
		return fmt.Errorf("the disk of session %s: %w", s.id, err)
	}
	// The new guest takes what it reads to be on the disk, even what the old one never flushed.
	if rec.isDurable() && rec.Stacks.Writable != "" {
		if err := vm.Sync(layers.Path(rec.Stacks.Writable)); err != nil {
			return fmt.Errorf("sync the disk of session %s: %w", s.id, err)
		}
	}
	hardware, err := s.svc.hardware(content.Hardware.Shape, content.Hardware.Firmware)
	if err != nil {
		return err
	}
	content.Hardware, content.Start.Screen = hardware, s.screen()
	how := swap{event: lifecycle.Booted, wait: wait, parent: rec.Snapshot}
	return s.replaceVM(ctx, rec.MemoryMB, how, func(ctx context.Context) (*instance, guest.Size, error) {
		inst, err := s.svc.bootVM(ctx, content, s.hello(), rec.isDurable())
		if err != nil {
			return nil, guest.Size{}, err
		}
		return inst, content.Start.Screen, s.startSystem(ctx, inst)
	})
}

// startSystem takes a guest from its agent's first answer to a drawn desktop.
func (s *session) startSystem(ctx context.Context, inst *instance) error {
	if inst.stacks.Hardware.Firmware != "" {
		unplug, err := inst.plugClosed(ctx)
		if err != nil {
			return err
		}
		defer unplug()
	}
	// These come before any program that could write to them.
	for _, path := range inst.stacks.ReadOnly {
		s.warn("mounting a read-only volume again", inst.remountReadOnly(ctx, path))
	}
	if err := inst.agent.Start(ctx, inst.stacks.Start); err != nil {
		return inst.withConsole(err)
	}
	s.shareEnv(ctx, inst)
	if inst.stacks.Start.Screen == (guest.Size{}) {
		return nil
	}
	_, err := inst.agent.AwaitIdle(ctx)
	return err
}

// abandonReboot leaves a session in a true state after a reboot that has failed, or that a freeze has cut short.
func (s *session) abandonReboot(cause error) {
	status := s.status()
	lostVM := status.State == proto.Running && s.inst == nil
	switch {
	case !status.Rebooting:
	case proto.CodeOf(cause) == proto.NotFound:
		// A delete has interrupted it. If that fails, the session's timer takes the reboot up again.
	case lostVM && status.Frozen:
		s.stop("it was frozen while it rebooted")
	case lostVM && proto.CodeOf(cause) == proto.BudgetSpent:
		s.stop(cause.Error())
	case lostVM:
		s.fail(fmt.Sprintf("it did not boot: %.200s", cause))
	case !status.Frozen:
		s.warn("recording a failed reboot", s.transition(event(lifecycle.RebootFailed, ""), nil))
	}
}
