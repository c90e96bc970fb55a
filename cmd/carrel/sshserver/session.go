package sshserver

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

const (
	loginShell = `exec "$(command -v bash || echo sh)" -l`
	// exitFailed is what ssh exits with when the fault is not the command's.
	exitFailed = 255
)

// sshSession is a channel that runs one command, shell or subsystem.
type sshSession struct {
	server
	channel ssh.Channel
	request proto.Exec
	// output is set once a command runs.
	output  *carrel.Output
	started bool
	workers sync.WaitGroup
}

func (s server) serveSession(ctx context.Context, channel ssh.Channel, requests <-chan *ssh.Request) {
	c := &sshSession{server: s, channel: channel}
	c.request = proto.Exec{User: s.user, Env: map[string]string{}, OpenStdin: true, TimeoutMS: new(0)}
	defer c.workers.Wait()
	// Once the client has closed the channel, this kills the command.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for request := range requests {
		run, isServed := c.handle(ctx, request)
		_ = request.Reply(isServed, nil) // The client may have gone.
		if run != nil {
			c.workers.Go(func() { c.finish(run()) })
		}
	}
}

type windowSize struct{ Cols, Rows, Width, Height uint32 }

// terminal gives a size to a client that has none, as when its input is a pipe.
func (w windowSize) terminal() proto.TerminalSize {
	return proto.TerminalSize{Rows: cmp.Or(int(w.Rows), 24), Cols: cmp.Or(int(w.Cols), 80)}
}

// handle answers a request. If that starts something, run sees it to its end and gives its exit code.
func (c *sshSession) handle(ctx context.Context, request *ssh.Request) (run func() (int, error), isServed bool) {
	var text struct{ Value string }
	has := func(fields any) bool { return ssh.Unmarshal(request.Payload, fields) == nil }
	var variable struct{ Name, Value string }
	var size windowSize
	var terminal struct {
		Name                      string
		Cols, Rows, Width, Height uint32
		Modes                     string
	}
	switch kind := request.Type; {
	case kind == "window-change" && c.output != nil && has(&size):
		return nil, c.output.Resize(ctx, size.terminal()) == nil
	case kind == "signal" && c.output != nil && has(&text):
		return nil, c.output.Signal(ctx, text.Value) == nil
	case c.started:
		return nil, false
	case kind == "env" && has(&variable):
		// Clients send their locale unasked, and one that the guest lacks makes each program complain.
		if variable.Name != "LANG" && !strings.HasPrefix(variable.Name, "LC_") {
			c.request.Env[variable.Name] = variable.Value
		}
		return nil, true
	case kind == "pty-req" && has(&terminal):
		c.request.PTY = new(windowSize{Cols: terminal.Cols, Rows: terminal.Rows}.terminal())
		c.request.Env["TERM"] = terminal.Name
		return nil, true
	case kind == "shell":
		return c.start(ctx, loginShell), true
	case kind == "exec" && has(&text):
		return c.start(ctx, text.Value), true
	case kind == "subsystem" && has(&text) && text.Value == "sftp":
		c.started = true
		return func() (int, error) { return 0, c.serveFiles(ctx, c.channel) }, true
	}
	return nil, false
}

func (c *sshSession) start(ctx context.Context, command string) (run func() (int, error)) {
	c.started, c.request.Command = true, command
	output, err := c.session.Stream(ctx, c.request)
	if err != nil {
		return func() (int, error) { return 0, err }
	}
	c.output = output
	return func() (int, error) {
		defer output.Close()
		fed := make(chan error, 1)
		// This ends with the channel. It fails too once the command has ended, and then nothing is lost.
		c.workers.Go(func() {
			if err := output.Feed(ctx, c.channel); proto.CodeOf(err) == proto.Denied {
				fed <- err
				_ = output.Close() // The command would wait for ever.
			}
		})
		exit, err := output.Copy(c.channel, c.channel.Stderr())
		if len(fed) > 0 {
			return 0, <-fed
		}
		if exit.OutOfMemory {
			complain(c.channel.Stderr(), proto.OutOfMemoryMessage)
		}
		return exit.ExitCode, err
	}
}

func (c *sshSession) finish(code int, err error) {
	if err != nil && !errors.Is(err, io.EOF) {
		complain(c.channel.Stderr(), err)
		code = exitFailed
	}
	// These fail only if the client has gone.
	_ = c.channel.CloseWrite()
	_, _ = c.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(code)}))
	_ = c.channel.Close()
}
