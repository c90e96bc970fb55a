package auth

import (
	"context"
	"sync"

	"github.com/carrel-vm/carrel/proto"
)

// lasting is an operation that goes on for as long as the policy does not come to deny it.
type lasting struct {
	caller  *Caller
	request Request
	cancel  context.CancelCauseFunc
}

// lastingSet is the streams, views and connections that are open. Its zero value is ready.
type lastingSet struct {
	mu   sync.Mutex
	open map[*lasting]struct{}
}

// WhileAllowed returns a context that ends if a change of policy denies the request. It must be called before the
// request is authorized, so that no change falls between the two.
func (c *Caller) WhileAllowed(ctx context.Context, r Request) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	set, work := &c.pipeline.lasting, &lasting{c, c.Complete(r), cancel}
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
		cancel(nil)
	}
}

// IfAllowed is WhileAllowed for what the caller can do without. If it is not allowed now, it never ends the context.
func (c *Caller) IfAllowed(ctx context.Context, r Request) (_ context.Context, allowed bool, done func()) {
	while, done := c.WhileAllowed(ctx, r)
	if verdict, err := c.checkAuthority(r, nil); err != nil || verdict.Effect != proto.EffectAllow {
		done()
		return ctx, false, done
	}
	return while, true, done
}

// review ends those of the chosen operations that the policy now denies.
func (set *lastingSet) review(chosen func(Request) bool) {
	var due []*lasting
	set.mu.Lock()
	for work := range set.open {
		if chosen(work.request) {
			due = append(due, work)
		}
	}
	set.mu.Unlock()
	for _, work := range due {
		if verdict, err := work.caller.checkAuthority(work.request, nil); verdict.Effect == proto.EffectDeny {
			work.cancel(err)
		}
	}
}
