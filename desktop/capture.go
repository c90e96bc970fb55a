package desktop

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
)

// captureOptions are all optional.
type captureOptions struct {
	// stay leaves the VM stopped. If the capture fails, it may be too.
	stay     bool
	compress bool
	// shared is for a template, whose layers are no one's, and so have no keys.
	shared bool
	// persist is called whenever the instance's stacks have changed.
	persist func() error
}

// capture saves the VM, and returns a manifest with a hold on its layers.
func (i *instance) capture(ctx context.Context, options captureOptions) (_ *snapshot.Manifest, _ *snapshot.Hold, err error) {
	if options.persist == nil {
		options.persist = func() error { return nil }
	}
	layers := i.svc.layers
	hold := layers.Hold(i.stacks.layers()...)
	defer func() {
		if err != nil {
			hold.Release()
		}
	}()
	writable, devices := hold.New(snapshot.KindDisk), hold.New(snapshot.KindDevices)
	if err := disk.Create(layers.Path(writable), int64(i.stacks.DiskMB)<<20); err != nil {
		return nil, nil, err
	}
	// The new layer is on record before the VM has it. Empty, it changes nothing, so the record names
	// the whole disk wherever a crash falls.
	i.setStacks(i.stacks.frozen(writable))
	copyLimit, copied := i.svc.gate.BorrowForCopy()
	defer copied()
	captured, err := i.machine.Capture(ctx, vm.CaptureRequest{
		Writable: layers.Path(writable), Devices: layers.Path(devices), Stay: options.stay, SinceLast: i.keptLast,
		Durable: i.durable, CopyLimit: copyLimit, Ready: options.persist,
	})
	i.keptLast = false
	if err != nil {
		i.readLayers()
		_ = options.persist() // What is on record is good enough, as above.
		return nil, nil, err
	}
	m, err := i.store(hold, captured, devices, snapshot.Storing{Compress: options.compress, Private: !options.shared})
	i.behind += captured.Frozen
	if err == nil {
		err = options.persist()
	}
	return m, hold, err
}

// store turns a capture into layers, and frees it.
func (i *instance) store(hold *snapshot.Hold, captured *vm.Capture, devices string, how snapshot.Storing) (*snapshot.Manifest, error) {
	layers := i.svc.layers
	seal := func(id string) (snapshot.Layer, error) {
		layer, err := layers.SealFromVM(id)
		if how.Private {
			layer = layer.Private()
		}
		return layer, err
	}
	m := &snapshot.Manifest{Content: i.stacks.Content, CreatedAt: time.Now().UTC(), Whole: captured.Whole}
	m.Disk = slices.Clone(m.Disk)
	var sealing errgroup.Group
	sealing.Go(func() (err error) {
		for n := 0; n < len(m.Disk) && err == nil; n++ {
			if m.Disk[n].Sum == "" {
				m.Disk[n], err = seal(m.Disk[n].ID)
			}
		}
		if err == nil {
			m.Devices, err = seal(devices)
		}
		return err
	})
	var memory snapshot.Layer
	var same int64
	var err error
	if !captured.Whole {
		memory, same, err = layers.AddMemory(hold, m.Memory, captured, how)
	}
	captured.Free()
	m.Frozen = captured.Frozen
	if err := errors.Join(err, sealing.Wait()); err != nil {
		return nil, err
	}
	m.OwnBytes = memory.Size + m.Devices.Size + m.Disk[len(m.Disk)-1].Size
	if !captured.Whole {
		m.Memory = append(slices.Clone(m.Memory), memory)
	}
	i.setStacks(stacks{m.Content, i.stacks.Writable})
	if i.keptLast = !captured.Whole; captured.Whole {
		m.Memory = nil
	}
	if same > largeRecopy {
		i.recopied += same
	}
	return m, nil
}

// readLayers takes the VM's word for which layers its disk has.
func (i *instance) readLayers() {
	known := i.stacks.Disk
	ids, s := i.machine.Layers(), i.stacks
	s.Disk, s.Writable = nil, ids[len(ids)-1]
	for _, id := range ids[:len(ids)-1] {
		layer := snapshot.Layer{ID: id}
		if n := slices.Index(snapshot.IDs(known), id); n >= 0 {
			layer = known[n]
		}
		s.Disk = append(s.Disk, layer)
	}
	i.setStacks(s)
}
