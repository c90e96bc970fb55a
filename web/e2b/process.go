package e2b

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-vm/carrel/desktop/action/command"
	"github.com/carrel-vm/carrel/proto"
)

const processService = "/process.Process/"

// loginShell is how the SDKs run a line.
var loginShell = []string{"/bin/bash", "-l", "-c"}

type terminal struct{ Size proto.TerminalSize }

type starting struct {
	Process struct {
		Cmd, Cwd string
		Args     []string
		Envs     map[string]string
	}
	PTY   *terminal
	Stdin *bool
}

// selection is what the calls about a process take.
type selection struct {
	Process struct {
		PID int
		Tag string
	}
	Input  struct{ Stdin, PTY []byte }
	Signal string
	PTY    terminal
}

func event(kind string, fields object) object { return object{"event": object{kind: fields}} }

func (d *door) routeProcesses() {
	keepAlive := event("keepalive", object{})
	streaming(d, processService+"Start", keepAlive, d.start)
	attach := func(ctx context.Context, c call, in *selection, send func(object) error) error {
		p, err := c.find(ctx, in)
		if err != nil {
			return err
		}
		return c.Attach(ctx, p.ID, p.Written, relay(p.PTY, send))
	}
	streaming(d, processService+"Connect", keepAlive, attach)
	unary(d, processService+"List", listProcesses)
	onProcess := func(name string, do func(ctx context.Context, c call, id string, in *selection) error) {
		unary(d, processService+name, func(ctx context.Context, c call, in *selection) (object, error) {
			p, err := c.find(ctx, in)
			if err != nil {
				return nil, err
			}
			if err = do(ctx, c, p.ID, in); proto.CodeOf(err) == proto.Conflict {
				// It may have ended in between.
				_, gone := c.find(ctx, in)
				err = cmp.Or(gone, err)
			}
			return nil, err
		})
	}
	onProcess("SendInput", func(ctx context.Context, c call, id string, in *selection) error {
		data := append(in.Input.Stdin, in.Input.PTY...)
		return c.Stdin(ctx, id, bytes.NewReader(data), int64(len(data)), false)
	})
	onProcess("CloseStdin", func(ctx context.Context, c call, id string, _ *selection) error {
		return c.Stdin(ctx, id, bytes.NewReader(nil), 0, true)
	})
	onProcess("SendSignal", func(ctx context.Context, c call, id string, in *selection) error {
		return c.Signal(ctx, id, strings.TrimPrefix(in.Signal, "SIGNAL_"))
	})
	onProcess("Update", func(ctx context.Context, c call, id string, in *selection) error {
		return c.ResizeTerminal(ctx, id, in.PTY.Size)
	})
}

func (d *door) start(ctx context.Context, c call, in *starting, send func(object) error) error {
	p := in.Process
	// The library has checked the header. Without one there is no limit.
	timeout, _ := strconv.Atoi(c.header.Get("Connect-Timeout-Ms"))
	request := proto.Exec{
		Argv:      append([]string{p.Cmd}, p.Args...),
		Cwd:       p.Cwd,
		Env:       p.Envs,
		User:      c.user(),
		OpenStdin: !isFalse(in.Stdin),
		TimeoutMS: &timeout,
	}
	// A policy's rules about commands are about the line.
	if line := afterPrefix(request.Argv, loginShell); line != "" {
		request.Argv, request.Command = nil, line
	}
	if in.PTY != nil {
		request.PTY = &in.PTY.Size
	} else if c.Info().Width > 0 && cmp.Or(p.Envs["DISPLAY"], ownDisplay) == ownDisplay {
		var err error
		if request.Command, err = d.streamCommand(c, request.Command); err != nil {
			return err
		}
		if done, err := c.standIn(ctx, &request); err != nil {
			return err
		} else if done {
			return cmp.Or(send(event("start", object{})), send(endEvent(proto.Exit{})))
		}
	}
	return c.StreamLogin(ctx, request, relay(in.PTY != nil, send))
}

// afterPrefix gives the one word that follows a prefix, or "".
func afterPrefix(argv, prefix []string) string {
	if len(argv) != len(prefix)+1 || !slices.Equal(argv[:len(prefix)], prefix) {
		return ""
	}
	return argv[len(prefix)]
}

func endEvent(exit proto.Exit) object {
	code := exit.ExitCode
	end := object{"exitCode": code, "exited": true, "status": fmt.Sprint("exit status ", code)}
	if code != 0 {
		end["error"] = end["status"]
	}
	if code != 0 && exit.OutOfMemory {
		end["error"] = fmt.Sprint(end["status"], ". ", proto.OutOfMemoryMessage)
	}
	return event("end", end)
}

func relay(onTerminal bool, send func(object) error) func(proto.ProcessEvent) error {
	return func(e proto.ProcessEvent) error {
		switch {
		case e.Type == proto.EventStart:
			return send(event("start", object{"pid": e.Process.PID}))
		case e.Type == proto.EventGap:
			e.Type, e.Data = proto.EventStderr, fmt.Appendf(nil, "[%d bytes of output were dropped]\n", e.Lost)
		case e.Type == proto.EventExit && e.Exit.TimedOut:
			return proto.Errorf(proto.Timeout, "the command ran out of time, and was killed")
		case e.Type == proto.EventExit:
			return send(endEvent(*e.Exit))
		}
		if onTerminal {
			e.Type = "pty"
		}
		return send(event("data", object{e.Type: e.Data}))
	}
}

func (c call) running(ctx context.Context) ([]proto.Process, error) {
	list, err := c.Processes(ctx)
	return slices.DeleteFunc(list, func(p proto.Process) bool { return p.Exit != nil || len(p.Argv) == 0 }), err
}

func (c call) find(ctx context.Context, in *selection) (proto.Process, error) {
	if in.Process.Tag != "" {
		return proto.Process{}, notServed("processes by tag")
	}
	list, err := c.running(ctx)
	if i := slices.IndexFunc(list, func(p proto.Process) bool { return p.PID == in.Process.PID }); i >= 0 {
		return list[i], nil
	}
	missing := proto.Errorf(proto.NotFound, "no command with the pid %d is running", in.Process.PID)
	return proto.Process{}, cmp.Or(err, missing)
}

func listProcesses(ctx context.Context, c call, _ *none) (object, error) {
	list, err := c.running(ctx)
	shown := make([]object, len(list))
	for i, p := range list {
		if line := afterPrefix(p.Argv, command.LoginShell()); line != "" {
			p.Argv = append(slices.Clone(loginShell), line)
		}
		shown[i] = object{"pid": p.PID, "config": object{"cmd": p.Argv[0], "args": p.Argv[1:]}}
	}
	return object{"processes": shown}, err
}
