package desktop

import (
	"context"
	"errors"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/proto"
)

// warden puts a guest's connections on the road. It implements egress.Warden. The gateway writes their entries.
type warden struct{ *Handle }

func (s *session) warden() warden {
	return warden{&Handle{&Caller{svc: s.svc, who: identity.Unbounded(guestName), door: doorGateway}, s}}
}

func (w warden) opOn(to rules.Target) operation {
	op := w.op(ops.Egress, args{"host": to.Host(), "port": to.Port})
	op.facts = policy.Facts{Host: to}
	return op
}

func (w warden) Effect(to rules.Target) proto.Effect {
	verdict, err := w.judge(w.opOn(to))
	if err != nil {
		return proto.EffectDeny
	}
	return verdict.Effect
}

func (w warden) Admit(ctx context.Context, to rules.Target) error {
	op := w.opOn(to)
	if verdict, err := w.judge(op); err != nil {
		return err
	} else if w.svc.journal.Failing() {
		return errors.New("the journal cannot be written")
	} else if verdict.Effect == proto.EffectAllow {
		return nil
	}
	// A browser opens several connections at once, and they share one question, which outlasts any of them.
	answer := w.session.connecting.DoChan(to.String(), func() (any, error) {
		decided := make(chan error, 1)
		if !w.svc.spawn(func() { _, _, err := w.decide(w.svc.ctx, op); decided <- err }) {
			return nil, errShuttingDown
		}
		return nil, <-decided
	})
	select {
	case result := <-answer:
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (w warden) Carry(bytes int) bool { return w.session.account.Carry(bytes) }
