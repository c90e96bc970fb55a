package instance

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Host starts instances. All its fields are required.
type Host struct {
	// Dir has a folder for each VM.
	Dir     string
	Driver  vm.Driver
	Limits  proto.Limits
	Log     *slog.Logger
	Layers  *snapshot.Layers
	Bases   *snapshot.Bases
	Gate    *capacity.Gate
	Library *images.Library
	Network *egress.Network
	// GuestAgent is the program that each boot runs as init.
	GuestAgent []byte
	// ReserveMemory finds room for saved memory that is about to be loaded, and keeps it until release is called.
	ReserveMemory func(ctx context.Context, bytes int64) (release func(), err error)
}

// Durability says whether a guest's flushes go to the host's disk.
type Durability bool

// Scratch is for a VM that is no session's.
const Scratch Durability = false

// Accel is how new VMs run.
func (h *Host) Accel() string { return h.Driver.Hardware(proto.Shape{}).Accel }

// Hardware is the machine for new boots. stock is zero unless the guest is a stock one.
func (h *Host) Hardware(shape proto.Shape, stock vm.Stock) (vm.Hardware, error) {
	if stock.Firmware == "" {
		return h.Driver.Hardware(shape), nil
	}
	driver, ok := h.Driver.(vm.StockDriver)
	if !ok {
		return vm.Hardware{}, proto.Errorf(proto.Unsupported,
			"a disk with a system of its own needs driver: qemu or libvirt in the server's configuration")
	}
	return driver.StockHardware(shape, stock)
}

// prepare makes an instance that has a new writable layer on some content, and no process yet. base is optional.
func (h *Host) prepare(content snapshot.Content, base *snapshot.Base, durable Durability) (*Instance, vm.Spec, error) {
	i := &Instance{host: h, Name: snapshot.NewID(6), base: base, Durable: bool(durable), hold: h.Layers.Hold()}
	i.setStacks(snapshot.Stacks{Content: content, Writable: i.hold.New(snapshot.KindDisk)})
	spec := vm.Spec{
		Dir:      filepath.Join(h.Dir, i.Name),
		Hardware: content.Hardware,
		Image:    h.Layers.Path(content.Root.ID),
		Frozen:   h.Layers.Paths(content.Disk),
		Writable: h.Layers.Path(i.Stacks.Writable),
		DiskMB:   content.DiskMB,
		Durable:  i.Durable,
	}
	if base != nil {
		spec.Memory = base.File
	}
	if err := h.createWritable(spec.Writable, content); err != nil {
		i.End("")
		return nil, spec, fmt.Errorf("make a disk layer: %w", err)
	}
	return i, spec, nil
}

// Boot starts held content from cold, and waits for its agent.
func (h *Host) Boot(
	ctx context.Context, content snapshot.Content, hello guest.Hello, durable Durability,
) (*Instance, error) {
	content.Memory, content.PageRecords = nil, nil
	i, spec, err := h.prepare(content, nil, durable)
	if err != nil {
		return nil, err
	}
	if err := i.boot(ctx, spec, hello); err != nil {
		i.End("the VM did not boot")
		return nil, err
	}
	return i, nil
}

func (i *Instance) boot(ctx context.Context, spec vm.Spec, hello guest.Hello) error {
	h := i.host
	var boot vm.Boot
	if !i.Stacks.IsStock() {
		kernel, err := h.Library.BuildKernel(ctx, func(message string) { h.Log.Info(message) })
		if err != nil {
			return err
		}
		boot = vm.Boot{Kernel: kernel.Path, Initramfs: spec.Dir + ".initramfs"}
		defer os.Remove(boot.Initramfs)
		if err := kernel.WriteInitramfs(boot.Initramfs, h.GuestAgent); err != nil {
			return fmt.Errorf("write the initramfs: %w", err)
		}
	}
	machine, err := h.Driver.Boot(ctx, spec, boot)
	if err != nil {
		return err
	}
	telemetry.GuestRuns(ctx)
	i.attach(machine)
	if _, err := i.Handshake(ctx, hello, proto.ClockHost); err != nil {
		return i.WithConsole(err)
	}
	if !i.Stacks.IsStock() {
		i.Stacks.PageRecords, _ = i.Agent.PageRecords(ctx) // Without them, snapshots keep the free pages too.
	}
	return nil
}

// PrepareLoad checks a held manifest's layers, and acquires the base for starting count VMs from it.
func (h *Host) PrepareLoad(ctx context.Context, m *snapshot.Manifest, count int) (*snapshot.Base, error) {
	if err := h.Layers.Verify(m.Layers()); err != nil {
		return nil, err
	}
	return h.Bases.Acquire(ctx, m.Memory, m.Hardware.SavedMB(), count)
}

// Load starts one VM from a held manifest. The caller shakes hands with its guest.
func (h *Host) Load(ctx context.Context, m *snapshot.Manifest, durable Durability) (*Instance, error) {
	base, err := h.PrepareLoad(ctx, m, 1)
	if err != nil {
		return nil, err
	}
	defer base.Release()
	return h.LoadOn(ctx, m, base, durable)
}

// LoadOn is Load, on a base that PrepareLoad has given.
func (h *Host) LoadOn(
	ctx context.Context, m *snapshot.Manifest, base *snapshot.Base, durable Durability,
) (*Instance, error) {
	release, err := h.ReserveMemory(ctx, h.loadSize(m, base))
	if err != nil {
		return nil, err
	}
	defer release()
	i, spec, err := h.prepare(m.Content, base.Share(), durable)
	if err != nil {
		return nil, err
	}
	pages := func(write vm.PageWriter) error {
		return h.Layers.ReadMemory(base.Rest(m.Memory), m.Hardware.SavedMB(), write)
	}
	machine, err := h.Driver.Load(ctx, spec, vm.State{Devices: h.Layers.Path(m.Devices.ID), Pages: pages})
	if err != nil {
		i.End("")
		return nil, err
	}
	telemetry.GuestRuns(ctx)
	i.attach(machine)
	i.WasOnline = m.Online
	return i, nil
}

// loadSize is at least the memory that a VM takes of its own as it is loaded.
func (h *Host) loadSize(m *snapshot.Manifest, base *snapshot.Base) int64 {
	size := h.Bases.MemorySize(base.Rest(m.Memory))
	if m.Whole {
		size = m.Devices.Size
	}
	return min(size, int64(m.Hardware.MemoryMB)<<20)
}

// Adopt takes on a VM that an earlier server left running. It fails with vm.ErrGone if that has ended.
func (h *Host) Adopt(
	ctx context.Context,
	name string,
	recorded snapshot.Stacks,
	durable Durability,
) (*Instance, error) {
	machine, err := h.Driver.Adopt(ctx, filepath.Join(h.Dir, name))
	if err != nil {
		return nil, err
	}
	i := &Instance{host: h, Name: name, Stacks: recorded, Durable: bool(durable)}
	i.attach(machine)
	i.readLayers()
	return i, nil
}

// Reap ends a VM that an earlier server left, and removes its folder.
func (h *Host) Reap(name string) error { return h.Driver.Reap(filepath.Join(h.Dir, name)) }
