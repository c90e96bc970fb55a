package desktop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// wakeWait is how long an operation that wakes a session waits for capacity.
const wakeWait = 30 * time.Second

// change passes a change of state down the road, and runs it under the life lock.
func (h *Handle) change(ctx context.Context, kind *ops.Op, args args, work func() error) error {
	return h.do(ctx, kind, args, func() error { return h.session.changing(ctx, work) })
}

// Pause saves the session to disk and ends its VM. A session that the server has paused then no longer wakes on use.
func (h *Handle) Pause(ctx context.Context) error {
	return h.change(ctx, ops.Pause, nil, func() error { return h.session.pause(ctx, event(lifecycle.Pause, "")) })
}

// sleep pauses a session until it is next used, for a reason that its record shows. The caller holds life.
func (s *session) sleep(ctx context.Context, reason string) error {
	return s.pauseUnasked(ctx, event(lifecycle.Sleep, reason), reason)
}

// pauseUnasked is pause by the server, which gives the journal a reason. The caller holds life.
func (s *session) pauseUnasked(ctx context.Context, e lifecycle.Event, reason string) error {
	return s.handle().do(ctx, ops.Pause, args{"reason": reason}, func() error { return s.pause(ctx, e) })
}

func newPauseID() string { return "pause-" + snapshot.NewID(6) }

// pause carries out any of the events that leave a session paused. The caller holds life.
func (s *session) pause(ctx context.Context, e lifecycle.Event) error {
	before := s.status()
	after, err := lifecycle.Apply(before, e)
	switch {
	case err != nil || after.State == before.State && after.WakeOnUse == before.WakeOnUse:
		return err
	case before.State == proto.Paused:
		return s.transition(e, nil)
	case s.inst == nil:
		return s.notRunning()
	}
	if err := s.saveAndEndVM(context.WithoutCancel(ctx), e); err != nil {
		return fmt.Errorf("pause failed, and the session still runs: %w", errors.Join(err, s.continueVM(ctx)))
	}
	s.announce(proto.SocketPaused)
	return nil
}

// saveAndEndVM may leave the VM stopped if it fails.
func (s *session) saveAndEndVM(ctx context.Context, e lifecycle.Event) error {
	if s.inst.braked {
		s.warn("removing the last frame", s.putFrame(ctx, nil))
	} else {
		s.keepLastFrame(ctx)
	}
	s.set(func() { s.swapping = true })
	m, hold, err := s.capture(ctx, captureOptions{stay: true, compress: true})
	if err != nil {
		return err
	}
	defer hold.Release()
	m.ID, m.Pause = newPauseID(), true
	if err := s.svc.layers.Encrypt(m.Layers()); err != nil {
		return err
	}
	if err := s.svc.catalogue.Add(m); err != nil {
		return err
	}
	err = s.svc.catalogue.Sync(m.ID)
	if err == nil {
		err = s.transition(e, func(rec *record) {
			rec.Stacks, rec.VM, rec.Pause, rec.PausedAt = stacks{Content: m.Content}, "", m.ID, m.CreatedAt
		})
	}
	if err != nil {
		return errors.Join(err, s.svc.catalogue.Remove(m.ID))
	}
	s.warn("syncing the database", s.svc.db.Sync(ctx))
	s.dropVM("the session was paused")
	hold.Release()
	s.warn("removing the plain layers", s.svc.layers.Rest(snapshot.IDs(m.Layers())...))
	return nil
}

// Resume starts a paused session where it left off, and boots a stopped one. Resuming a running session does nothing.
func (h *Handle) Resume(ctx context.Context, request proto.Wake) error {
	if err := h.svc.checkWait("wait_ms", request.WaitMS); err != nil {
		return err
	}
	return h.change(ctx, ops.Resume, nil, func() error { return h.session.resume(ctx, milliseconds(request.WaitMS)) })
}

// Usable reports whether the session runs, or would wake for an operation.
func (h *Handle) Usable() bool {
	status := h.session.status()
	return h.session.alive.Err() == nil && (status.State == proto.Running || status.WakesOnUse())
}

// wake resumes a session that is meant to wake when it is used. The caller holds life.
func (s *session) wake(ctx context.Context) error {
	if err := cmp.Or(s.check(lifecycle.Wake), s.checkMayRun()); err != nil {
		return err
	}
	return s.handle().do(ctx, ops.Resume, args{"reason": "used"}, func() error { return s.resume(ctx, wakeWait) })
}

func (s *session) resume(ctx context.Context, wait time.Duration) error {
	if s.inst != nil {
		return nil
	}
	if status := s.status(); status.Rebooting || status.State == proto.Stopped {
		return s.reboot(ctx, shutDownCleanly, wait)
	}
	if err := s.loadPause(ctx, wait); err != nil {
		return err
	}
	s.announce(proto.SocketResumed)
	return nil
}

// loadPause gives a paused or a lost session a VM, from its saved state.
func (s *session) loadPause(ctx context.Context, wait time.Duration) error {
	if err := s.check(lifecycle.Resume); err != nil {
		return err
	}
	if err := s.recall(ctx); err != nil {
		return err
	}
	rec := s.record()
	m, hold, err := s.svc.catalogue.Open(rec.Pause)
	if err == nil {
		defer hold.Release()
		err = s.swapIn(ctx, m, swap{event: lifecycle.Resume, hello: guest.Hello{Held: s.presses()}, wait: wait, parent: rec.Snapshot})
	}
	if err != nil {
		return fmt.Errorf("resume session %s from its saved state: %w", s.id, err)
	}
	return nil
}
