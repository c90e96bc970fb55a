package qemu

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/vm"
)

// Capture implements vm.Snapshotter.
func (m *machine) Capture(ctx context.Context, request vm.CaptureRequest) (*vm.Capture, error) {
	// Once begun, it is seen through: the guest must not be left stopped, nor the layers in doubt.
	ctx = context.WithoutCancel(ctx)
	m.control.Lock()
	defer m.control.Unlock()
	c := &capturing{machine: m, CaptureRequest: request}
	c.Whole = m.options.WholeSaves || !m.memory.reachable()
	c.Free = c.freeCopies
	defer func() { _ = c.state.Close() }() // It has been read, or was written by QEMU.
	var preparing errgroup.Group
	preparing.Go(c.prepareMemory)
	preparing.Go(request.AwaitReady)
	if err := errors.Join(c.prepareFiles(ctx), preparing.Wait()); err != nil {
		c.Free()
		return nil, err
	}

	m.gate.shut()
	m.parked.Store(true)
	stopped := time.Now()
	err := c.whileStopped(ctx)
	if err != nil || !request.Stay && !c.inPlace {
		err = errors.Join(err, m.endCapture(ctx))
	}
	c.Frozen = time.Since(stopped)

	if err == nil && !c.Whole {
		err = c.writeDevices()
	}
	if err != nil {
		c.Free()
		return nil, errors.Join(err, m.endCapture(ctx))
	}
	if c.inPlace && !request.Stay {
		c.Free = sync.OnceFunc(func() {
			m.control.Lock()
			defer m.control.Unlock()
			_ = m.endCapture(ctx) // It fails only if QEMU has ended.
			c.Frozen = time.Since(stopped)
		})
	}
	return &c.Capture, nil
}

// endCapture continues the guest, unless someone has asked for it to be stopped.
func (m *machine) endCapture(ctx context.Context) error {
	defer m.gate.open()
	m.parked.Store(false)
	return m.continueUnlessStopped(ctx)
}

type capturing struct {
	vm.Capture
	vm.CaptureRequest
	*machine
	// state is where QEMU saves to, and statePath its name for that.
	state       *os.File
	statePath   string
	early, late buffer
	// inPlace is set if the pages are not to be copied. written then has those found so far.
	inPlace bool
	written []uint32
}

func (c *capturing) freeCopies() {
	c.early.free()
	c.late.free()
	c.early, c.late = nil, nil
}

// prepareFiles gives QEMU all that it will need, while the guest still runs.
func (c *capturing) prepareFiles(ctx context.Context) error {
	if err := c.emptySets(ctx, c.layers[len(c.layers)-1]); err != nil {
		return err
	}
	set, err := c.giveSet(ctx, c.Writable, os.O_RDONLY, os.O_RDWR)
	if err != nil {
		return err
	}
	if err := c.prepareState(ctx); err != nil {
		return err
	}
	return c.monitor.run(ctx, command{"blockdev-add", writableNode(c.Writable, set.path(), "", c.Durable)})
}

// prepareState opens the file that QEMU will write the machine's state to.
func (c *capturing) prepareState(ctx context.Context) (err error) {
	if c.Whole {
		if c.state, err = os.Create(c.Devices); err != nil {
			return err
		}
		// By default QEMU limits a migration to what suits a network.
		return c.monitor.run(ctx, command{"migrate-set-parameters", object{"max-bandwidth": int64(1) << 40}})
	}
	if c.state, err = memoryFile(""); err != nil {
		return err
	}
	set, err := c.giveSet(ctx, descriptorPath(int(c.state.Fd())), os.O_WRONLY)
	c.statePath = set.path()
	return err
}

// prepareMemory copies pages while the guest runs, if those that it writes meanwhile can be told.
// Otherwise it only makes room for them.
func (c *capturing) prepareMemory() (err error) {
	if c.Whole {
		return nil
	}
	if c.tracked == nil {
		c.tracked = new(!c.options.Untracked && c.memory.track() == nil)
	}
	pages, err := c.findEarly()
	if err != nil {
		return err
	}
	if c.Stay || c.CopyLimit > 0 && int64(len(pages))*vm.PageSize > c.CopyLimit {
		c.inPlace, c.written = true, pages
		return nil
	}
	const growth = 512
	if !*c.tracked {
		c.late, err = newBuffer(len(pages) + growth)
		return err
	}
	if c.late, err = newBuffer(growth); err != nil {
		return err
	}
	c.Early, err = c.copyPages(pages, &c.early)
	return err
}

// findEarly lists the pages that the capture needs, so far.
func (c *capturing) findEarly() ([]uint32, error) {
	switch {
	case !*c.tracked:
		return c.memory.written()
	case c.SinceLast:
		return c.memory.scan(scanNew)
	}
	return c.memory.scan(scanAll)
}

func (c *capturing) whileStopped(ctx context.Context) error {
	if err := c.monitor.run(ctx, command{name: "stop"}); err != nil {
		return err
	}
	top := c.layers[len(c.layers)-1]
	nodes := object{"node": nodeName(top), "overlay": nodeName(c.Writable)}
	if err := c.monitor.run(ctx, command{"blockdev-snapshot", nodes}); err != nil {
		return err
	}
	c.layers = append(c.layers, c.Writable)
	if c.Whole {
		return c.monitor.migrateOut(ctx, c.state)
	}
	var both errgroup.Group
	// Despite its name this works without Xen: it is a migration stream that leaves RAM out.
	both.Go(func() error {
		return c.monitor.run(ctx, command{"xen-save-devices-state", object{"filename": c.statePath, "live": false}})
	})
	find := c.memory.written
	if *c.tracked {
		find = func() ([]uint32, error) { return c.memory.scan(scanNew) }
	}
	pages, err := find()
	if err == nil && c.inPlace {
		c.written = append(c.written, pages...)
		slices.Sort(c.written)
		c.written, c.InPlace = slices.Compact(c.written), c.readInPlace
	} else if err == nil {
		c.Late, err = c.copyPages(pages, &c.late)
	}
	if err == nil {
		c.Unused = c.findUnused(ctx, slices.Concat(c.written, c.Early.Numbers, c.Late.Numbers))
	}
	if err == nil && c.stock != nil {
		c.Device, err = c.readDevices(ctx)
	}
	if err := errors.Join(err, both.Wait()); err != nil {
		return err
	}
	if c.GiveBack && !c.Stay {
		c.memory.giveBack(c.Unused)
	}
	c.written = without(c.written, c.Unused)
	return nil
}

// readInPlace reads the stopped guest's pages through one small buffer.
func (c *capturing) readInPlace(write vm.PageWriter) error {
	const chunkPages = 256
	chunk := make([]byte, chunkPages*vm.PageSize)
	for pages := range slices.Chunk(c.written, chunkPages) {
		data := chunk[:len(pages)*vm.PageSize]
		if err := c.memory.read(pages, data); err != nil {
			return err
		}
		if err := write(pages, data); err != nil {
			return err
		}
	}
	return nil
}

func (c *capturing) copyPages(pages []uint32, to *buffer) (_ vm.Pages, err error) {
	size := len(pages) * vm.PageSize
	if size > len(*to) {
		to.free()
		if *to, err = newBuffer(len(pages)); err != nil {
			return vm.Pages{}, err
		}
	}
	data, half := (*to)[:size], len(pages)/2
	var both errgroup.Group
	both.Go(func() error { return c.memory.read(pages[:half], data) })
	err = c.memory.read(pages[half:], data[half*vm.PageSize:])
	return vm.Pages{Numbers: pages, Data: data}, errors.Join(err, both.Wait())
}

// writeDevices makes the devices' stream loadable: migrate-incoming wants a section that names the
// machine type, after the eight bytes of magic and version.
func (c *capturing) writeDevices() error {
	const headerSize, configurationSection = 8, 7
	stream, err := io.ReadAll(io.LimitReader(c.state, vm.MaxDeviceState))
	if err != nil {
		return err
	}
	if len(stream) <= headerSize || len(stream) == vm.MaxDeviceState {
		return fmt.Errorf("QEMU saved %d bytes of device state", len(stream))
	}
	if stream[headerSize] != configurationSection {
		start := binary.BigEndian.AppendUint32([]byte{configurationSection}, uint32(len(vm.MachineType)))
		section := append(start, vm.MachineType...)
		stream = slices.Insert(stream, headerSize, section...)
	}
	return os.WriteFile(c.Devices, stream, 0o600)
}
