package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const maxShownArgv = 1024

// Command is a child with its standard streams.
type Command struct {
	// Child is nil if the program could not be run.
	Child *Child

	info     proto.Process
	out      *output
	streams  *streams
	stdinMu  sync.Mutex
	timedOut atomic.Bool
}

// Run starts a command. A program that cannot be run gives a command that has failed as it would in a shell.
func (s *Spawner) Run(request guest.Exec) (*Command, error) { return s.run(request, nil) }

func (s *Spawner) run(request guest.Exec, prepare func() error) (*Command, error) {
	c := &Command{
		info: proto.Process{
			ID:        request.ID,
			Argv:      shorten(request.Argv),
			PTY:       request.PTY != nil,
			StartedAt: time.Now().UTC(),
		},
		out: newOutput(!request.Background),
	}
	account, err := LookUp(request.User)
	if err != nil {
		return nil, err
	}
	if c.streams, err = openStreams(request, account); err != nil {
		return nil, err
	}
	c.Child, err = s.spawnAs(account, Spec{
		Argv:     request.Argv,
		Cwd:      request.Cwd,
		Env:      request.Env,
		Files:    c.streams.child,
		Terminal: c.info.PTY,
		Shell:    request.Shell,
		prepare:  prepare,
	})
	closeAll(c.streams.child...)
	if err != nil {
		closeAll(c.streams.stdin, c.streams.stdout, c.streams.stderr)
		var failure ProgramError
		if !errors.As(err, &failure) {
			return nil, err
		}
		c.out.write(true, fmt.Appendf(nil, "%.4000s\n", failure.Error()))
		c.out.exit = &proto.Exit{ExitCode: failure.Code}
		return c, nil
	}
	c.info.PID = c.Child.visiblePID
	if c.streams.stdin != nil {
		c.stdinMu.Lock() // Taken here, so that later input cannot overtake the request's own.
		go c.feed(request)
	}
	go c.supervise(request.Timeout)
	return c, nil
}

func shorten(argv []string) []string {
	var shown []string
	room := maxShownArgv
	for _, arg := range argv {
		if len(arg) >= room {
			return append(shown, strings.ToValidUTF8(arg[:room], "")+"…")
		}
		shown = append(shown, arg)
		room -= len(arg) + 1
	}
	return shown
}

func (c *Command) feed(request guest.Exec) {
	defer c.stdinMu.Unlock()
	if len(request.Stdin) > 0 {
		_, _ = c.streams.stdin.Write(request.Stdin) // A program need not read its input.
	}
	if !request.OpenStdin && !c.info.PTY {
		closeAll(c.streams.stdin)
	}
}

// supervise ends the command when its first process ends, though others may still hold its pipes.
func (c *Command) supervise(timeout time.Duration) {
	var drained sync.WaitGroup
	collect := func(file *os.File, stderr bool) {
		if file != nil {
			drained.Add(1)
			go pump(file, drained.Done, func(data []byte) { c.out.write(stderr, data) })
		}
	}
	collect(c.streams.stdout, false)
	collect(c.streams.stderr, true)
	if timeout > 0 {
		timer := time.AfterFunc(timeout, func() {
			select {
			case <-c.Child.Done:
			default:
				c.timedOut.Store(true)
				c.Child.Kill()
			}
		})
		defer timer.Stop()
	}
	<-c.Child.Done
	c.streams.interrupt()
	drained.Wait()
	exit := &proto.Exit{ExitCode: c.Child.Code, TimedOut: c.timedOut.Load(), OutOfMemory: c.Child.MemoryKills() > 0}
	c.out.update(func() { c.out.exit = exit })
}

// Info describes the command as it is now.
func (c *Command) Info() proto.Process {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	info := c.info
	info.Written, info.Exit = c.out.end, c.out.exit
	return info
}

// Read waits for the output at offset, or returns the exit if there will be no more. The chunk starts
// later than offset if that part has been dropped. The owner's reads are what lets the command go on.
func (c *Command) Read(ctx context.Context, offset int64, owner bool) (Chunk, *proto.Exit, error) {
	return c.out.read(ctx, offset, owner)
}

// Disown lets the command run on with no one reading.
func (c *Command) Disown() { c.out.update(func() { c.out.owned = false }) }

func (c *Command) checkRunning() error {
	if c.Child != nil {
		select {
		case <-c.Child.Done:
		default:
			return nil
		}
	}
	return proto.Errorf(proto.Conflict, "process %s has ended", c.info.ID)
}

// Signal signals the command's process group. KILL also reaches what has left the group.
func (c *Command) Signal(name string) error {
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG"))
	if signal == 0 {
		return proto.Errorf(proto.Invalid, "unknown signal %s; use a name such as TERM, INT or KILL", proto.Quote(name))
	}
	if err := c.checkRunning(); err != nil {
		return err
	}
	if signal == unix.SIGKILL {
		c.Child.Kill()
		return nil
	}
	return unix.Kill(-c.Child.PID, signal)
}

// Input copies r to the command's standard input, then ends that input if asked to.
func (c *Command) Input(r io.Reader, thenClose bool) error {
	if err := c.checkRunning(); err != nil {
		return err
	}
	closed := proto.Errorf(proto.Conflict, "the standard input of process %s is closed; open_stdin keeps it open",
		c.info.ID)
	if c.streams.stdin == nil {
		return closed
	}
	c.stdinMu.Lock()
	defer c.stdinMu.Unlock()
	_, err := io.Copy(c.streams.stdin, r)
	switch {
	case err != nil || !thenClose:
	case c.info.PTY:
		_, err = c.streams.stdin.WriteString("\x04")
	default:
		err = c.streams.stdin.Close()
	}
	if errors.Is(err, os.ErrClosed) || errors.Is(err, unix.EPIPE) || errors.Is(err, os.ErrDeadlineExceeded) {
		if err := c.checkRunning(); err != nil {
			return err
		}
		return closed
	}
	return err
}

// Resize sets the size of the command's terminal.
func (c *Command) Resize(size proto.TerminalSize) error {
	if !c.info.PTY {
		return proto.Errorf(proto.Conflict, "process %s has no terminal; start it with pty", c.info.ID)
	}
	if err := c.checkRunning(); err != nil {
		return err
	}
	return setSize(c.streams.stdout, size)
}
