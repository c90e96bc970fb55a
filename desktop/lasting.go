package desktop

import (
	"context"
	"sync"

	"github.com/carrel-vm/carrel/proto"
)

// lasting is an operation that goes on for as long as the policy does not come to deny it.
type lasting struct {
	caller *Caller
	op     operation
	cancel context.CancelCauseFunc
}

// lastingSet is the streams, views and connections that are open. Its zero value is ready.
type lastingSet struct {
	mu   sync.Mutex
	open map[*lasting]struct{}
}

// whileAllowed returns a context that ends if a change of policy denies the operation.
// It must be called before the operation is authorized, so that no change falls between the two.
func (c *Caller) whileAllowed(ctx context.Context, op operation) (_ context.Context, done func()) {
	set, work := &c.svc.tenants.lasting, &lasting{caller: c, op: c.placed(op)}
	ctx, work.cancel = context.WithCancelCause(ctx)
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.open == nil {
		set.open = map[*lasting]struct{}{}
	}
	set.open[work] = struct{}{}
	return ctx, func() {
		set.mu.Lock()
		defer set.mu.Unlock()
		delete(set.open, work)
		work.cancel(nil)
	}
}

// review ends those of the chosen operations that the policy now denies.
func (set *lastingSet) review(chosen func(operation) bool) {
	var due []*lasting
	set.mu.Lock()
	for work := range set.open {
		if chosen(work.op) {
			due = append(due, work)
		}
	}
	set.mu.Unlock()
	for _, work := range due {
		if verdict, err := work.caller.checkAuthority(work.op, nil); verdict.Effect == proto.EffectDeny {
			work.cancel(err)
		}
	}
}

// review ends the session's connections, streams and views that the policy now denies.
func (s *session) review() {
	s.gateway.Review()
	s.svc.tenants.lasting.review(func(op operation) bool { return op.session == s.id })
}

// whileExists returns a context that ends when the session is deleted.
func (s *session) whileExists(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.alive, func() { cancel(s.errDeleted()) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
