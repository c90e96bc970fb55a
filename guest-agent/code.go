package agent

import (
	"context"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

func (a *agent) routeCode() {
	a.handlers[guest.OpPreload] = with(func(ctx context.Context, _ *call, modules []string) (any, error) {
		return nil, a.contexts.Preload(ctx, modules)
	})
	a.handlers[guest.OpCode] = with(a.runCode)
	a.handlers[guest.OpContexts] = func(context.Context, *call) (any, error) { return a.contexts.List(), nil }
	a.handlers[guest.OpContextCreate] = with(func(ctx context.Context, _ *call, spec proto.CreateContext) (any, error) {
		return a.contexts.Create(ctx, spec)
	})
	a.handlers[guest.OpCodeIn] = a.handlers[guest.OpCode]
	a.handlers[guest.OpContextCreateIn] = a.handlers[guest.OpContextCreate]
	a.handlers[guest.OpContextRestart] = with(func(ctx context.Context, _ *call, name string) (any, error) {
		return nil, a.contexts.Restart(ctx, name)
	})
	a.handlers[guest.OpContextDelete] = with(func(_ context.Context, _ *call, name string) (any, error) {
		return nil, a.contexts.Delete(name)
	})
	a.handlers[guest.OpInterrupt] = with(func(_ context.Context, _ *call, name string) (any, error) {
		return nil, a.contexts.Interrupt(name)
	})
}

func (a *agent) runCode(ctx context.Context, c *call, request guest.Code) (any, error) {
	run, err := a.contexts.Run(ctx, request)
	if err != nil {
		return nil, err
	}
	// As with a command, code that has lost the whole link runs on, and code whose caller has hung up does not.
	if err = run.Copy(ctx, c.Out()); err != nil && !c.Stream.Session().IsClosed() {
		run.Stop()
	}
	return nil, err
}
