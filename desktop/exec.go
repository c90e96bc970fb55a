package desktop

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/carrel-vm/carrel/desktop/action/command"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// Stream runs a command and emits all its events. The command waits for a slow reader, and is killed if ctx ends.
func (h *Handle) Stream(ctx context.Context, request proto.Exec, emit agent.Emit) error {
	return h.exec(ctx, request, command.Foreground, emit)
}

// StreamLogin is Stream in a login shell, and leaves the command running in the background if ctx ends.
func (h *Handle) StreamLogin(ctx context.Context, request proto.Exec, emit agent.Emit) error {
	return h.exec(ctx, request, command.Lingering, emit)
}

// Terminal is Stream for a person's login shell.
func (h *Handle) Terminal(ctx context.Context, size proto.TerminalSize, emit agent.Emit) error {
	env := map[string]string{"TERM": "xterm-256color"}
	request := proto.Exec{Argv: []string{"bash", "-l"}, Env: env, PTY: &size, OpenStdin: true, TimeoutMS: new(0)}
	return h.exec(ctx, request, command.Terminal, emit)
}

// Exec runs a command and returns its output, up to the limit.
func (h *Handle) Exec(ctx context.Context, request proto.Exec) (proto.ExecResult, error) {
	return command.Gather(h.limits().ExecOutputBytes, func(emit agent.Emit) error { return h.Stream(ctx, request, emit) })
}

// Start runs a command in the background, and returns its handle.
func (h *Handle) Start(ctx context.Context, request proto.Exec) (process proto.Process, err error) {
	err = h.exec(ctx, request, command.Background, func(event proto.ProcessEvent) error {
		process = *event.Process
		return nil
	})
	return process, err
}

// ExecOnce runs a command in a session of its own, which is then removed.
func (c *Caller) ExecOnce(ctx context.Context, request proto.OneShot) (proto.ExecResult, error) {
	if _, err := command.Plan(request.Exec, command.Foreground, c.limits()); err != nil {
		return proto.ExecResult{}, err
	}
	create := proto.CreateSession{Image: cmp.Or(request.Image, "headless"), Access: request.Access, WaitMS: request.WaitMS}
	h, err := c.create(ctx, creation{CreateSession: create, oneShot: true})
	if err != nil {
		return proto.ExecResult{}, err
	}
	defer h.session.EndOneShot(ctx)
	result, err := h.Exec(ctx, request.Exec)
	if err != nil && h.session.IsFrozen() {
		err = fmt.Errorf("session %s was frozen, and is kept: %w", h.session.ID(), err)
	}
	return result, err
}

func (h *Handle) exec(ctx context.Context, request proto.Exec, mode command.Mode, emit agent.Emit) error {
	planned, err := command.Plan(request, mode, h.limits())
	if err != nil {
		return err
	}
	planned.Env = proto.Merge(h.session.Env(), request.Env)
	planned.Keep = h.auth.HasKey(ctx)
	r, start := h.auth.ExecRequest(h.subject(), request), (*agent.Client).Exec
	r.Args["background"] = mode == command.Background
	if mode == command.Terminal {
		r.Op = ops.Terminal
	}
	if earlier := h.auth.Earlier(ctx); earlier != nil {
		// The guest knows whether it started the command.
		planned.ID, _ = earlier.Args["process"].(string)
		r.Args["repeats"], start = earlier.Seq, (*agent.Client).ExecAgain
	}
	r.Args["process"] = planned.ID
	kept := h.keepResult(&r)
	return h.inGuest(ctx, r, func(inst *instance.Instance) error {
		err := start(inst.Agent, ctx, planned, func(event proto.ProcessEvent) error {
			kept.AddOutput(event.Type, event.Data)
			if event.Exit != nil {
				kept.Exit = journal.ArgsOf(event.Exit)
			}
			return emit(event)
		})
		if proto.CodeOf(err) == proto.OutcomeUnknown {
			return fmt.Errorf("%w; if the command lives on, it is process %s", err, planned.ID)
		}
		return err
	})
}

// startEntrypoint is for a pending session.
func (h *Handle) startEntrypoint(ctx context.Context, image images.Image) error {
	argv := image.Entrypoint
	planned, err := command.Plan(proto.Exec{Argv: argv, User: image.EntrypointAs}, command.Background, h.limits())
	if err != nil {
		return fmt.Errorf("the image's entry point: %w", err)
	}
	planned.Env = proto.Merge(image.EntrypointEnv, h.session.Env())
	line := journal.Shorten(strings.Join(argv, " "))
	r := h.request(ops.Exec, journal.Args{"process": planned.ID, "command": line, "background": true, "entrypoint": true})
	r.Facts = policy.CommandFacts("", argv, "")
	return h.auth.Run(ctx, r, func() error {
		return h.session.VM().Agent.Exec(ctx, planned, func(proto.ProcessEvent) error { return nil })
	})
}

// keepResult has a request's entry end with what the caller then gives the result.
func (h *Handle) keepResult(r *auth.Request) *command.Kept {
	kept := command.Keep(h.auth.KeepsOutput(*r))
	r.Result = kept.Args
	return kept
}
