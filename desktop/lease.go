package desktop

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/proto"
)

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
			defer s.schedule()
			lease := lifecycle.NewLease(seconds, then, time.Now())
			return s.save(func(rec *record) { rec.Lease = lease })
		})
	})
}
