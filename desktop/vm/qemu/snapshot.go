package qemu

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/carrel-vm/carrel/desktop/vm"
)

func (m *machine) load(ctx context.Context, base *os.File, state vm.State) (err error) {
	if m.stock != nil {
		return m.loadStock(ctx, base, state)
	}
	// The guest was saved with a host connected. Finding one there spares it two interrupts.
	if m.early, err = m.Dial(ctx); err != nil {
		return err
	}
	// The pages must be in place before the devices load: virtio reads its rings from RAM.
	if err := state.Pages(m.memory.write); err != nil {
		return err
	}
	if err := m.loadDevices(ctx, state.Devices); err != nil {
		return err
	}
	return m.Continue(ctx)
}

func (m *machine) loadStock(ctx context.Context, base *os.File, state vm.State) error {
	var ofDevices vm.Pages
	if err := state.Pages(m.writeRAM(&ofDevices)); err != nil {
		return err
	}
	if err := m.loadDevices(ctx, state.Devices); err != nil {
		return err
	}
	if err := m.writeDeviceMemory(ctx, base, ofDevices); err != nil {
		return err
	}
	return m.Continue(ctx)
}

func (m *machine) loadDevices(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return m.monitor.migrateIn(ctx, file)
}

// Stop implements vm.Snapshotter. It waits for no capture, and one that is under way leaves the guest stopped.
func (m *machine) Stop(ctx context.Context) error {
	m.stopAsked.Store(true)
	return m.monitor.run(ctx, command{name: "stop"})
}

// Continue implements vm.Snapshotter.
func (m *machine) Continue(ctx context.Context) error {
	m.control.Lock()
	defer m.control.Unlock()
	m.stopAsked.Store(false)
	return m.endCapture(ctx)
}

// continueUnlessStopped looks twice, since a Stop may come at any time.
func (m *machine) continueUnlessStopped(ctx context.Context) error {
	if m.stopAsked.Load() {
		return nil
	}
	if err := m.monitor.run(ctx, command{name: "cont"}); err != nil || !m.stopAsked.Load() {
		return err
	}
	return m.monitor.run(ctx, command{name: "stop"})
}

// Layers implements vm.Snapshotter.
func (m *machine) Layers() []string {
	m.control.Lock()
	defer m.control.Unlock()
	return vm.Names(m.layers)
}

// Rebase implements vm.Snapshotter.
func (m *machine) Rebase(ctx context.Context, run []string, merged string) error {
	ctx = context.WithoutCancel(ctx)
	start := slices.Index(m.Layers(), filepath.Base(run[0]))
	m.control.Lock()
	defer m.control.Unlock()
	end := start + len(run)
	// Reopening the writable layer would make QEMU 7.2 forget that its descriptor can write, and this refuses that.
	rebased, err := vm.Rebased(m.layers, run, merged)
	if err != nil {
		return err
	}
	if err := m.emptySets(ctx, m.layers[len(m.layers)-1]); err != nil {
		return err
	}
	if err := m.addFrozen(ctx, merged, m.layers[start-1]); err != nil {
		return err
	}
	above := layerNode(m.layers[end], "", merged)
	above["file"] = above["file"].(object)["node-name"]
	if err := m.monitor.run(ctx, command{"blockdev-reopen", object{"options": []object{above}}}); err != nil {
		return errors.Join(err, m.monitor.run(ctx, command{"blockdev-del", object{"node-name": nodeName(merged)}}))
	}
	var removals []command
	for _, layer := range slices.Backward(run) {
		removals = append(removals, command{"blockdev-del", object{"node-name": nodeName(layer)}})
	}
	m.layers = rebased
	return m.monitor.run(ctx, removals...)
}
