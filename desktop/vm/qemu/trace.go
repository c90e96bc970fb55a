package qemu

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

type systemCall struct {
	number    uint64
	arguments [3]uint64
}

// callInside has QEMU make system calls that it has no command for, each in place of one of its main loop's polls. It
// returns the last one's result. Should this process die midway, QEMU sees a poll that woke for nothing.
func callInside(pid int, calls ...systemCall) (result int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Tracing belongs to a thread. Left locked, this one ends with the goroutine, and that lets QEMU go in any case.
		runtime.LockOSThread()
		t := tracee{pid, time.Now().Add(5 * time.Second)}
		result, err = t.replacePolls(calls)
		if unix.PtraceDetach(pid) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return result, err
}

type tracee struct {
	pid      int
	deadline time.Time
}

func (t tracee) replacePolls(calls []systemCall) (result int, _ error) {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(t.pid), 0, unix.PTRACE_O_TRACESYSGOOD, 0, 0)
	if errno != 0 {
		return 0, fmt.Errorf("trace QEMU: %w", errno)
	}
	if err := unix.PtraceInterrupt(t.pid); err != nil {
		return 0, err
	}
	status, err := t.wait()
	for i := 0; i < len(calls) && err == nil; i++ {
		status, result, err = t.replacePoll(status, calls[i])
	}
	return result, err
}

func (t tracee) replacePoll(status unix.WaitStatus, call systemCall) (_ unix.WaitStatus, result int, err error) {
	var entry unix.PtraceRegs
	// On the way into a call, the result is set to "no such call".
	for entry.Orig_rax != unix.SYS_PPOLL || int64(entry.Rax) != -int64(unix.ENOSYS) {
		if status, entry, err = t.nextCall(status); err != nil {
			return 0, 0, err
		}
	}
	changed := entry
	changed.Orig_rax = call.number
	changed.Rdi, changed.Rsi, changed.Rdx = call.arguments[0], call.arguments[1], call.arguments[2]
	if err := unix.PtraceSetRegs(t.pid, &changed); err != nil {
		return 0, 0, err
	}
	status, exit, err := t.nextCall(status)
	if err != nil {
		return 0, 0, err
	}
	interrupted := -int64(unix.EINTR)
	entry.Rax = uint64(interrupted)
	if err := unix.PtraceSetRegs(t.pid, &entry); err != nil {
		return 0, 0, err
	}
	if result = int(exit.Rax); result < 0 {
		return 0, 0, unix.Errno(-result)
	}
	return status, result, nil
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
