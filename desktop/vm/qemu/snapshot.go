package qemu

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/vm"
)

// Load implements vm.Blank.
func (m *machine) Load(ctx context.Context, state vm.State) (vm.Machine, error) {
	var steps []command
	below := ""
	for _, layer := range state.Frozen {
		steps, below = append(steps, command{"blockdev-add", layerNode(layer, below, true)}), layer
	}
	steps = append(steps, command{"blockdev-snapshot", object{"node": nodeName(below), "overlay": nodeName(m.layers[0])}})
	m.layers = slices.Concat(state.Frozen, m.layers)
	var both errgroup.Group
	both.Go(func() error { return m.monitor.run(ctx, steps...) })
	// The pages must be in place before the devices load: virtio reads its rings from RAM.
	err := errors.Join(state.Pages(m.memory.write), both.Wait())
	if err == nil {
		err = m.loadDevices(ctx, state.Devices)
	}
	if err == nil {
		err = m.Continue(ctx)
	}
	if err != nil {
		return nil, m.abandon("load", err)
	}
	return m, nil
}

func (m *machine) loadDevices(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return m.monitor.migrate(ctx, "migrate-incoming", file)
}

// Capture implements vm.Snapshotter.
func (m *machine) Capture(ctx context.Context, request vm.CaptureRequest) (*vm.Capture, error) {
	// Once begun, it is seen through: the guest must not be left stopped, nor the layers in doubt.
	ctx = context.WithoutCancel(ctx)
	m.control.Lock()
	defer m.control.Unlock()
	devices, err := os.Create(request.Devices)
	if err != nil {
		return nil, err
	}
	defer devices.Close()
	c := &capturing{machine: m, devices: devices}
	c.Free = func() { c.buffer.free() }
	if err = c.prepare(ctx, request.Writable); err != nil {
		c.Free()
		return nil, err
	}

	m.gate.shut()
	stopped := time.Now()
	err = c.whileStopped(ctx, request.Writable)
	if m.parked = request.Stay && err == nil; !m.parked {
		err = errors.Join(err, m.resume(ctx))
	}
	c.Frozen = time.Since(stopped)

	if err == nil && !c.Whole {
		err = addConfiguration(devices)
	}
	if err != nil {
		c.Free()
		return nil, errors.Join(err, m.resume(ctx))
	}
	return &c.Capture, nil
}

type capturing struct {
	vm.Capture
	*machine
	devices *os.File
	buffer  buffer
}

// prepare does all that can be done while the guest still runs.
func (c *capturing) prepare(ctx context.Context, writable string) error {
	if c.Whole = c.wholeSaves || !c.memory.reachable(); c.Whole {
		// By default QEMU limits a migration to what suits a network.
		if err := c.monitor.run(ctx, command{"migrate-set-parameters", object{"max-bandwidth": int64(1) << 40}}); err != nil {
			return err
		}
	} else {
		pages, err := c.memory.written()
		if err != nil {
			return err
		}
		const growth = 512
		if c.buffer, err = newBuffer(len(pages) + growth); err != nil {
			return err
		}
	}
	return c.monitor.run(ctx, command{"blockdev-add", layerNode(writable, "", false)})
}

func (c *capturing) whileStopped(ctx context.Context, writable string) error {
	if err := c.monitor.run(ctx, command{name: "stop"}); err != nil {
		return err
	}
	top := c.layers[len(c.layers)-1]
	if err := c.monitor.run(ctx, command{"blockdev-snapshot", object{"node": nodeName(top), "overlay": nodeName(writable)}}); err != nil {
		return err
	}
	c.layers = append(c.layers, writable)
	if c.Whole {
		return c.monitor.migrate(ctx, "migrate", c.devices)
	}
	var both errgroup.Group
	// Despite its name this works without Xen: it is a migration stream that leaves RAM out.
	both.Go(func() error {
		return c.monitor.run(ctx, command{"xen-save-devices-state", object{"filename": c.devices.Name(), "live": false}})
	})
	return errors.Join(c.copyPages(), both.Wait())
}

func (c *capturing) copyPages() (err error) {
	if c.Pages, err = c.memory.written(); err != nil {
		return err
	}
	size := len(c.Pages) * vm.PageSize
	if size > len(c.buffer) {
		c.buffer.free()
		if c.buffer, err = newBuffer(len(c.Pages)); err != nil {
			return err
		}
	}
	c.Data = c.buffer[:size]
	half := len(c.Pages) / 2
	var both errgroup.Group
	both.Go(func() error { return c.memory.read(c.Pages[:half], c.Data) })
	return errors.Join(c.memory.read(c.Pages[half:], c.Data[half*vm.PageSize:]), both.Wait())
}

// addConfiguration makes a device stream loadable: migrate-incoming wants a section that names the
// machine type, after the eight bytes of magic and version.
func addConfiguration(devices *os.File) error {
	const headerSize, configurationSection = 8, 7
	stream, err := io.ReadAll(devices)
	if err != nil {
		return err
	} else if len(stream) <= headerSize {
		return errors.New("QEMU saved no device state")
	} else if stream[headerSize] == configurationSection {
		return nil
	}
	section := append(binary.BigEndian.AppendUint32([]byte{configurationSection}, uint32(len(machineType))), machineType...)
	_, err = devices.WriteAt(slices.Concat(section, stream[headerSize:]), headerSize)
	return err
}

// Stop implements vm.Snapshotter.
func (m *machine) Stop(ctx context.Context) error {
	m.control.Lock()
	defer m.control.Unlock()
	m.parked = true
	return m.monitor.run(ctx, command{name: "stop"})
}

// Continue implements vm.Snapshotter.
func (m *machine) Continue(ctx context.Context) error {
	m.control.Lock()
	defer m.control.Unlock()
	return m.resume(ctx)
}

func (m *machine) resume(ctx context.Context) error {
	defer m.gate.open()
	m.parked = false
	return m.monitor.run(ctx, command{name: "cont"})
}

// Layers implements vm.Snapshotter.
func (m *machine) Layers() []string {
	m.control.Lock()
	defer m.control.Unlock()
	names := make([]string, len(m.layers))
	for i, layer := range m.layers {
		names[i] = filepath.Base(layer)
	}
	return names
}

// Rebase implements vm.Snapshotter.
func (m *machine) Rebase(ctx context.Context, run []string, merged string) error {
	ctx = context.WithoutCancel(ctx)
	start := slices.Index(m.Layers(), filepath.Base(run[0]))
	m.control.Lock()
	defer m.control.Unlock()
	end := start + len(run)
	if start < 1 || end >= len(m.layers) {
		return fmt.Errorf("the layers from %s are not frozen layers of this VM", run[0])
	}
	if err := m.monitor.run(ctx, command{"blockdev-add", layerNode(merged, m.layers[start-1], true)}); err != nil {
		return err
	}
	above := layerNode(m.layers[end], merged, end < len(m.layers)-1)
	above["file"] = above["file"].(object)["node-name"]
	if err := m.monitor.run(ctx, command{"blockdev-reopen", object{"options": []object{above}}}); err != nil {
		return errors.Join(err, m.monitor.run(ctx, command{"blockdev-del", object{"node-name": nodeName(merged)}}))
	}
	var removals []command
	for _, layer := range slices.Backward(run) {
		removals = append(removals, command{"blockdev-del", object{"node-name": nodeName(layer)}})
	}
	m.layers = slices.Replace(m.layers, start, end, merged)
	return m.monitor.run(ctx, removals...)
}
