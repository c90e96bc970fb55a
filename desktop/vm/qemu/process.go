package qemu

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
)

// The files in a machine's folder, beside its sockets.
const (
	// lockFile is locked for exactly as long as the process lives: it inherits the lock as it is born.
	lockFile = "lock"
	pidFile  = "pid"
	logFile  = "qemu.log"
)

// The descriptors that QEMU inherits, after the lock at 3.
const (
	firstSocketFD = 4
	memoryFD      = 7
)

var sockets = []string{"monitor", "agent", "console"}

const launcherName = "carrel-launch-qemu"

// QEMU is started through this very program, for two steps that must come between fork and exec.
// One is to allow tracing: where Yama restricts it, a restarted server could not otherwise read the
// memory of a QEMU that is no longer its child. The other is to record the process id.
func init() {
	if os.Args[0] != launcherName {
		return
	}
	_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) // It fails where there is no Yama.
	err := os.WriteFile(pidFile, []byte(strconv.Itoa(os.Getpid())+"\n"), 0o600)
	if err == nil {
		err = syscall.Exec(os.Args[1], os.Args[1:], nil)
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// process is a QEMU, our child or not. It is held by a pidfd, so its id cannot come to mean another.
type process struct {
	pid   int
	pidfd *os.File
	done  chan struct{}
}

func launch(spec vm.Spec, binary string, args []string) (_ *process, err error) {
	if err := os.MkdirAll(spec.Dir, 0o700); err != nil {
		return nil, err
	}
	var files []*os.File
	defer func() {
		for _, file := range files {
			_ = file.Close() // The child has its own copies.
		}
		if err != nil {
			_ = os.RemoveAll(spec.Dir) // The next start sweeps what is left.
		}
	}()
	for _, name := range []string{logFile, lockFile} {
		file, err := os.Create(filepath.Join(spec.Dir, name))
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	if err := unix.Flock(int(files[1].Fd()), unix.LOCK_EX); err != nil {
		return nil, err
	}
	// QEMU gets its sockets already listening, so there is no waiting for them to appear.
	for _, name := range sockets {
		socket, err := listen(spec.Dir, name)
		if err != nil {
			return nil, err
		}
		files = append(files, socket)
	}
	pidfd := -1
	cmd := exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{launcherName, binary}, args...), Env: []string{}, Dir: spec.Dir,
		Stderr: files[0], ExtraFiles: append(files[1:len(files):len(files)], spec.Memory),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, PidFD: &pidfd},
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return watch(cmd.Process.Pid, pidfd, func() { _ = cmd.Wait() }), nil
}

// find locates the process that lives in dir.
func find(dir string) (*process, error) {
	lock, err := os.Open(filepath.Join(dir, lockFile))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil, vm.ErrGone
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()
	alive := func() bool { return errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK) }
	// A process that was born as its server died may not have written its id yet.
	for deadline := time.Now().Add(30 * time.Second); alive(); time.Sleep(5 * time.Millisecond) {
		var pid int
		text, _ := os.ReadFile(filepath.Join(dir, pidFile))
		if _, err := fmt.Sscanf(string(text), "%d\n", &pid); err == nil {
			if pidfd, err := unix.PidfdOpen(pid, 0); err == nil && alive() {
				return watch(pid, pidfd, func() {}), nil
			} else if err == nil {
				_ = unix.Close(pidfd)
			}
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%s is locked by a process that has not said who it is", dir)
		}
	}
	return nil, vm.ErrGone
}

func watch(pid, pidfd int, reap func()) *process {
	_ = unix.SetNonblock(pidfd, true) // So that waiting for it takes no thread.
	p := &process{pid: pid, pidfd: os.NewFile(uintptr(pidfd), "pidfd"), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer p.pidfd.Close()
		if raw, err := p.pidfd.SyscallConn(); err == nil {
			_ = raw.Read(func(fd uintptr) bool {
				ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				return ready > 0
			})
		}
		reap()
	}()
	return p
}

func (p *process) kill() {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) }) // It may have ended.
	}
	<-p.done
}

// atSocket gives use a short address for a socket in dir. An address has room for 107 bytes, and a
// state folder's path may be longer.
func atSocket(dir, name string, use func(address string) error) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s.sock", folder.Fd(), name))
}

func listen(dir, name string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = atSocket(dir, name, func(address string) error { return unix.Bind(fd, &unix.SockaddrUnix{Name: address}) })
	if err == nil {
		err = unix.Listen(fd, 16)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}

func dial(ctx context.Context, dir, name string) (conn *net.UnixConn, err error) {
	err = atSocket(dir, name, func(address string) error {
		plain, err := new(net.Dialer).DialContext(ctx, "unix", address)
		conn, _ = plain.(*net.UnixConn)
		return err
	})
	return conn, err
}
