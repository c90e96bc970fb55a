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

// Host starts instances. All its exported fields are required.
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
	// FixedAddresses is the setting of that name. It is for sessions, and templates are the same without it.
	FixedAddresses bool
	// ReserveMemory finds room for saved memory that is about to be loaded, and keeps it until release is called.
	ReserveMemory func(ctx context.Context, bytes int64) (release func(), err error)

	standbys standbys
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

// newInstance has no process yet, and no file for its writable layer. base is optional, and the instance releases it.
func (h *Host) newInstance(names names, content snapshot.Content, base *snapshot.Base, durable Durability) *Instance {
	i := &Instance{host: h, Name: names.folder, base: base, Durable: bool(durable)}
	i.setStacks(snapshot.Stacks{Content: content, Writable: names.writable})
	return i
}

// names are those of a VM's folder and of its first writable layer.
type names struct{ folder, writable string }

func newNames() names { return names{snapshot.NewID(6), snapshot.NewID(8) + snapshot.KindDisk} }

// specOf describes a machine on some content. base is optional.
func (h *Host) specOf(names names, content snapshot.Content, base *snapshot.Base, durable Durability) vm.Spec {
	spec := vm.Spec{
		Dir:      filepath.Join(h.Dir, names.folder),
		Hardware: content.Hardware,
		Image:    h.Layers.Path(content.Root.ID),
		Frozen:   h.Layers.Paths(content.Disk),
		Writable: h.Layers.Path(names.writable),
		DiskMB:   content.DiskMB,
		Durable:  bool(durable),
	}
	if base != nil {
		spec.Memory = base.File
	}
	return spec
}

// prepare is newInstance with a new writable layer.
func (h *Host) prepare(content snapshot.Content, base *snapshot.Base, durable Durability) (*Instance, vm.Spec, error) {
	names := newNames()
	i, spec := h.newInstance(names, content, base, durable), h.specOf(names, content, base, durable)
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
	i.isOnOwnPast = true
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
	return h.PrepareLoadNear(ctx, nil, m, count)
}

// PrepareLoadNear is PrepareLoad for a session that goes back to a state of its own. near is optional: its VM's base.
func (h *Host) PrepareLoadNear(
	ctx context.Context, near *snapshot.Base, m *snapshot.Manifest, count int,
) (*snapshot.Base, error) {
	if err := h.Layers.Verify(m.Layers()); err != nil {
		return nil, err
	}
	return h.Bases.AcquireNear(ctx, near, m.Memory, m.Hardware.SavedMB(), count)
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
	return h.loadOnNew(ctx, m, base, durable)
}

func (h *Host) loadOnNew(
	ctx context.Context, m *snapshot.Manifest, base *snapshot.Base, durable Durability,
) (*Instance, error) {
	i, spec, err := h.prepare(m.Content, base.Share(), durable)
	if err != nil {
		return nil, err
	}
	return i.load(ctx, m, spec, h.Driver.Load)
}

// load gives a new instance a machine, or ends it.
func (i *Instance) load(
	ctx context.Context, m *snapshot.Manifest, spec vm.Spec, start func(context.Context, vm.Spec, vm.State) (vm.Machine, error),
) (*Instance, error) {
	pages := func(write vm.PageWriter) error { return i.base.Patch(m.Memory, write) }
	machine, err := start(ctx, spec, vm.State{Devices: i.host.Layers.Path(m.Devices.ID), Pages: pages})
	if err != nil {
		i.End("")
		return nil, err
	}
	telemetry.GuestRuns(ctx)
	i.attach(machine)
	i.WasOnline, i.isOnOwnPast = m.Online, i.base.IsUnder(m.Memory)
	return i, nil
}

// loadSize is at least the memory that a VM takes of its own as it is loaded.
func (h *Host) loadSize(m *snapshot.Manifest, base *snapshot.Base) int64 {
	size := base.PatchSize(m.Memory)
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
