package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// kernelGrace is what a run may take beyond its limit: to wait its turn, start a kernel, and stop.
const kernelGrace = 5 * time.Minute

// StreamCode runs Python and emits its events. The code is interrupted if ctx ends.
func (h *Handle) StreamCode(ctx context.Context, request proto.RunCode, emit func(proto.CodeEvent) error) error {
	timeout := *cmp.Or(request.TimeoutMS, &h.svc.Config.Limits.ExecTimeoutMS)
	code := guest.Code{Code: request.Code, Context: cmp.Or(request.Context, proto.DefaultContext), Timeout: milliseconds(timeout), Env: h.session.env(), RunEnv: request.Env}
	if request.Code == "" {
		return proto.Errorf(proto.Invalid, "code is required")
	} else if err := cmp.Or(proto.CheckName("context", code.Context), proto.CheckEnv(request.Env), checkRange("timeout_ms", timeout, 0, 1000*maxSeconds)); err != nil {
		return err
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, code.Timeout+kernelGrace,
			proto.Errorf(proto.Timeout, "context %s is still busy, or the guest has stopped answering; interrupt or restart it", code.Context))
		defer cancel()
	}
	op := h.op(ops.Code, args{"context": code.Context, "code": clip(code.Code), "env_lengths": lengths(request.Env)})
	kept := h.keepResult(&op)
	return h.inGuest(ctx, op, func(inst *instance) error {
		return inst.agent.RunCode(ctx, code, func(event proto.CodeEvent) error {
			kept.addOutput(event.Type, []byte(event.Text))
			return emit(event)
		})
	})
}

// RunCode runs Python and returns what it gave. Each stream has exec's limit, and so have the displays together.
func (h *Handle) RunCode(ctx context.Context, request proto.RunCode) (proto.CodeResult, error) {
	const displayOverhead = 256
	limit := h.svc.Config.Limits.ExecOutputBytes
	result, room := proto.CodeResult{Displays: []proto.Display{}}, limit
	var stdout, stderr boundedOutput
	dropped := false
	err := h.StreamCode(ctx, request, func(event proto.CodeEvent) error {
		switch event.Type {
		case proto.EventStdout:
			stdout.add([]byte(event.Text), limit)
		case proto.EventStderr:
			stderr.add([]byte(event.Text), limit)
		case proto.EventEnd:
			result.CodeEnd = *event.End
		default:
			switch size := event.Display.Size() + displayOverhead; {
			case event.Type == proto.EventValue && size <= limit:
				result.Value = event.Display
			case size <= room:
				result.Displays, room = append(result.Displays, *event.Display), room-size
			default:
				dropped = true
			}
		}
		return nil
	})
	result.Stdout, _ = stdout.text()
	result.Stderr, _ = stderr.text()
	result.Truncated = result.Truncated || dropped || stdout.truncated || stderr.truncated
	return result, err
}

// CreateContext starts a kernel with variables of its own.
func (h *Handle) CreateContext(ctx context.Context, request proto.CreateContext) (made proto.Context, err error) {
	request.Name = cmp.Or(request.Name, "c"+snapshot.NewID(5))
	if err := cmp.Or(proto.CheckName("context", request.Name), proto.CheckEnv(request.Env)); err != nil {
		return made, err
	}
	entry := args{"context": request.Name, "cwd": clip(request.Cwd), "env_lengths": lengths(request.Env)}
	request.Env = merged(h.session.env(), request.Env)
	err = h.inGuest(ctx, h.op(ops.ContextCreate, entry), func(inst *instance) error {
		made, err = inst.agent.CreateContext(ctx, request)
		return err
	})
	return made, err
}

// Contexts lists the session's contexts.
func (h *Handle) Contexts(ctx context.Context) (list proto.ContextList, err error) {
	err = h.inGuest(ctx, h.op(ops.ContextList, nil), func(inst *instance) error {
		list.Contexts, err = inst.agent.Contexts(ctx)
		return err
	})
	return list, err
}

func (h *Handle) onContext(ctx context.Context, kind *ops.Op, op guest.Op, name string) error {
	return h.inGuest(ctx, h.op(kind, args{"context": clip(name)}), func(inst *instance) error { return inst.agent.OnContext(ctx, op, name) })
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
