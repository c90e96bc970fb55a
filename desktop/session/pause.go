package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// wakeWait is how long an operation that wakes a session waits for capacity.
const wakeWait = 30 * time.Second

// Pause saves the session to disk and ends its VM. A session that the server has paused then no longer wakes on use.
func (s *Session) Pause(ctx context.Context) error {
	return s.Change(ctx, func(l Locked) error { return l.pause(ctx, state.Now(state.Pause, "")) })
}

// PauseUnasked is a pause by the server, which gives the journal a reason.
func (l Locked) PauseUnasked(ctx context.Context, e state.Event, reason string) error {
	return l.supervisor.Audit(ctx, ops.Pause, because(reason), func() error { return l.pause(ctx, e) })
}

// sleep pauses a session until it is next used, for a reason that its record shows.
func (l Locked) sleep(ctx context.Context, reason string) error {
	return l.PauseUnasked(ctx, state.Now(state.Sleep, reason), reason)
}

// PauseForBudget pauses the session in the background, if its budget is spent. It wakes on use once that allows.
func (s *Session) PauseForBudget() {
	if !s.overBudget.CompareAndSwap(false, true) {
		return
	}
	mayTryAgain := func() { s.overBudget.Store(false) }
	s.m.Background.Go(func() {
		ctx := s.m.ctx()
		err := s.WithLock(ctx, func(l Locked) error {
			spent := s.supervisor.CheckBudget()
			if spent == nil || l.inst == nil {
				return nil
			}
			return l.sleep(ctx, spent.Error())
		})
		if err != nil {
			s.Warn("pausing at the end of a budget", err)
			s.After("budget", RetryDelay, mayTryAgain)
			return
		}
		mayTryAgain()
	})
}

// NewPauseID names the manifest of a paused session.
func NewPauseID() string { return "pause-" + snapshot.NewID(6) }

// pause carries out any of the events that leave a session paused.
func (l Locked) pause(ctx context.Context, e state.Event) error {
	before := l.Status()
	after, err := state.Apply(before, e)
	switch {
	case err != nil:
		return err
	case after.State == before.State && after.WakeOnUse == before.WakeOnUse:
		return nil
	case before.State == proto.Paused:
		return l.Transition(e, nil)
	case l.inst == nil:
		return l.errNotRunning()
	}
	if err := l.saveAndEndVM(context.WithoutCancel(ctx), e); err != nil {
		return fmt.Errorf("pause failed, and the session still runs: %w", errors.Join(err, l.continueVM(ctx)))
	}
	l.Announce(proto.SocketPaused)
	return nil
}

// saveAndEndVM does the work of a pause. If it fails, it may leave the VM stopped.
func (l Locked) saveAndEndVM(ctx context.Context, e state.Event) error {
	stores := l.m.Stores
	l.keepLastFrame(ctx)
	l.holdOperations()
	m, hold, err := l.capture(ctx, instance.CaptureOptions{Stay: true, Compress: true})
	if err != nil {
		return err
	}
	defer hold.Release()
	m.ID, m.Pause = NewPauseID(), true
	if err := stores.Layers.Encrypt(m.Layers()); err != nil {
		return err
	}
	if err := stores.Catalogue.Add(m); err != nil {
		return err
	}
	if err := l.recordPause(e, m); err != nil {
		return errors.Join(err, stores.Catalogue.Remove(m.ID))
	}
	l.Warn("syncing the database", stores.DB.Sync(ctx))
	l.dropVM("the session was paused")
	hold.Release()
	l.Warn("removing the plain layers", stores.Layers.Rest(snapshot.IDs(m.Layers())...))
	return nil
}

// recordPause syncs a pause's manifest, and then has the record name it.
func (l Locked) recordPause(e state.Event, m *snapshot.Manifest) error {
	if err := l.m.Stores.Catalogue.Sync(m.ID); err != nil {
		return err
	}
	return l.Transition(e, func(rec *state.Record) {
		rec.Stacks = snapshot.Stacks{Content: m.Content}
		rec.VM = ""
		rec.Pause, rec.PausedAt = m.ID, m.CreatedAt
	})
}

// Resume starts a paused session where it left off, and boots a stopped one. It does nothing to one that runs.
// wait is how long it waits for room on the host.
func (l Locked) Resume(ctx context.Context, wait time.Duration) error {
	if l.inst != nil {
		return nil
	}
	if status := l.Status(); status.Rebooting || status.State == proto.Stopped {
		return l.Reboot(ctx, ShutDownCleanly, wait)
	}
	if err := l.loadPause(ctx, wait); err != nil {
		return err
	}
	l.Announce(proto.SocketResumed)
	return nil
}

// ResumeUnasked is a resume by the server, which gives the journal a reason.
func (l Locked) ResumeUnasked(ctx context.Context, reason string, wait time.Duration) error {
	return l.supervisor.Audit(ctx, ops.Resume, because(reason), func() error { return l.Resume(ctx, wait) })
}

// wake resumes a session that is meant to wake when it is used.
func (l Locked) wake(ctx context.Context) error {
	if err := l.Check(state.Wake); err != nil {
		return err
	}
	if err := l.checkMayRun(); err != nil {
		return err
	}
	return l.ResumeUnasked(ctx, "used", wakeWait)
}

// loadPause gives a paused or a lost session a VM, from its saved state.
func (l Locked) loadPause(ctx context.Context, wait time.Duration) error {
	if err := l.Check(state.Resume); err != nil {
		return err
	}
	if err := l.owner.FetchState(ctx, l); err != nil {
		return err
	}
	rec := l.Record()
	m, hold, err := l.m.Stores.Catalogue.Open(rec.Pause)
	if err == nil {
		defer hold.Release()
		hello := guest.Hello{Held: l.memory.Held.Presses()}
		err = l.swapIn(ctx, m, swap{event: state.Resume, hello: hello, wait: wait, parent: rec.Snapshot})
	}
	if err != nil {
		return fmt.Errorf("resume session %s from its saved state: %w", l.id, err)
	}
	return nil
}

// PausedAt is zero for a session that is not paused, or whose pause cannot be read.
func (m *Manager) PausedAt(rec state.Record) time.Time {
	if rec.State != proto.Paused {
		return time.Time{}
	}
	if rec.Pause == "" {
		return rec.PausedAt
	}
	if pause, ok := m.Stores.Catalogue.Get(rec.Pause); ok && pause.Err == nil {
		return pause.CreatedAt
	}
	return time.Time{}
}
