package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/ops"
	"github.com/carrel-vm/carrel/proto"
)

func (s *session) errFrozen() error {
	return proto.Errorf(proto.Frozen, "session %s is frozen; carrel thaw lets it run again", s.id)
}

func (s *session) isFrozen() (frozen bool) {
	s.set(func() { frozen = s.rec.Frozen })
	return frozen
}

// Freeze stops the guest at once, cuts its connections and whatever is under way, and then pauses it.
// Nothing makes it run until it is thawed.
func (h *Handle) Freeze(ctx context.Context) error {
	s := h.session
	return h.pass(ctx, h.op(ops.Freeze, nil), func() error {
		ctx := context.WithoutCancel(ctx)
		var inst *instance
		// This does not wait for the life lock, which a restore or a fork may have for long.
		if s.set(func() { s.rec.Frozen, inst = true, s.inst }); inst != nil {
			_ = inst.machine.Stop(ctx) // If it has just been replaced, the new one is stopped below.
		}
		s.interrupt("", s.errFrozen())
		s.dismissHeld(s.errFrozen())
		s.gateway.Review()
		return s.changing(ctx, func() error {
			err := s.save(func(rec *record) { rec.Frozen = true })
			s.announce(proto.SocketFrozen)
			s.holdStill(ctx)
			return err
		})
	})
}

// holdStill pauses a frozen session, or failing that leaves its VM stopped. The caller holds life.
func (s *session) holdStill(ctx context.Context) {
	if inst := s.inst; inst != nil {
		s.warn("stopping a frozen session", inst.machine.Stop(ctx))
		if err := s.pause(ctx, true); err != nil {
			s.warn("pausing a frozen session", err)
			s.warn("stopping a frozen session", inst.machine.Stop(ctx))
		}
	}
}

// Thaw lets a frozen session run again. One that ran when it was frozen wakes when it is next used.
func (h *Handle) Thaw(ctx context.Context) error {
	s := h.session
	return h.change(ctx, ops.Thaw, nil, func() error {
		if !s.isFrozen() {
			return nil
		} else if err := s.save(func(rec *record) { rec.Frozen = false }); err != nil {
			return err
		}
		s.announce(proto.SocketThawed)
		if s.inst != nil && !s.halted() {
			return s.inst.machine.Continue(ctx)
		}
		return nil
	})
}
