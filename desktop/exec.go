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
	"github.com/carrel-vm/carrel/input/typing"
	"github.com/carrel-vm/carrel/proto"
)

// maxKeptOutput bounds each stream of a command's that the journal keeps.
const maxKeptOutput = 64 << 10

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
	r, start := h.execRequest(request, mode), (*agent.Client).Exec
	if earlier := h.auth.Earlier(ctx); earlier != nil {
		// The guest knows whether it started the command.
		planned.ID, _ = earlier.Args["process"].(string)
		r.Args["repeats"], start = earlier.Seq, (*agent.Client).ExecAgain
	}
	r.Args["process"] = planned.ID
	kept := h.keepResult(&r)
	return h.inGuest(ctx, r, func(inst *instance.Instance) error {
		err := start(inst.Agent, ctx, planned, func(event proto.ProcessEvent) error {
			kept.addOutput(event.Type, event.Data)
			if event.Exit != nil {
				kept.exit = journal.ArgsOf(event.Exit)
			}
			return emit(event)
		})
		if proto.CodeOf(err) == proto.OutcomeUnknown {
			return fmt.Errorf("%w; if the command lives on, it is process %s", err, planned.ID)
		}
		return err
	})
}

// execRequest has a command whole for the policy, and for the journal without typed text.
func (h *Handle) execRequest(e proto.Exec, mode command.Mode) auth.Request {
	r := h.request(ops.Exec, journal.Args{
		"cwd": e.Cwd, "user": e.User, "background": mode == command.Background,
		"env_lengths": journal.Lengths(e.Env), "stdin_length": len(e.Stdin),
	})
	if mode == command.Terminal {
		r.Op = ops.Terminal
	}
	r.Facts = policy.CommandFacts(e.Command, e.Argv, e.Stdin)
	text := e.Stdin
	// These doors' clients type by running a command. Such a command is text, which the policy may have the journal keep.
	if door := h.auth.Door; (door == auth.DoorOSWorld || door == auth.DoorE2B) && typing.Types(r.Facts.Command) {
		text = r.Facts.Command + e.Stdin
		if e.Command != "" {
			e.Command = typing.HideLine(e.Command)
		} else {
			e.Argv = typing.HideArgv(e.Argv)
		}
	}
	if !h.auth.Who.IsPerson() {
		r.Text = text
	}
	if e.Command != "" {
		r.Args["command"] = journal.Shorten(e.Command)
		return r
	}
	argv := make([]string, len(e.Argv))
	for i, arg := range e.Argv {
		argv[i] = journal.Shorten(arg)
	}
	r.Args["argv"] = argv
	return r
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

// keptResult is what the journal has of a run.
type keptResult struct {
	exit journal.Args
	// output is nil unless the policy keeps it.
	output *command.Output
}

// keepResult has a request's entry end with what the caller then gives the result.
func (h *Handle) keepResult(r *auth.Request) *keptResult {
	kept := &keptResult{}
	if h.auth.KeepsOutput(*r) {
		kept.output = &command.Output{Limit: maxKeptOutput}
	}
	r.Result = kept.args
	return kept
}

func (k *keptResult) addOutput(eventType string, data []byte) {
	if k.output != nil {
		k.output.Add(eventType, data)
	}
}

func (k *keptResult) args() journal.Args {
	if k.output == nil {
		return k.exit
	}
	stdout, stderr, truncated := k.output.Text()
	args := proto.Merge(k.exit, journal.Args{proto.EventStdout: stdout, proto.EventStderr: stderr})
	if truncated {
		args["truncated"] = true
	}
	return args
}
