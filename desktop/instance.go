package desktop

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// staleClock is how wrong a greeting may leave a guest's clock.
const staleClock = 100 * time.Millisecond

// stacks are the layers that a VM runs on.
type stacks struct {
	snapshot.Content
	// Writable is the disk layer that the VM writes to. A paused session has none.
	Writable string `json:"writable,omitempty"`
}

func (s stacks) layers() []snapshot.Layer {
	if s.Root.ID == "" {
		return nil // They are in a fleet's bucket.
	} else if s.Writable == "" {
		return s.Layers()
	}
	return append(s.Layers(), snapshot.Layer{ID: s.Writable})
}

// diskLayers are those that a boot needs.
func (s stacks) diskLayers() []snapshot.Layer {
	s.Memory = nil
	return s.layers()
}

// frozen gives the stacks with their writable layer frozen under another.
func (s stacks) frozen(writable string) stacks {
	if s.Writable != "" {
		s.Disk = append(slices.Clone(s.Disk), snapshot.Layer{ID: s.Writable})
	}
	s.Writable = writable
	return s
}

// instance is one VM process. A session has one at a time, and a new one after each resume or restore.
type instance struct {
	svc     *Service
	name    string
	machine vm.Machine
	agent   *agent.Client
	mirror  *capture.Mirror
	base    *snapshot.Base
	// durable takes the guest's flushes to the host's disk.
	durable bool
	// wasOnline means that the guest may hold connections from before it was loaded or adopted.
	wasOnline bool
	// roots is the digest of the certificates that the guest says it trusts.
	roots    atomic.Pointer[string]
	takeover guestTakeover

	// These belong to whoever holds the session's life lock.
	stacks stacks
	hold   *snapshot.Hold
	// keptLast is set while the stacks hold the memory of the VM's last capture.
	keptLast bool
	// braked is set while it is stopped for want of memory.
	braked bool
	// recopied counts the bytes that captures have read only to find them unchanged.
	recopied int64
	// behind is how long captures have stopped the guest's clock for.
	behind time.Duration
}

func (i *instance) setStacks(s stacks) {
	old := i.hold
	i.stacks, i.hold = s, i.svc.layers.Hold(s.layers()...)
	old.Release()
}

func (i *instance) attach(machine vm.Machine) {
	i.machine, i.agent = machine, agent.New(machine.Dial)
	i.agent.Stalled = i.isStalled
	i.mirror = capture.NewMirror(i.agent, i.svc.Config.Limits)
}

func (i *instance) hasEnded() bool {
	select {
	case <-i.machine.Done():
		return true
	default:
		return false
	}
}

// isStalled reports whether the VM is waiting for room on the host's disk.
func (i *instance) isStalled() bool {
	staller, ok := i.machine.(vm.Staller)
	return ok && staller.Stalled()
}

// end kills the VM. Calls to it fail with the reason.
func (i *instance) end(reason string) {
	if i.machine != nil {
		i.agent.End(errors.New(reason))
		i.machine.Kill()
		i.agent.Close()
	}
	i.base.Release()
	i.hold.Release()
}

// newInstance prepares to run on some content, with a new writable layer.
func (s *Service) newInstance(content snapshot.Content, base *snapshot.Base, durable bool) (*instance, vm.Spec, error) {
	i := &instance{svc: s, name: snapshot.NewID(6), base: base, durable: durable, hold: s.layers.Hold()}
	i.setStacks(stacks{content, i.hold.New(snapshot.KindDisk)})
	spec := vm.Spec{Dir: s.vmDir(i.name), Hardware: content.Hardware, Image: s.layers.Path(content.Root.ID),
		Frozen: s.layers.Paths(content.Disk), Writable: s.layers.Path(i.stacks.Writable), Durable: durable}
	if base != nil {
		spec.Memory = base.File
	}
	if err := disk.Create(spec.Writable, int64(content.DiskMB)<<20); err != nil {
		i.end("")
		return nil, spec, err
	}
	return i, spec, nil
}

// boot starts held content from cold, for a VM that is no session's, and waits for its agent.
func (s *Service) boot(ctx context.Context, content snapshot.Content, hello guest.Hello) (*instance, error) {
	return s.bootVM(ctx, content, hello, false)
}

func (s *Service) bootVM(ctx context.Context, content snapshot.Content, hello guest.Hello, durable bool) (*instance, error) {
	content.Memory = nil
	i, spec, err := s.newInstance(content, nil, durable)
	if err != nil {
		return nil, err
	}
	var boot vm.Boot
	if content.Hardware.Firmware == "" {
		var kernel images.Kernel
		if kernel, err = s.library.BuildKernel(ctx, func(message string) { s.Log.Info(message) }); err == nil {
			boot = vm.Boot{Kernel: kernel.Path, Initramfs: spec.Dir + ".initramfs"}
			defer os.Remove(boot.Initramfs)
			err = kernel.WriteInitramfs(boot.Initramfs, s.templates.agent)
		}
	}
	var machine vm.Machine
	if err == nil {
		machine, err = s.Driver.Boot(ctx, spec, boot)
	}
	if err == nil {
		i.attach(machine)
		_, err = i.greet(ctx, hello, proto.ClockHost)
		err = i.withConsole(err)
	}
	if err != nil {
		i.end("the VM did not boot")
		return nil, err
	}
	return i, nil
}

// withConsole adds the end of the guest's console to an error.
func (i *instance) withConsole(err error) error {
	if console := i.machine.Console(); err != nil && console != "" && proto.CodeOf(err) != proto.Cancelled {
		return fmt.Errorf("%w; the console ends with %q", err, console[max(0, len(console)-1500):])
	}
	return err
}

// prepareLoad checks a held manifest's layers, and finds the base for starting count VMs from it.
func (s *Service) prepareLoad(ctx context.Context, m *snapshot.Manifest, count int) (*snapshot.Base, error) {
	if err := s.layers.Verify(m.Layers()); err != nil {
		return nil, err
	}
	return s.bases.Acquire(ctx, m.Memory, m.Hardware.MemoryMB, count)
}

// load starts a VM that is no session's from a held manifest, on a base that has been acquired for it.
func (s *Service) load(ctx context.Context, m *snapshot.Manifest, base *snapshot.Base) (*instance, error) {
	return s.loadVM(ctx, m, base, false)
}

// load starts a VM for the session.
func (s *session) load(ctx context.Context, m *snapshot.Manifest, base *snapshot.Base) (*instance, error) {
	return s.svc.loadVM(ctx, m, base, s.record().isDurable())
}

// loadSize is at least the memory that a VM takes of its own as it is loaded.
func (s *Service) loadSize(m *snapshot.Manifest, base *snapshot.Base) int64 {
	size := s.bases.MemorySize(base.Rest(m.Memory))
	if m.Whole {
		size = m.Devices.Size
	}
	return min(size, int64(m.Hardware.MemoryMB)<<20)
}

func (s *Service) loadVM(ctx context.Context, m *snapshot.Manifest, base *snapshot.Base, durable bool) (*instance, error) {
	release, err := s.reserveMemory(ctx, s.loadSize(m, base))
	if err != nil {
		return nil, err
	}
	defer release()
	i, spec, err := s.newInstance(m.Content, base.Share(), durable)
	if err != nil {
		return nil, err
	}
	machine, err := s.Driver.Load(ctx, spec, vm.State{Devices: s.layers.Path(m.Devices.ID), Pages: func(write vm.PageWriter) error {
		return s.layers.ReadMemory(base.Rest(m.Memory), m.Hardware.MemoryMB, write)
	}})
	if err != nil {
		i.end("")
		return nil, err
	}
	i.attach(machine)
	i.wasOnline = m.Online
	return i, nil
}

// greet gives the guest fresh entropy and, unless asked to keep its own, the host's time.
func (i *instance) greet(ctx context.Context, hello guest.Hello, clock string) (guest.Size, error) {
	hello.Entropy = make([]byte, 32)
	_, _ = rand.Read(hello.Entropy) // It never fails.
	asked := time.Now()
	if clock != proto.ClockKeep {
		hello.UnixNano = asked.UnixNano()
	}
	welcome, err := i.agent.Hello(ctx, hello)
	i.roots.Store(&welcome.Roots)
	i.takeover.id.Store(welcome.Takeover)
	// A slow answer means that the time was stale when the guest read it. The second is quick.
	if err == nil && clock != proto.ClockKeep && time.Since(asked) > staleClock {
		_, err = i.agent.Hello(ctx, guest.Hello{UnixNano: time.Now().UnixNano(), Held: hello.Held})
	}
	return welcome.Screen, err
}

// growAndGreet is greet for a VM whose disk may have to grow to diskMB first.
func (i *instance) growAndGreet(ctx context.Context, hello guest.Hello, diskMB int, clock string) (guest.Size, error) {
	if diskMB > i.stacks.DiskMB {
		hello.DiskBytes, i.stacks.DiskMB = int64(diskMB)<<20, diskMB
		if err := i.machine.GrowDisk(ctx, hello.DiskBytes); err != nil {
			return guest.Size{}, err
		}
	}
	return i.greet(ctx, hello, clock)
}
