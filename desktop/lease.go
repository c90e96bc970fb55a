package desktop

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/ops"
	"github.com/carrel-vm/carrel/proto"
)

func newLease(seconds int, then proto.LeaseEnd) *proto.Lease {
	return &proto.Lease{Seconds: seconds, Then: then, Until: time.Now().UTC().Add(time.Duration(seconds) * time.Second)}
}

// CheckLease refuses a time that SetLease would.
func CheckLease(seconds int) error { return checkRange("timeout", seconds, 0, maxSeconds) }

// SetLease lets the session run for so long from now. Its ttl_seconds and its budget still hold.
func (h *Handle) SetLease(ctx context.Context, seconds int, then proto.LeaseEnd) error {
	if err := CheckLease(seconds); err != nil {
		return err
	}
	s, op := h.session, h.op(ops.Lease, args{"seconds": seconds, "then": then})
	// A lease is a delete or a pause that has been put off.
	if op.implies = ops.Pause; then == proto.LeaseDelete {
		op.implies = ops.Delete
	}
	op.refusal = h.who.Check(op.implies)
	return h.pass(ctx, op, func() error {
		return s.changing(ctx, func() error {
			defer s.mindLease()
			lease := newLease(seconds, then)
			return s.save(func(rec *record) { rec.Lease = lease })
		})
	})
}

// mindLease needs the life lock.
func (s *session) mindLease() {
	if lease := s.record().Lease; lease != nil {
		s.after("lease", time.Until(lease.Until), s.endLease)
	}
}

func (s *session) endLease() {
	ctx, why := s.svc.ctx, args{"reason": "lease"}
	err := s.locked(ctx, func() error {
		switch rec := s.record(); {
		case rec.State == proto.Paused, rec.State != proto.Running && rec.Lease.Then != proto.LeaseDelete:
		case time.Now().Before(rec.Lease.Until):
			s.mindLease()
		case s.isFrozen():
			s.after("lease", retryDelay, s.endLease)
		case rec.Lease.Then == proto.LeaseDelete:
			return s.handle().pass(ctx, s.handle().op(ops.Delete, why), s.remove)
		default:
			return s.handle().do(ctx, ops.Pause, why, func() error { return s.pause(ctx, false) })
		}
		return nil
	})
	if s.warn("ending a lease", err); err != nil {
		s.after("lease", retryDelay, s.endLease)
	}
}
