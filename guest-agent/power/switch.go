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
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	socketPath = boot.RunDir + "/power"
	commandDir = "/usr/local/sbin"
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
	// They may be there from an earlier boot, or be the image's own. A guest with a full disk boots without them.
	_ = os.MkdirAll(commandDir, 0o755)
	for _, name := range commands {
		_ = os.Symlink(boot.AgentPath, commandDir+"/"+name)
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
			s.asking.Do(func() {
				s.request = request
				close(s.asked)
			})
			<-s.halting.Done()
		}()
	}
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
func (s *Switch) Halt() error {
	s.markHalting()
	select {
	case <-s.asked:
		time.Sleep(exitGrace)
	default:
	}
	programs, err := openPrograms()
	if err != nil {
		return fmt.Errorf("list the programs: %w", err)
	}
	// An interactive shell ends only for the second. Each fails only if there is no program.
	_ = unix.Kill(-1, unix.SIGTERM)
	_ = unix.Kill(-1, unix.SIGHUP)
	_ = unix.Kill(-1, unix.SIGCONT)
	awaitEnd(programs, time.Now().Add(termTimeout))
	_ = unix.Kill(-1, unix.SIGKILL)
	return s.machine.CloseDisk()
}

// openPrograms returns a pidfd for each process but the agent and the kernel's threads.
func openPrograms() (pidfds []int, err error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		var pid int
		if _, err := fmt.Sscan(entry.Name(), &pid); err != nil || pid == 1 {
			continue
		}
		if _, err := os.Readlink("/proc/" + entry.Name() + "/exe"); err != nil {
			continue
		}
		if pidfd, err := unix.PidfdOpen(pid, 0); err == nil {
			pidfds = append(pidfds, pidfd)
		}
	}
	return pidfds, nil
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
