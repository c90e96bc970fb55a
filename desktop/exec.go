package desktop

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/input/typing"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	maxTerminalSide = 10_000
	// maxJournalled bounds a command line in the journal.
	maxJournalled = 16 << 10
	maxKeptOutput = 64 << 10
)

func checkTerminal(size proto.TerminalSize) error {
	return cmp.Or(checkRange("rows", size.Rows, 1, maxTerminalSide), checkRange("cols", size.Cols, 1, maxTerminalSide))
}

// command checks a request, and gives it its defaults.
func (s *Service) command(r proto.Exec, background bool) (guest.Exec, error) {
	command := guest.Exec{
		ID: "p" + snapshot.NewID(5), Argv: r.Argv, Cwd: r.Cwd, Env: r.Env, User: r.User,
		Stdin: []byte(r.Stdin), OpenStdin: r.OpenStdin, PTY: r.PTY, Background: background,
	}
	if (r.Command == "") == (len(r.Argv) == 0) {
		return command, proto.Errorf(proto.Invalid, "give command or argv, and not both")
	} else if r.Command != "" {
		// The dashes keep a command that starts with one from being taken for an option.
		command.Argv, command.Shell = []string{"bash", "-c", "--", r.Command}, true
	}
	timeout := s.Config.Limits.ExecTimeoutMS
	if background {
		timeout = 0
	}
	timeout = *cmp.Or(r.TimeoutMS, &timeout)
	command.Timeout = milliseconds(timeout)
	err := cmp.Or(proto.CheckArgv(command.Argv), proto.CheckEnv(r.Env), checkRange("timeout_ms", timeout, 0, 1000*maxSeconds))
	if r.PTY != nil {
		err = cmp.Or(err, checkTerminal(*r.PTY))
	}
	return command, err
}

// manner is how a command is run, beyond what its request says.
type manner struct{ background, terminal, lingering bool }

// LoginShell is what comes before a lingering command's line, in its argv.
func LoginShell() []string { return []string{"bash", "-l", "-c", "--"} }

func (h *Handle) run(ctx context.Context, request proto.Exec, how manner, emit agent.Emit) error {
	command, err := h.svc.command(request, how.background)
	if err != nil {
		return err
	}
	kind := ops.Exec
	if how.terminal {
		kind, command.Shell = ops.Terminal, true
	} else if command.Linger = how.lingering; how.lingering && request.Command != "" {
		command.Argv = append(LoginShell(), request.Command)
	}
	command.Env, command.Keep = merged(h.session.env(), request.Env), h.attemptOf(ctx) != nil
	entry := args{
		"process": command.ID, "cwd": request.Cwd, "user": request.User, "background": how.background,
		"env_lengths": lengths(request.Env), "stdin_length": len(request.Stdin),
	}
	op := h.op(kind, entry)
	h.describeCommand(&op, request)
	start := (*agent.Client).Exec
	if earlier := h.earlier(ctx); earlier != nil {
		command.ID, _ = earlier.Args["process"].(string)
		start, entry["process"], entry["repeats"] = (*agent.Client).ExecAgain, command.ID, earlier.Seq
	}
	kept := h.keepResult(&op)
	return h.inGuest(ctx, op, func(inst *instance) error {
		err := start(inst.agent, ctx, command, func(event proto.ProcessEvent) error {
			if kept.addOutput(event.Type, event.Data); event.Exit != nil {
				kept.fields = fieldsOf(event.Exit)
			}
			return emit(event)
		})
		if proto.CodeOf(err) == proto.Unsupported && h.earlier(ctx) != nil {
			err = proto.Errorf(proto.OutcomeUnknown, "the command was cut off, and this session's guest agent is too old to say whether it ran")
		}
		if proto.CodeOf(err) == proto.OutcomeUnknown {
			return fmt.Errorf("%w; if the command lives on, it is process %s", err, command.ID)
		}
		return err
	})
}

// describeCommand gives an operation its command: whole for the policy, and for the journal without typed text.
func (h *Handle) describeCommand(op *operation, request proto.Exec) {
	op.facts = policy.CommandFacts(request.Command, request.Argv, request.Stdin)
	line, text := op.facts.Command, request.Stdin
	// These doors' clients type by running a command. Such a command is text, which the policy may have the journal keep.
	if (h.door == DoorOSWorld || h.door == DoorE2B) && typing.Types(line) {
		text = line + request.Stdin
		if request.Command != "" {
			request.Command = typing.HideLine(request.Command)
		} else {
			request.Argv = typing.HideArgv(request.Argv)
		}
	}
	if !h.who.IsPerson() {
		op.text = text
	}
	if request.Command != "" {
		op.args["command"] = clip(request.Command)
		return
	}
	argv := make([]string, len(request.Argv))
	for i, arg := range request.Argv {
		argv[i] = clip(arg)
	}
	op.args["argv"] = argv
}

// startEntrypoint is for a session that is not yet registered, so that none is ever seen without its entry point.
func (h *Handle) startEntrypoint(ctx context.Context, argv []string, user string) error {
	command, err := h.svc.command(proto.Exec{Argv: argv, User: user}, true)
	if err != nil {
		return fmt.Errorf("the image's entry point: %w", err)
	}
	line := strings.Join(argv, " ")
	op := h.op(ops.Exec, args{"process": command.ID, "command": clip(line), "background": true, "entrypoint": true})
	command.Env, op.facts = h.session.env(), policy.CommandFacts("", argv, "")
	return h.pass(ctx, op, func() error {
		return h.session.inst.agent.Exec(ctx, command, func(proto.ProcessEvent) error { return nil })
	})
}

// keptResult is what the journal has of a run.
type keptResult struct {
	fields args
	// output is nil unless the policy keeps it.
	output map[string]*boundedOutput
}

func (h *Handle) keepResult(op *operation) *keptResult {
	k := &keptResult{}
	// A terminal echoes what a person types.
	if h.svc.levels(*op).Keeping().Output == policy.Keep && !h.who.IsPerson() {
		k.output = map[string]*boundedOutput{proto.EventStdout: {}, proto.EventStderr: {}}
	}
	op.result = func() args {
		for stream, output := range k.output {
			text, _ := output.text()
			if k.fields = merged(k.fields, args{stream: text}); output.truncated {
				k.fields["truncated"] = true
			}
		}
		return k.fields
	}
	return k
}

func (k *keptResult) addOutput(stream string, data []byte) {
	if output := k.output[stream]; output != nil {
		output.add(data, maxKeptOutput)
	}
}

func clip(text string) string {
	if len(text) > maxJournalled {
		return fmt.Sprintf("%s… (%d bytes)", text[:maxJournalled], len(text))
	}
	return text
}

// Stream runs a command and emits all its events. The command waits for a slow reader, and is killed if ctx ends.
func (h *Handle) Stream(ctx context.Context, request proto.Exec, emit agent.Emit) error {
	return h.run(ctx, request, manner{}, emit)
}

// StreamLogin is Stream in a login shell, and leaves the command running in the background if ctx ends.
func (h *Handle) StreamLogin(ctx context.Context, request proto.Exec, emit agent.Emit) error {
	return h.run(ctx, request, manner{lingering: true}, emit)
}

// Terminal is Stream for a person's login shell.
func (h *Handle) Terminal(ctx context.Context, size proto.TerminalSize, emit agent.Emit) error {
	return h.run(ctx, proto.Exec{Argv: []string{"bash", "-l"}, Env: map[string]string{"TERM": "xterm-256color"}, PTY: &size, OpenStdin: true, TimeoutMS: new(0)}, manner{terminal: true}, emit)
}

// Exec runs a command and returns its output, up to the limit.
func (h *Handle) Exec(ctx context.Context, request proto.Exec) (result proto.ExecResult, err error) {
	limit := h.svc.Config.Limits.ExecOutputBytes
	var stdout, stderr boundedOutput
	err = h.Stream(ctx, request, func(event proto.ProcessEvent) error {
		switch event.Type {
		case proto.EventStdout:
			stdout.add(event.Data, limit)
		case proto.EventStderr:
			stderr.add(event.Data, limit)
		case proto.EventGap:
			result.Truncated = true
		case proto.EventExit:
			result.Exit = *event.Exit
		}
		return nil
	})
	result.Stdout, result.StdoutBytes = stdout.text()
	result.Stderr, result.StderrBytes = stderr.text()
	result.Truncated = result.Truncated || stdout.truncated || stderr.truncated
	return result, err
}

type boundedOutput struct {
	data      []byte
	truncated bool
}

func (o *boundedOutput) add(data []byte, limit int) {
	room := limit - len(o.data)
	o.data, o.truncated = append(o.data, data[:min(room, len(data))]...), o.truncated || len(data) > room
}

// text also returns the bytes if text cannot hold them exactly. A character cut by the limit is dropped.
func (o *boundedOutput) text() (string, []byte) {
	for cut := 0; cut < utf8.UTFMax && cut <= len(o.data) && (cut == 0 || o.truncated); cut++ {
		if whole := o.data[:len(o.data)-cut]; utf8.Valid(whole) {
			return string(whole), nil
		}
	}
	return string(o.data), o.data
}

// ExecOnce runs a command in a session of its own, which is then removed.
func (c *Caller) ExecOnce(ctx context.Context, request proto.OneShot) (proto.ExecResult, error) {
	if _, err := c.svc.command(request.Exec, false); err != nil {
		return proto.ExecResult{}, err
	}
	h, err := c.create(ctx, proto.CreateSession{Image: cmp.Or(request.Image, "headless"), Access: request.Access, WaitMS: request.WaitMS}, true)
	if err != nil {
		return proto.ExecResult{}, err
	}
	defer h.session.endOneShot(ctx)
	result, err := h.Exec(ctx, request.Exec)
	if err != nil && h.session.isFrozen() {
		err = fmt.Errorf("session %s was frozen, and is kept: %w", h.session.id, err)
	}
	return result, err
}

// Start runs a command in the background, and returns its handle.
func (h *Handle) Start(ctx context.Context, request proto.Exec) (process proto.Process, err error) {
	err = h.run(ctx, request, manner{background: true}, func(event proto.ProcessEvent) error {
		process = *event.Process
		return nil
	})
	return process, err
}

// Processes lists the session's commands.
func (h *Handle) Processes(ctx context.Context) (list []proto.Process, err error) {
	err = h.inGuest(ctx, h.op(ops.ProcessList, nil), func(inst *instance) error {
		list, err = inst.agent.Processes(ctx)
		return err
	})
	return list, err
}

// Attach emits a command's events, with what is kept of its output from offset on. It never holds the command up.
func (h *Handle) Attach(ctx context.Context, process string, offset int64, emit agent.Emit) error {
	if offset < 0 {
		return proto.Errorf(proto.Invalid, "offset %d must not be negative", offset)
	}
	op := h.op(ops.ProcessAttach, args{"process": process, "offset": offset})
	ctx, done := h.whileAllowed(ctx, op)
	defer done()
	return h.inGuest(ctx, op, func(inst *instance) error {
		return inst.agent.Attach(ctx, process, offset, emit)
	})
}

// Signal signals a command.
func (h *Handle) Signal(ctx context.Context, process, signal string) error {
	return h.inGuest(ctx, h.op(ops.ProcessSignal, args{"process": process, "signal": clip(signal)}), func(inst *instance) error {
		return inst.agent.Signal(ctx, process, signal)
	})
}

// Stdin writes to a command's standard input. length is -1 if it is not known.
func (h *Handle) Stdin(ctx context.Context, process string, data io.Reader, length int64, thenClose bool) error {
	entry := args{"process": process, "close": thenClose}
	if !h.who.IsPerson() {
		entry["stdin_length"] = length
	}
	return h.inGuest(ctx, h.op(ops.ProcessStdin, entry), func(inst *instance) error {
		return inst.agent.Stdin(ctx, process, data, thenClose)
	})
}

// ResizeTerminal sets the size of a command's terminal.
func (h *Handle) ResizeTerminal(ctx context.Context, process string, size proto.TerminalSize) error {
	if err := checkTerminal(size); err != nil {
		return err
	}
	return h.inGuest(ctx, h.op(ops.ProcessResize, args{"process": process, "rows": size.Rows, "cols": size.Cols}), func(inst *instance) error {
		return inst.agent.ResizeTerminal(ctx, process, size)
	})
}
