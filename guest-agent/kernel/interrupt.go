package kernel

// An interrupt is SIGINT to the kernel's process group. One signal is not enough: an interpreter notes it, and looks at
// the note only between steps. If it came just before a blocking call, the interpreter sleeps on. If it came as a child
// was starting, the interpreter waits for a program that never got it.

import (
	"slices"
	"syscall"
	"time"

	"github.com/carrel-vm/carrel/guest-agent/procfs"
)

const (
	nudgeEvery = 250 * time.Millisecond
	// repeatAfter is how long code has to clean up before it is interrupted again.
	repeatAfter = grace / 2
	// startingTime is how long after its fork a child may still miss a signal.
	startingTime = 2 * time.Second
)

// target is a kernel's process, which leads its group.
type target struct {
	pid   int
	ended <-chan struct{}
	// repeats is false for Python, which raises an exception wherever a second interrupt finds it.
	repeats bool
}

func (k *kernel) target() target {
	piped := k.drained != nil
	return target{pid: k.command.Child.PID, ended: k.command.Child.Done, repeats: piped}
}

// group is the id by which kill(2) knows the kernel's process group.
func (t target) group() int { return -t.pid }

// interrupt stops the run's code. It waits until the kernel has begun, since an idle one ignores the signal.
func (r *Run) interrupt(t target) {
	select {
	case <-r.begun:
		r.signal(t, t.group(), syscall.SIGINT)
		go r.nudge(t, procfs.Uptime())
	case <-r.answered:
	case <-time.After(grace):
	}
}

// nudge mends an interrupt that was missed. SIGURG wakes the kernel to look at its note, and breaks no cleaning up.
func (r *Run) nudge(t target, sentAt time.Duration) {
	for waited := nudgeEvery; waited <= grace; waited += nudgeEvery {
		select {
		case <-r.answered:
			return
		case <-time.After(nudgeEvery):
		}
		r.signal(t, t.group(), syscall.SIGURG)
		if t.repeats && waited == repeatAfter {
			r.repeat(t, sentAt)
		}
	}
}

// repeat sends SIGINT again. It spares the children if all are old enough to have got the first, and may be cleaning up.
func (r *Run) repeat(t target, sentAt time.Duration) {
	programs, _ := procfs.Programs() // Without the list, they are spared.
	mayHaveMissed := func(p procfs.Process) bool { return p.Parent == t.pid && p.StartedAt > sentAt-startingTime }
	if slices.ContainsFunc(programs, mayHaveMissed) {
		r.signal(t, t.group(), syscall.SIGINT)
	} else {
		r.signal(t, t.pid, syscall.SIGINT)
	}
}

// signal does nothing once the run is over, since the kernel may have begun the next.
func (r *Run) signal(t target, to int, signal syscall.Signal) {
	if !isClosed(r.answered) && !isClosed(t.ended) {
		_ = syscall.Kill(to, signal) // It may have just ended.
	}
}
