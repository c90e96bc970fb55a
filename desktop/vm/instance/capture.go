package instance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/desktop/vm"
)

// largeRecopy is how many unchanged bytes a capture may read before that counts against the VM.
const largeRecopy = 96 << 20

// CaptureOptions are all optional.
type CaptureOptions struct {
	// Stay leaves the VM stopped. If the capture fails, it may be too.
	Stay     bool
	Compress bool
	// Shared is for a template, whose layers are no one's, and so have no keys.
	Shared bool
	// Persist is called whenever the instance's stacks have changed.
	Persist func() error
}

// DiscardDeleted keeps the blocks of files that have just been deleted out of the next capture, as far as a running
// guest soon answers. It does nothing unless the guest has written much since the last one.
func (i *Instance) DiscardDeleted(ctx context.Context) {
	const worthwhile, timeLimit = 32 << 20, 3 * time.Second
	layer := i.host.Layers.Path(i.Stacks.Writable)
	size := disk.Allocated(layer)
	if i.Stacks.IsStock() || size < worthwhile {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	// The guest can tell only that its discards have paused, as they do when the host keeps it from running.
	for fruitless := 0; fruitless < 2 && i.Agent.Discard(ctx) == nil; {
		before := size
		if size = disk.Allocated(layer); size >= before {
			fruitless++
		}
	}
}

// Capture saves the VM, and returns a manifest with a hold on its layers.
func (i *Instance) Capture(
	ctx context.Context, options CaptureOptions,
) (_ *snapshot.Manifest, _ *snapshot.Hold, err error) {
	if options.Persist == nil {
		options.Persist = func() error { return nil }
	}
	layers := i.host.Layers
	hold := layers.Hold(i.Stacks.AllLayers()...)
	defer func() {
		if err != nil {
			hold.Release()
		}
	}()
	writable, devices := hold.New(snapshot.KindDisk), hold.New(snapshot.KindDevices)
	if err := disk.Create(layers.Path(writable), i.Stacks.LayerBytes()); err != nil {
		return nil, nil, fmt.Errorf("make a disk layer: %w", err)
	}
	// The new layer is on record before the VM has it. Empty, it changes nothing, so the record names
	// the whole disk wherever a crash falls.
	i.setStacks(i.Stacks.WithWritable(writable))
	copyLimit, copied := i.host.Gate.BorrowForCopy()
	defer copied()
	captured, err := i.Machine.Capture(ctx, vm.CaptureRequest{
		Writable:    layers.Path(writable),
		Devices:     layers.Path(devices),
		Stay:        options.Stay,
		SinceLast:   i.keptLast,
		Durable:     i.Durable,
		CopyLimit:   copyLimit,
		Ready:       options.Persist,
		PageRecords: i.Stacks.PageRecords,
		GiveBack:    i.isOnOwnPast,
	})
	i.keptLast = false
	if err != nil {
		i.readLayers()
		_ = options.Persist() // What is on record is good enough, as above.
		return nil, nil, err
	}
	telemetry.GuestRuns(ctx)
	m, err := i.store(hold, captured, devices, snapshot.Storing{Compress: options.Compress, Private: !options.Shared})
	i.ClockBehind += captured.Frozen
	if err != nil {
		return nil, nil, err
	}
	if err := options.Persist(); err != nil {
		return nil, nil, err
	}
	return m, hold, nil
}

// store turns a capture into layers, and frees it.
func (i *Instance) store(
	hold *snapshot.Hold, captured *vm.Capture, devices string, how snapshot.Storing,
) (*snapshot.Manifest, error) {
	m := &snapshot.Manifest{Content: i.Stacks.Content, CreatedAt: time.Now().UTC(), Whole: captured.Whole}
	m.Disk = slices.Clone(m.Disk)
	var sealing errgroup.Group
	sealing.Go(func() error { return i.sealDiskAndDevices(m, devices, how.Private) })
	var memory snapshot.Layer
	var unchanged int64
	var err error
	if !captured.Whole {
		memory, unchanged, err = i.host.Layers.AddMemory(hold, m.Memory, captured, how)
	}
	captured.Free()
	if err := errors.Join(err, sealing.Wait()); err != nil {
		return nil, err
	}
	m.Frozen = captured.Frozen
	if !captured.Whole {
		m.Memory = append(slices.Clone(m.Memory), memory)
	}
	i.setStacks(snapshot.Stacks{Content: m.Content, Writable: i.Stacks.Writable})
	i.keptLast = !captured.Whole
	if captured.Whole {
		m.Memory = nil
	}
	if unchanged > largeRecopy {
		i.recopied += unchanged
	}
	return m, nil
}

// sealDiskAndDevices gives a manifest the sums of the files that the VM has written.
func (i *Instance) sealDiskAndDevices(m *snapshot.Manifest, devices string, private bool) (err error) {
	seal := func(id string) (snapshot.Layer, error) {
		layer, err := i.host.Layers.SealFromVM(id)
		if private {
			layer = layer.Private()
		}
		return layer, err
	}
	for n, layer := range m.Disk {
		if layer.Sum != "" {
			continue
		}
		if m.Disk[n], err = seal(layer.ID); err != nil {
			return err
		}
	}
	m.Devices, err = seal(devices)
	return err
}

// readLayers takes the VM's word for which layers its disk has.
func (i *Instance) readLayers() {
	known, ids := i.Stacks.Disk, i.Machine.Layers()
	stacks := i.Stacks
	stacks.Disk = nil
	stacks.Writable = ids[len(ids)-1]
	for _, id := range ids[:len(ids)-1] {
		layer := snapshot.Layer{ID: id}
		if n := slices.Index(snapshot.IDs(known), id); n >= 0 {
			layer = known[n]
		}
		stacks.Disk = append(stacks.Disk, layer)
	}
	i.setStacks(stacks)
}

// WastesCaptures reports whether captures have read more unchanged memory than a new base would take to write.
func (i *Instance) WastesCaptures() bool { return i.recopied > snapshot.TotalSize(i.Stacks.Memory) }

// ApplyMerges moves the VM onto merged layers, where it still has those that were merged. It adds the layers that it
// had to hold, so that they last until the caller has recorded the new ones.
func (i *Instance) ApplyMerges(
	ctx context.Context,
	hold *snapshot.Hold,
	diskMerge, memoryMerge snapshot.Merge,
) (err error) {
	layers, merged := i.host.Layers, i.Stacks
	merged.Memory, _ = memoryMerge.Apply(merged.Memory)
	if stack, applies := diskMerge.Apply(merged.Disk); applies {
		merged.Disk = stack
		err = i.Machine.Rebase(ctx, layers.Paths(diskMerge.Run), layers.Path(diskMerge.Into.ID))
	}
	hold.Add(i.Stacks.AllLayers()...)
	i.setStacks(merged)
	i.readLayers()
	return err
}
