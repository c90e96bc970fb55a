package qemu

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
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
	c.Free = func() { c.early.free(); c.late.free() }
	defer func() { _ = c.state.Close() }() // It has been read, or was written by QEMU.
	var both errgroup.Group
	both.Go(c.prepareMemory)
	if err := errors.Join(c.prepareFiles(ctx), both.Wait()); err != nil {
		c.Free()
		return nil, err
	}

	m.gate.shut()
	stopped := time.Now()
	err := c.whileStopped(ctx)
	if m.parked = request.Stay && err == nil; !m.parked {
		err = errors.Join(err, m.resume(ctx))
	}
	c.Frozen = time.Since(stopped)

	if err == nil && !c.Whole {
		err = c.writeDevices()
	}
	if err != nil {
		c.Free()
		return nil, errors.Join(err, m.resume(ctx))
	}
	return &c.Capture, nil
}

type capturing struct {
	vm.Capture
	vm.CaptureRequest
	*machine
	// state is where QEMU saves to, and statePath its name for that.
	state       *os.File
	statePath   string
	early, late buffer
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
	if c.Whole {
		if c.state, err = os.Create(c.Devices); err == nil {
			// By default QEMU limits a migration to what suits a network.
			err = c.monitor.run(ctx, command{"migrate-set-parameters", object{"max-bandwidth": int64(1) << 40}})
		}
	} else if c.state, err = memoryFile(""); err == nil {
		var state fileSet
		state, err = c.giveSet(ctx, descriptorPath(int(c.state.Fd())), os.O_WRONLY)
		c.statePath = state.path()
	}
	if err != nil {
		return err
	}
	return c.monitor.run(ctx, command{"blockdev-add", layerNode(c.Writable, set.path(), "", false)})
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
	var pages []uint32
	const growth = 512
	if !*c.tracked {
		if pages, err = c.memory.written(); err == nil {
			c.late, err = newBuffer(len(pages) + growth)
		}
		return err
	}
	if c.late, err = newBuffer(growth); err != nil {
		return err
	}
	which := scanAll
	if c.SinceLast {
		which = scanNew
	}
	if pages, err = c.memory.scan(which); err == nil {
		c.Early, err = c.copyPages(pages, &c.early)
	}
	return err
}

func (c *capturing) whileStopped(ctx context.Context) error {
	if err := c.monitor.run(ctx, command{name: "stop"}); err != nil {
		return err
	}
	top := c.layers[len(c.layers)-1]
	if err := c.monitor.run(ctx, command{"blockdev-snapshot", object{"node": nodeName(top), "overlay": nodeName(c.Writable)}}); err != nil {
		return err
	}
	c.layers = append(c.layers, c.Writable)
	if c.Whole {
		return c.monitor.migrate(ctx, "migrate", c.state)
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
	if err == nil {
		c.Late, err = c.copyPages(pages, &c.late)
	}
	return errors.Join(err, both.Wait())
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
	return vm.Pages{Numbers: pages, Data: data}, errors.Join(c.memory.read(pages[half:], data[half*vm.PageSize:]), both.Wait())
}

// writeDevices makes the devices' stream loadable: migrate-incoming wants a section that names the
// machine type, after the eight bytes of magic and version.
func (c *capturing) writeDevices() error {
	const headerSize, configurationSection = 8, 7
	stream, err := io.ReadAll(io.LimitReader(c.state, vm.MaxDeviceState))
	if err != nil {
		return err
	} else if len(stream) <= headerSize || len(stream) == vm.MaxDeviceState {
		return fmt.Errorf("QEMU saved %d bytes of device state", len(stream))
	}
	if stream[headerSize] != configurationSection {
		section := append(binary.BigEndian.AppendUint32([]byte{configurationSection}, uint32(len(vm.MachineType))), vm.MachineType...)
		stream = slices.Insert(stream, headerSize, section...)
	}
	return os.WriteFile(c.Devices, stream, 0o600)
}
