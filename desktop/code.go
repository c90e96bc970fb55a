package desktop

import (
	"cmp"
	"context"

	"github.com/carrel-vm/carrel/desktop/action/command"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// StreamCode runs code and emits its events. The code is interrupted if ctx ends.
func (h *Handle) StreamCode(ctx context.Context, request proto.RunCode, emit func(proto.CodeEvent) error) error {
	code, err := command.PlanCode(request, h.limits())
	if err != nil {
		return err
	}
	code.Env = h.session.Env()
	ctx, cancel := command.BoundCode(ctx, code)
	defer cancel()
	r := h.request(ops.Code, journal.Args{
		"context": code.Context, "code": journal.Shorten(code.Code), "env_lengths": journal.Lengths(request.Env),
	})
	kept := h.keepResult(&r)
	return h.inGuest(ctx, r, func(inst *instance.Instance) error {
		return inst.Agent.RunCode(ctx, code, func(event proto.CodeEvent) error {
			kept.AddOutput(event.Type, []byte(event.Text))
			return emit(event)
		})
	})
}

// RunCode runs code and returns what it gave. Each stream has exec's limit, and so have the displays together.
func (h *Handle) RunCode(ctx context.Context, request proto.RunCode) (proto.CodeResult, error) {
	return command.GatherCode(h.limits().ExecOutputBytes, func(emit func(proto.CodeEvent) error) error {
		return h.StreamCode(ctx, request, emit)
	})
}

// CreateContext starts a kernel with variables of its own.
func (h *Handle) CreateContext(ctx context.Context, request proto.CreateContext) (made proto.Context, err error) {
	request.Name = cmp.Or(request.Name, "c"+snapshot.NewID(5))
	if err := cmp.Or(request.Language.Check(), proto.CheckName("context", request.Name), proto.CheckEnv(request.Env)); err != nil {
		return made, err
	}
	r := h.request(ops.ContextCreate, journal.Args{
		"context": request.Name, "cwd": journal.Shorten(request.Cwd), "env_lengths": journal.Lengths(request.Env),
		"language": cmp.Or(request.Language, proto.Python),
	})
	request.Env = proto.Merge(h.session.Env(), request.Env)
	err = h.inGuest(ctx, r, func(inst *instance.Instance) (err error) {
		made, err = inst.Agent.CreateContext(ctx, request)
		return err
	})
	return made, err
}

// Contexts lists the session's contexts.
func (h *Handle) Contexts(ctx context.Context) (list proto.ContextList, err error) {
	err = h.inGuest(ctx, h.request(ops.ContextList, nil), func(inst *instance.Instance) (err error) {
		list.Contexts, err = inst.Agent.Contexts(ctx)
		return err
	})
	return list, err
}

func (h *Handle) onContext(ctx context.Context, op *ops.Op, call guest.Op, name string) error {
	r := h.request(op, journal.Args{"context": journal.Shorten(name)})
	return h.inGuest(ctx, r, func(inst *instance.Instance) error { return inst.Agent.OnContext(ctx, call, name) })
}

// Interrupt raises KeyboardInterrupt in the code that a context is running.
func (h *Handle) Interrupt(ctx context.Context, name string) error {
	return h.onContext(ctx, ops.Interrupt, guest.OpInterrupt, name)
}

// RestartContext gives a context a new kernel, with no variables.
func (h *Handle) RestartContext(ctx context.Context, name string) error {
	return h.onContext(ctx, ops.ContextRestart, guest.OpContextRestart, name)
}

// DeleteContext ends a context.
func (h *Handle) DeleteContext(ctx context.Context, name string) error {
	return h.onContext(ctx, ops.ContextDelete, guest.OpContextDelete, name)
}
