// Package instance is one VM process and its layers: how it is booted, loaded, captured and ended. A session has one
// instance at a time, and a new one after each resume, restore or reboot.
package instance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// staleClock is how wrong a handshake may leave a guest's clock.
const staleClock = 100 * time.Millisecond

// Instance is one VM process. Its Machine, Agent and Mirror may be used by anyone at any time. Whatever reads or
// changes its Stacks, as Capture does, must not run beside anything else that does.
type Instance struct {
	host *Host
	// Name is that of its folder.
	Name    string
	Machine vm.Machine
	Agent   *agent.Client
	Mirror  *capture.Mirror
	// Durable takes the guest's flushes to the host's disk.
	Durable bool
	// WasOnline means that the guest may hold connections from before it was loaded or adopted.
	WasOnline bool
	Takeover  Takeover
	// gateway is the one that its card was last attached to, if the guest is a stock one.
	gateway atomic.Pointer[egress.Gateway]
	// roots is the digest of the certificates that the guest says it trusts.
	roots atomic.Pointer[string]

	Stacks snapshot.Stacks
	hold   *snapshot.Hold
	base   *snapshot.Base
	// isOnOwnPast is set if the base is known to hold nothing that the guest has not had.
	isOnOwnPast bool
	// keptLast is set while the stacks hold the memory of the VM's last capture.
	keptLast bool
	// recopied counts the bytes that captures have read only to find them unchanged.
	recopied int64
	// ClockBehind is how long captures have stopped the guest's clock for.
	ClockBehind time.Duration
}

// Takeover is the takeover that the guest last heard of. The guest keeps its clipboard as it was when that began, and
// puts it back on hearing of the end. So what it kept outlasts pauses and servers, and goes along in snapshots.
type Takeover struct {
	// Telling is held while the guest is being told.
	Telling sync.Mutex
	// ID is 0 for none.
	ID atomic.Int64
}

// setStacks holds the new layers before it lets go of the old.
func (i *Instance) setStacks(stacks snapshot.Stacks) {
	old := i.hold
	i.Stacks = stacks
	i.hold = i.host.Layers.Hold(stacks.AllLayers()...)
	old.Release()
}

func (i *Instance) attach(machine vm.Machine) {
	i.Machine = machine
	i.Agent = agent.New(machine.Dial)
	i.Agent.Stalled = i.IsStalled
	i.Mirror = capture.NewMirror(i.Agent, i.host.Limits)
}

// ShareBase gives the base that the VM runs on, for the caller to release. It is nil after a boot or an adoption.
func (i *Instance) ShareBase() *snapshot.Base { return i.base.Share() }

// HasEnded reports whether the VM's process has gone.
func (i *Instance) HasEnded() bool {
	select {
	case <-i.Machine.Done():
		return true
	default:
		return false
	}
}

// IsStalled reports whether the VM is waiting for room on the host's disk.
func (i *Instance) IsStalled() bool {
	staller, ok := i.Machine.(vm.Staller)
	return ok && staller.Stalled()
}

// End kills the VM and lets go of its layers. Calls to its agent fail with the reason.
func (i *Instance) End(reason string) {
	if i.Machine != nil {
		i.Agent.End(errors.New(reason))
		i.Machine.Kill()
		i.Agent.Close()
	}
	i.base.Release()
	i.hold.Release()
}

// KillAndListDisk kills the VM, and returns the files of its disk, lowest first. They last until End is called.
// A driver may write the last of the disk only as its machine ends.
func (i *Instance) KillAndListDisk() []string {
	i.Machine.Kill()
	return i.host.Layers.Paths(i.Stacks.WithWritable("").Disk)
}

// WithConsole adds the end of the guest's console to an error.
func (i *Instance) WithConsole(err error) error {
	const shown = 1500
	if err == nil || proto.CodeOf(err) == proto.Cancelled {
		return err
	}
	console := i.Machine.Console()
	if console == "" {
		return err
	}
	return fmt.Errorf("%w; the console ends with %q", err, console[max(0, len(console)-shown):])
}

// Handshake gives the guest fresh entropy and, unless it is to keep its own clock, the host's time. It returns the size
// of the screen.
func (i *Instance) Handshake(ctx context.Context, hello guest.Hello, clock string) (guest.Size, error) {
	hello.Entropy = make([]byte, 32)
	_, _ = rand.Read(hello.Entropy) // It never fails.
	asked := time.Now()
	setsClock := clock != proto.ClockKeep
	if setsClock {
		hello.UnixNano = asked.UnixNano()
	}
	welcome, err := i.Agent.Hello(ctx, hello)
	telemetry.GuestAnswered(ctx)
	i.roots.Store(&welcome.Roots)
	i.Takeover.ID.Store(welcome.Takeover)
	// A slow answer means that the time was stale when the guest read it. The second is quick.
	if err == nil && setsClock && time.Since(asked) > staleClock {
		_, err = i.Agent.Hello(ctx, guest.Hello{UnixNano: time.Now().UnixNano(), Held: hello.Held})
	}
	return welcome.Screen, err
}

// GrowAndHandshake is Handshake for a VM whose disk may have to grow to diskMB first.
func (i *Instance) GrowAndHandshake(
	ctx context.Context, hello guest.Hello, diskMB int, clock string,
) (guest.Size, error) {
	if diskMB > i.Stacks.DiskMB {
		i.Stacks.DiskMB = diskMB
		hello.DiskBytes = int64(diskMB) << 20
		if err := i.Machine.GrowDisk(ctx, hello.DiskBytes); err != nil {
			return guest.Size{}, fmt.Errorf("grow the disk: %w", err)
		}
	}
	return i.Handshake(ctx, hello, clock)
}
