// Package background runs goroutines that have an owner, and waits for things in ways that a context can end.
package background

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/carrel-vm/carrel/proto"
)

// ErrShuttingDown is the cause with which a Group's context ends.
var ErrShuttingDown = proto.Errorf(proto.Cancelled, "the server is shutting down")

// Group owns the goroutines of a server that outlast the requests that started them.
type Group struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	// mu keeps a goroutine from starting between the end of ctx and the wait.
	mu      sync.Mutex
	workers sync.WaitGroup
}

// NewGroup takes the values of ctx. Only Stop ends the group.
func NewGroup(ctx context.Context) *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	return g
}

// Context ends when Stop is called.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs work in a goroutine that Stop waits for. Once Stop has been called, it runs nothing and returns false.
func (g *Group) Go(work func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.workers.Go(work)
	return true
}

// Stop ends the context, and waits for the goroutines.
func (g *Group) Stop() {
	g.mu.Lock()
	g.cancel(ErrShuttingDown)
	g.mu.Unlock()
	g.workers.Wait()
}

// During returns a context that ends with ctx or with other, and has the cause of whichever ended first.
func During(ctx, other context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	// AfterFunc would do this in a goroutine, after the caller has looked.
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Sleep waits for a time. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Semaphore lets a number of holders in at once, in the order in which they came.
type Semaphore struct{ places *semaphore.Weighted }

// NewSemaphore has so many places. With one, it is a mutex.
func NewSemaphore(places int64) Semaphore { return Semaphore{semaphore.NewWeighted(places)} }

// Acquire waits for a place. If ctx ends first, it returns the cause.
func (s Semaphore) Acquire(ctx context.Context) error {
	if s.places.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// TryAcquire takes a place only if one is free now.
func (s Semaphore) TryAcquire() bool { return s.places.TryAcquire(1) }

// Release gives a place back.
func (s Semaphore) Release() { s.places.Release(1) }
