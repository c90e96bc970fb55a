// Package procfs reads what /proc says of other processes. Any of them may end at any moment, which is not an error.
package procfs

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	tick = 10 * time.Millisecond
	// kernelThread is PF_KTHREAD.
	kernelThread = 0x00200000
)

// Process is a process at one moment.
type Process struct {
	PID, Parent, Session int
	// Name is at most 15 bytes of its program's name.
	Name string
	// State is that of its main thread: R, S, D, T and so on.
	State       byte
	HasTerminal bool
	// CPU is the time that all its threads have used.
	CPU time.Duration
	// ChildrenCPU is the time that was used by the children that it has waited for.
	ChildrenCPU time.Duration
	// StartedAt is the Uptime at its fork.
	StartedAt time.Duration

	inKernel bool
}

// IsAwake reports whether the main thread wants a CPU, or waits for the disk.
func (p Process) IsAwake() bool { return p.State == 'R' || p.State == 'D' }

// IsStopped reports whether a signal or a debugger has stopped the process.
func (p Process) IsStopped() bool { return p.State == 'T' || p.State == 't' }

// File is one of a process's files, or nothing if the process has ended.
func File(pid int, name string) []byte {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return content
}

// Read describes a process. It gives the zero Process for one that has ended.
func Read(pid int) Process { return parse(pid, File(pid, "stat")) }

func parse(pid int, stat []byte) Process {
	// The name may hold anything, brackets and spaces too.
	open, end := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[end+1:]))
	if open < 0 || end < open || len(fields) < 20 {
		return Process{}
	}
	// number takes the place that proc_pid_stat(5) gives a field.
	number := func(place int) int {
		n, _ := strconv.Atoi(fields[place-3]) // The kernel wrote it.
		return n
	}
	return Process{
		PID:         pid,
		Name:        string(stat[open+1 : end]),
		State:       fields[0][0],
		Parent:      number(4),
		Session:     number(6),
		HasTerminal: number(7) != 0,
		inKernel:    number(9)&kernelThread != 0,
		CPU:         time.Duration(number(14)+number(15)) * tick,
		ChildrenCPU: time.Duration(number(16)+number(17)) * tick,
		StartedAt:   time.Duration(number(22)) * tick,
	}
}

// Programs lists every live process but the caller and the kernel's threads.
func Programs() ([]Process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("list the processes: %w", err)
	}
	var programs []Process
	self := os.Getpid()
	for _, entry := range entries {
		pid, notProcess := strconv.Atoi(entry.Name())
		if notProcess != nil || pid == self {
			continue
		}
		if p := Read(pid); p.PID != 0 && !p.inKernel && p.State != 'Z' {
			programs = append(programs, p)
		}
	}
	return programs, nil
}

// HasLoaded reports whether a process has mapped a library with one of some texts in its path.
func HasLoaded(pid int, libraries ...string) bool {
	maps := File(pid, "maps")
	for _, name := range libraries {
		if bytes.Contains(maps, []byte(name)) {
			return true
		}
	}
	return false
}

// NestedPID is the id that a process has one PID namespace down. For one that has none there, it is pid.
func NestedPID(pid int) int {
	_, rest, _ := bytes.Cut(File(pid, "status"), []byte("\nNSpid:"))
	var outer, inner int
	if _, err := fmt.Sscanf(string(rest), "%d %d", &outer, &inner); err != nil {
		return pid
	}
	return inner
}

// Uptime is how long the system has run.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every kernel has this clock.
	return time.Duration(now.Nano())
}

// DiskWait is how long the CPUs have been idle only because a program waited for a disk.
func DiskWait() time.Duration {
	stat, _ := os.ReadFile("/proc/stat") // Without it, there is no wait to tell of.
	var user, nice, system, idle, wait time.Duration
	_, _ = fmt.Sscanf(string(stat), "cpu %d %d %d %d %d", &user, &nice, &system, &idle, &wait)
	return wait * tick
}
