package desktop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// powerRequestDelay keeps the question about a power request out of the way of a new VM's first operations.
const powerRequestDelay = time.Second

const (
	reasonRebooted   = "its guest rebooted"
	reasonPoweredOff = "its guest powered off"
)

// awaitPowerRequest carries out the reboot and poweroff commands of a VM's guest.
func (s *session) awaitPowerRequest(inst *instance) {
	ctx := s.svc.ctx
	for delay := powerRequestDelay; ; {
		select {
		case <-time.After(delay):
		case <-inst.machine.Done():
			return
		case <-ctx.Done():
			return
		}
		request, err := inst.agent.AwaitPowerRequest(ctx)
		if proto.CodeOf(err) == proto.Unsupported {
			return
		}
		if err != nil {
			continue // On some drivers, each snapshot cuts the channel.
		}
		delay = retryDelay
		s.warn("carrying out the guest's "+string(request), s.locked(ctx, func() error {
			if s.inst != inst {
				return nil
			}
			return s.obey(ctx, request)
		}))
	}
}

// obey does what the guest has asked for. The caller holds life.
func (s *session) obey(ctx context.Context, request guest.PowerRequest) error {
	if request == guest.Reboot {
		return s.rebootUnasked(ctx, reasonRebooted)
	}
	return s.handle().do(ctx, ops.PowerOff, nil, func() error {
		ctx, done := s.untilInterrupted(context.WithoutCancel(ctx))
		defer done()
		s.set(func() { s.swapping = true })
		if err := s.halt(ctx); err != nil {
			return err
		}
		s.stop(reasonPoweredOff)
		return nil
	})
}

// rebootUnasked is a reboot by the server. The caller holds life.
func (s *session) rebootUnasked(ctx context.Context, reason string) error {
	return s.handle().do(ctx, ops.Reboot, args{"reason": reason}, func() error { return s.reboot(ctx, shutDownCleanly, wakeWait) })
}

// awaitEnd notices a VM that ends by itself.
func (s *session) awaitEnd(inst *instance) {
	select {
	case <-inst.machine.Done():
	case <-s.svc.ctx.Done():
		return
	}
	// Errors only say that the session or the server has ended first.
	_ = s.locked(s.svc.ctx, func() error { s.noticeEnd(); return nil })
}

// noticeEnd does nothing unless the session's VM has ended by itself. The caller holds life.
func (s *session) noticeEnd() {
	if s.inst == nil || !s.inst.hasEnded() || s.killed.Load() {
		return
	}
	ctx, console := s.svc.ctx, s.inst.machine.Console()
	switch reason := whyEnded(console); reason {
	case reasonPoweredOff:
		s.warn("journalling a power-off", s.handle().do(ctx, ops.PowerOff, nil, noCheck))
		s.stop(reason)
	case reasonRebooted:
		s.endVM(rebootReason)
		err := s.rebootUnasked(ctx, reason)
		if err != nil && s.status().State == proto.Running {
			s.stop(fmt.Sprintf("%s, and could not boot: %.200s", reason, err))
		}
	default:
		s.died(reason, console)
	}
}

// whyEnded reads what a guest's kernel said last. A guest that forges it misleads only its own session.
func whyEnded(console string) string {
	reason, last := "its VM stopped", -1
	for words, meaning := range map[string]string{
		"Kernel panic": "its kernel panicked", "reboot: Power down": reasonPoweredOff,
		"reboot: Restarting system": reasonRebooted, "sysrq: Resetting": reasonRebooted,
	} {
		if at := strings.LastIndex(console, words); at > last {
			reason, last = meaning, at
		}
	}
	return reason
}

func (s *session) died(reason, console string) {
	s.svc.Log.Warn("a session has failed", "session", s.id, "reason", reason, "console", console[max(0, len(console)-2000):])
	s.warn("journalling a failure", s.handle().do(s.svc.ctx, ops.Fail, args{"reason": reason}, noCheck))
	s.fail(reason)
}

// fail records that the session has no VM any more. Its disk is kept. The caller holds life.
func (s *session) fail(reason string) {
	e := event(lifecycle.Fail, reason)
	if s.halted() {
		e = event(lifecycle.Lose, "its VM did not outlast its node's silence")
	}
	s.keepOnlyDisk(e)
	s.announce(proto.SocketFailed)
	s.svc.spawn(s.encryptFailedDisk)
}

// encryptFailedDisk runs in the background, since after a power cut every session has failed at once.
func (s *session) encryptFailedDisk() {
	s.warn("encrypting the disk", s.locked(s.svc.ctx, func() error {
		if s.status().State != proto.Failed {
			return nil
		}
		return s.encryptDisk()
	}))
}

// stop records that the guest has powered off. Its disk is kept, encrypted. The caller holds life.
func (s *session) stop(reason string) {
	s.keepOnlyDisk(event(lifecycle.PowerOff, reason))
	s.warn("encrypting the disk", s.encryptDisk())
	s.announce(proto.SocketStopped)
}

func (s *session) keepOnlyDisk(e lifecycle.Event) {
	err := s.transition(e, func(rec *record) {
		rec.VM, rec.Pause, rec.Stacks.Memory = "", "", nil
		if s.inst != nil {
			rec.Stacks.Disk, rec.Stacks.Writable = s.inst.stacks.Disk, s.inst.stacks.Writable
		}
	})
	if err != nil {
		// The stored record says running, and the next server will find that untrue.
		s.warn("recording the end of the VM", err)
		s.set(func() { _ = s.rec.apply(e) })
	}
	s.dropVM("the session's VM has stopped")
}

// encryptDisk puts the disk of a session that has no VM to rest, as a pause does.
func (s *session) encryptDisk() error {
	layers, rested := s.svc.layers, s.record().Stacks.frozen("")
	rested.Disk = slices.Clone(rested.Disk)
	for i, layer := range rested.Disk {
		if layer.Sum != "" {
			continue
		}
		sealed, err := layers.SealFromVM(layer.ID)
		if err != nil {
			return err
		}
		rested.Disk[i] = sealed.Private()
	}
	// The keys are on record before a plain file goes.
	if err := s.save(func(rec *record) { rec.Stacks = rested }); err != nil {
		return err
	}
	if err := s.svc.db.Flush(); err != nil {
		return err
	}
	return layers.Rest(snapshot.IDs(rested.Disk)...)
}
