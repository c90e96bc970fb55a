package qemu

import (
	"errors"
	"fmt"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/jail/launcher"
)

// track has the kernel note which pages are written, so that a capture need read only those written
// since the last one. That takes Linux 6.7, and a userfaultfd that belongs to QEMU's own address space.
// It lasts for as long as QEMU does.
func (m memory) track() error {
	if _, err := m.scan(scanNothing); !errors.Is(err, unix.EPERM) {
		return err
	}
	theirs, err := createTracker(m.pid)
	if err != nil {
		return err
	}
	pidfd, err := unix.PidfdOpen(m.pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	tracker, err := unix.PidfdGetfd(pidfd, theirs, 0)
	if err != nil {
		return err
	}
	defer unix.Close(tracker)
	return m.register(tracker)
}

func (m memory) register(tracker int) error {
	const registerRequest, protectMode = 0xc020aa00, 1 << 1
	if err := makeAsynchronous(tracker); err != nil {
		return err
	}
	return controlTracker(tracker, registerRequest, &[4]uint64{uint64(m.address), uint64(m.pages) * vm.PageSize, protectMode})
}

// makeAsynchronous has the kernel itself note each write, and stop no one for it.
func makeAsynchronous(tracker int) error {
	const apiRequest, api, asynchronous = 0xc018aa3f, 0xaa, 1 << 15
	return controlTracker(tracker, apiRequest, &[4]uint64{api, asynchronous})
}

func controlTracker(tracker int, request uintptr, arg *[4]uint64) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(tracker), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return fmt.Errorf("set up a userfaultfd: %w", errno)
	}
	return nil
}

// CheckTracking says why the kernel cannot note which pages a guest writes, or is nil. It makes the same calls on this
// process, whose seccomp filter each QEMU inherits.
func CheckTracking() error {
	blocked := func(call string, err error) error {
		return fmt.Errorf("%s is refused (%w), as by a container's default seccomp profile; "+
			"the chart's node.seccomp.install allows it", call, err)
	}
	tracker, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, launcher.TrackerFlags, 0, 0)
	if errno != 0 {
		return blocked("userfaultfd", errno)
	}
	defer unix.Close(int(tracker))
	if err := makeAsynchronous(int(tracker)); err != nil {
		return fmt.Errorf("that takes Linux 6.7: %w", err)
	}
	self, err := unix.PidfdOpen(unix.Getpid(), 0)
	if err != nil {
		return blocked("pidfd_open", err)
	}
	defer unix.Close(self)
	copied, err := unix.PidfdGetfd(self, int(tracker), 0)
	if err != nil {
		return blocked("pidfd_getfd", err)
	}
	return unix.Close(copied)
}

// TracksWrites implements vm.Tracker.
func (d *Driver) TracksWrites() bool { return !d.WholeSaves && !d.Untracked && CheckTracking() == nil }

// createTracker has QEMU call userfaultfd, which it has no command for, in place of one of its main loop's
// polls. Should this process die midway, QEMU sees a poll that woke for nothing.
func createTracker(pid int) (fd int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Tracing belongs to a thread. Left locked, this one ends with the goroutine, and that lets QEMU go in any case.
		runtime.LockOSThread()
		t := tracee{pid, time.Now().Add(5 * time.Second)}
		fd, err = t.replacePoll()
		if unix.PtraceDetach(pid) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return fd, err
}

type tracee struct {
	pid      int
	deadline time.Time
}

func (t tracee) replacePoll() (int, error) {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(t.pid), 0, unix.PTRACE_O_TRACESYSGOOD, 0, 0)
	if errno != 0 {
		return 0, fmt.Errorf("trace QEMU: %w", errno)
	}
	if err := unix.PtraceInterrupt(t.pid); err != nil {
		return 0, err
	}
	status, err := t.wait()
	var entry unix.PtraceRegs
	// On the way into a call, the result is set to "no such call".
	for err == nil && (entry.Orig_rax != unix.SYS_PPOLL || int64(entry.Rax) != -int64(unix.ENOSYS)) {
		status, entry, err = t.nextCall(status)
	}
	if err != nil {
		return 0, err
	}
	changed := entry
	changed.Orig_rax, changed.Rdi = unix.SYS_USERFAULTFD, launcher.TrackerFlags
	if err := unix.PtraceSetRegs(t.pid, &changed); err != nil {
		return 0, err
	}
	_, exit, err := t.nextCall(status)
	if err != nil {
		return 0, err
	}
	interrupted := -int64(unix.EINTR)
	entry.Rax = uint64(interrupted)
	if err := unix.PtraceSetRegs(t.pid, &entry); err != nil {
		return 0, err
	}
	if result := int(exit.Rax); result < 0 {
		return 0, fmt.Errorf("make a userfaultfd: %w", unix.Errno(-result))
	}
	return int(exit.Rax), nil
}

const atCall = unix.SIGTRAP | 0x80

// nextCall runs to the next start or end of a system call, passing signals on.
func (t tracee) nextCall(status unix.WaitStatus) (_ unix.WaitStatus, regs unix.PtraceRegs, err error) {
	for {
		signal := status.StopSignal()
		if isEvent := status>>16 != 0; isEvent || signal == atCall {
			signal = 0
		}
		if err = unix.PtraceSyscall(t.pid, int(signal)); err == nil {
			status, err = t.wait()
		}
		if err != nil {
			return 0, regs, err
		}
		if status.StopSignal() == atCall {
			err = unix.PtraceGetRegs(t.pid, &regs)
			return status, regs, err
		}
	}
}

// wait polls, since a wait for a tracee can have no time limit.
func (t tracee) wait() (status unix.WaitStatus, err error) {
	for ; time.Now().Before(t.deadline); _ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil) {
		if pid, err := unix.Wait4(t.pid, &status, unix.WALL|unix.WNOHANG, nil); err != nil || pid != 0 && !status.Stopped() {
			return 0, errMonitorClosed
		} else if pid != 0 {
			return status, nil
		}
	}
	return 0, errors.New("QEMU did not stop to be traced")
}
