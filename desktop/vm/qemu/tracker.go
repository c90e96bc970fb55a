package qemu

import (
	"errors"
	"fmt"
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
	theirs, err := callInside(m.pid, systemCall{unix.SYS_USERFAULTFD, [3]uint64{launcher.TrackerFlags}})
	if err != nil {
		return fmt.Errorf("make a userfaultfd: %w", err)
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
