package session

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// powerRequestDelay keeps the question about a power request out of the way of a new VM's first operations.
const powerRequestDelay = time.Second

// The reasons for which a session has no VM.
const (
	reasonRebooted       = "its guest rebooted"
	reasonPoweredOff     = "its guest powered off"
	reasonPanicked       = "its kernel panicked"
	reasonStopped        = "its VM stopped"
	reasonFrozenInReboot = "it was frozen while it rebooted"
)

// lastWords are what a Linux kernel prints as it ends, and what each means.
var lastWords = map[string]string{
	"Kernel panic":              reasonPanicked,
	"reboot: Power down":        reasonPoweredOff,
	"reboot: Restarting system": reasonRebooted,
	"sysrq: Resetting":          reasonRebooted,
}

// awaitPowerRequest carries out the reboot and poweroff commands of a VM's guest, for as long as the VM lasts.
func (s *Session) awaitPowerRequest(inst *instance.Instance) {
	ctx := s.m.ctx()
	for delay := powerRequestDelay; ; {
		select {
		case <-time.After(delay):
		case <-inst.Machine.Done():
			return
		case <-ctx.Done():
			return
		}
		request, err := inst.Agent.AwaitPowerRequest(ctx)
		if proto.CodeOf(err) == proto.Unsupported {
			return
		}
		if err != nil {
			continue // On some drivers, each snapshot cuts the channel.
		}
		delay = RetryDelay
		s.Warn("carrying out the guest's "+string(request), s.WithLock(ctx, func(l Locked) error {
			switch {
			case l.inst != inst:
				return nil
			case request == guest.Reboot:
				return l.rebootUnasked(ctx, reasonRebooted)
			}
			return l.supervisor.Audit(ctx, ops.PowerOff, nil, func() error { return l.powerOff(ctx, reasonPoweredOff) })
		}))
	}
}

// ShutDown is a pause that keeps only the disk. A resume then boots the session.
func (l Locked) ShutDown(ctx context.Context) error {
	if err := l.Check(state.PowerOff); err != nil {
		return err
	}
	if l.inst == nil {
		return l.errNotRunning()
	}
	if l.IsFrozen() {
		return state.ErrFrozen(l.id)
	}
	return l.powerOff(ctx, state.ReasonShutDown)
}

func (l Locked) powerOff(ctx context.Context, reason string) error {
	ctx, done := l.UntilInterrupted(context.WithoutCancel(ctx))
	defer done()
	l.holdOperations()
	if err := l.halt(ctx); err != nil {
		return err
	}
	l.stop(reason)
	return nil
}

// awaitEnd notices a VM that ends by itself.
func (s *Session) awaitEnd(inst *instance.Instance) {
	select {
	case <-inst.Machine.Done():
	case <-s.m.ctx().Done():
		return
	}
	// It fails only if the session or the server has ended first.
	_ = s.WithLock(s.m.ctx(), func(l Locked) error {
		l.noticeEnd()
		return nil
	})
}

// noticeEnd records that the session's VM has ended by itself, if it has.
func (l Locked) noticeEnd() {
	if l.inst == nil || !l.inst.HasEnded() || l.killed.Load() {
		return
	}
	ctx, console := l.m.ctx(), l.inst.Machine.Console()
	switch reason := whyEnded(console); reason {
	case reasonPoweredOff:
		l.Warn("journalling a power-off", l.supervisor.Audit(ctx, ops.PowerOff, nil, nothing))
		l.stop(reason)
	case reasonRebooted:
		l.endVM(rebootReason)
		err := l.rebootUnasked(ctx, reason)
		if err != nil && l.Status().State == proto.Running {
			l.stop(fmt.Sprintf("%s, and could not boot: %.200s", reason, err))
		}
	default:
		l.died(reason, console)
	}
}

// whyEnded reads what a guest's kernel said last. A guest that forges it misleads only its own session.
func whyEnded(console string) string {
	reason, last := reasonStopped, -1
	for words, meaning := range lastWords {
		if at := strings.LastIndex(console, words); at > last {
			reason, last = meaning, at
		}
	}
	return reason
}

// died logs and journals the end of a VM that no one asked for, and fails the session.
func (l Locked) died(reason, console string) {
	const logged = 2000
	tail := console[max(0, len(console)-logged):]
	l.m.Log.Warn("a session has failed", "session", l.id, "reason", reason, "console", tail)
	l.Warn("journalling a failure", l.supervisor.Audit(l.m.ctx(), ops.Fail, because(reason), nothing))
	l.fail(reason)
}

// fail records that the session has no VM any more. Its disk is kept.
func (l Locked) fail(reason string) {
	e := state.Now(state.Fail, reason)
	if l.owner.CheckFence(l) != nil {
		e = state.Now(state.Lose, "its VM did not outlast its node's silence")
	}
	l.keepOnlyDisk(e)
	l.Announce(proto.SocketFailed)
	l.m.Background.Go(l.encryptFailedDisk)
}

// encryptFailedDisk runs in the background, since after a power cut every session has failed at once.
func (s *Session) encryptFailedDisk() {
	s.Warn("encrypting the disk", s.WithLock(s.m.ctx(), func(l Locked) error {
		if l.Status().State != proto.Failed {
			return nil
		}
		return l.encryptDisk()
	}))
}

// stop records that the guest has powered off. Its disk is kept, encrypted.
func (l Locked) stop(reason string) {
	l.keepOnlyDisk(state.Now(state.PowerOff, reason))
	l.Warn("encrypting the disk", l.encryptDisk())
	l.Announce(proto.SocketStopped)
}

// keepOnlyDisk records an event that takes the session's memory away, and ends its VM.
func (l Locked) keepOnlyDisk(e state.Event) {
	err := l.Transition(e, func(rec *state.Record) {
		rec.VM, rec.Pause, rec.Stacks.Memory = "", "", nil
		if l.inst != nil {
			rec.Stacks.Disk = l.inst.Stacks.Disk
			rec.Stacks.Writable = l.inst.Stacks.Writable
		}
	})
	if err != nil {
		// The stored record says running, and the next server will find that untrue.
		l.Warn("recording the end of the VM", err)
		l.withFields(func() { _ = l.rec.Apply(e) })
	}
	l.dropVM("the session's VM has stopped")
}

// encryptDisk puts the disk of a session that has no VM to rest, as a pause does.
func (l Locked) encryptDisk() error {
	layers, rested := l.m.Stores.Layers, l.Record().Stacks.WithWritable("")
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
	if err := l.Save(func(rec *state.Record) { rec.Stacks = rested }); err != nil {
		return err
	}
	if err := l.m.Stores.DB.Flush(); err != nil {
		return err
	}
	return layers.Rest(snapshot.IDs(rested.Disk)...)
}
