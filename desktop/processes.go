package desktop

import (
	"context"
	"io"

	"github.com/carrel-vm/carrel/desktop/action/command"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Processes lists the session's commands.
func (h *Handle) Processes(ctx context.Context) (list []proto.Process, err error) {
	err = h.inGuest(ctx, h.request(ops.ProcessList, nil), func(inst *instance.Instance) (err error) {
		list, err = inst.Agent.Processes(ctx)
		return err
	})
	return list, err
}

// Measure says what the guest has in use. Whoever may list its commands may know that.
func (h *Handle) Measure(ctx context.Context) (used guest.Resources, err error) {
	r := h.request(ops.ProcessList, journal.Args{"resources": true})
	err = h.inGuest(ctx, r, func(inst *instance.Instance) (err error) {
		used, err = inst.Agent.Measure(ctx)
		return err
	})
	return used, err
}

// Attach emits a command's events, with what is kept of its output from offset on. It never holds the command up.
func (h *Handle) Attach(ctx context.Context, process string, offset int64, emit agent.Emit) error {
	if offset < 0 {
		return proto.Errorf(proto.Invalid, "offset %d must not be negative", offset)
	}
	r := h.request(ops.ProcessAttach, journal.Args{"process": process, "offset": offset})
	ctx, done := h.auth.WhileAllowed(ctx, r)
	defer done()
	return h.inGuest(ctx, r, func(inst *instance.Instance) error { return inst.Agent.Attach(ctx, process, offset, emit) })
}

// Signal signals a command.
func (h *Handle) Signal(ctx context.Context, process, signal string) error {
	r := h.request(ops.ProcessSignal, journal.Args{"process": process, "signal": journal.Shorten(signal)})
	return h.inGuest(ctx, r, func(inst *instance.Instance) error { return inst.Agent.Signal(ctx, process, signal) })
}

// Stdin writes to a command's standard input. length is -1 if it is not known.
func (h *Handle) Stdin(ctx context.Context, process string, data io.Reader, length int64, thenClose bool) error {
	r := h.request(ops.ProcessStdin, journal.Args{"process": process, "close": thenClose})
	if !h.auth.Who.IsPerson() {
		r.Args["stdin_length"] = length
	}
	return h.inGuest(ctx, r, func(inst *instance.Instance) error {
		return inst.Agent.Stdin(ctx, process, data, thenClose)
	})
}

// ResizeTerminal sets the size of a command's terminal.
func (h *Handle) ResizeTerminal(ctx context.Context, process string, size proto.TerminalSize) error {
	if err := command.CheckTerminal(size); err != nil {
		return err
	}
	r := h.request(ops.ProcessResize, journal.Args{"process": process, "rows": size.Rows, "cols": size.Cols})
	return h.inGuest(ctx, r, func(inst *instance.Instance) error { return inst.Agent.ResizeTerminal(ctx, process, size) })
}
