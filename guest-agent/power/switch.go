package power

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/guest-agent/boot"
	"github.com/carrel-vm/carrel/guest-agent/procfs"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	socketPath = boot.RunDir + "/power"
	// exitGrace lets the command that asked end, and its caller hear of that.
	exitGrace = time.Second
	// termTimeout is how long programs have to end by themselves.
	termTimeout = 10 * time.Second
)

// Switch takes the commands' requests, and halts the system.
type Switch struct {
	machine *boot.Machine
	// asked is closed once request is set. The first one stands.
	asked   chan struct{}
	asking  sync.Once
	request guest.PowerRequest
	// halting ends as the system begins to go down.
	halting     context.Context
	markHalting context.CancelFunc
}

// Install gives the system the commands, and listens for them for as long as the VM runs.
func Install(machine *boot.Machine) (*Switch, error) {
	listener, err := net.Listen("unix", socketPath)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socketPath, 0o600); err != nil {
		return nil, err
	}
	for _, name := range commands {
		boot.LinkCommand(name)
	}
	s := &Switch{machine: machine, asked: make(chan struct{})}
	s.halting, s.markHalting = context.WithCancel(context.Background())
	go s.serve(listener)
	return s, nil
}

func (s *Switch) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			var request guest.PowerRequest
			if _, err := fmt.Fscanln(conn, &request); err != nil {
				return
			}
			s.Ask(request)
			<-s.halting.Done()
		}()
	}
}

// Ask passes a request on to the host, unless the system is going down already.
func (s *Switch) Ask(request guest.PowerRequest) {
	if s.halting.Err() != nil {
		return
	}
	s.asking.Do(func() {
		s.request = request
		close(s.asked)
	})
}

// AwaitRequest returns once a command has asked for something. It goes on saying so until the VM ends.
func (s *Switch) AwaitRequest(ctx context.Context) (guest.PowerRequest, error) {
	select {
	case <-s.asked:
		return s.request, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// Halt asks every program to end, kills those that do not, and closes the disk. It can be called again.
// stopServices comes first.
func (s *Switch) Halt(stopServices func()) error {
	s.markHalting()
	select {
	case <-s.asked:
		time.Sleep(exitGrace)
	default:
	}
	stopServices()
	programs, err := procfs.Programs()
	if err != nil {
		return err
	}
	awaitEnd(askToEnd(programs), time.Now().Add(termTimeout))
	_ = unix.Kill(-1, unix.SIGKILL) // It fails only if none is left.
	return s.machine.CloseDisk()
}

// askToEnd signals each process, and returns a pidfd for each.
func askToEnd(programs []procfs.Process) (pidfds []int) {
	for _, program := range programs {
		pid := program.PID
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue // It has ended.
		}
		pidfds = append(pidfds, pidfd)
		_ = unix.Kill(pid, unix.SIGTERM)
		// An interactive shell ignores that. Any other program would die of a hang-up before it had saved its work.
		if program.Session == pid && program.HasTerminal {
			_ = unix.Kill(pid, unix.SIGHUP)
		}
		_ = unix.Kill(pid, unix.SIGCONT)
	}
	return pidfds
}

// awaitEnd waits for each process until the deadline, and closes its pidfd.
func awaitEnd(pidfds []int, deadline time.Time) {
	for _, pidfd := range pidfds {
		for left := time.Until(deadline); left > 0; left = time.Until(deadline) {
			_, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(left.Milliseconds()))
			if !errors.Is(err, unix.EINTR) {
				break
			}
		}
		_ = unix.Close(pidfd)
	}
}
