package firecracker

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/vm"
)

// Capture implements vm.Snapshotter.
func (m *machine) Capture(ctx context.Context, request vm.CaptureRequest) (*vm.Capture, error) {
	ctx = context.WithoutCancel(ctx)
	if err := request.AwaitReady(); err != nil {
		return nil, err
	}
	defer m.removeSaved()
	stopped := time.Now()
	err := m.whileStopped(ctx, request.Writable)
	if err == nil && !request.Stay {
		err = m.Continue(ctx)
	}
	capture := &vm.Capture{Frozen: time.Since(stopped), Free: func() {}}
	if err == nil {
		err = m.takeDevices(request.Devices)
	}
	if err == nil {
		capture.Late, err = m.changedPages(request.SinceLast)
	}
	if err != nil {
		return nil, errors.Join(err, m.Continue(ctx))
	}
	return capture, nil
}

func (m *machine) whileStopped(ctx context.Context, writable string) error {
	if err := m.Stop(ctx); err != nil {
		return err
	}
	err := m.api.save(ctx)
	// Saving resets the vsock, in the machine that goes on as in any that is loaded.
	if c := m.channel.Swap(nil); c != nil {
		c.cut()
	}
	if err == nil {
		err = m.saveDisk(ctx)
	}
	if err != nil {
		return err
	}
	m.record.Layers = append(m.record.Layers, writable)
	return m.writeRecord()
}

// saveDisk fills the writable layer.
func (m *machine) saveDisk(ctx context.Context) error {
	raw, err := m.open(diskFile, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer raw.Close()
	last, partial := len(m.record.Layers)-1, filepath.Join(m.dir, "layer")
	_ = os.Remove(partial) // A server that died may have left it.
	if err := disk.Difference(ctx, partial, raw, m.record.Layers[:last]); err != nil {
		return err
	}
	// The raw disk, which has had the guest's flushes, may be about to go.
	if err := vm.Sync(partial); err != nil {
		return err
	}
	if err := os.Rename(partial, m.record.Layers[last]); err != nil {
		return err
	}
	return vm.Sync(filepath.Dir(m.record.Layers[last]))
}

// takeDevices makes a copy, which Firecracker cannot change afterwards.
func (m *machine) takeDevices(path string) error {
	file, err := m.open(devicesFile, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	state, err := io.ReadAll(io.LimitReader(file, vm.MaxDeviceState))
	if err != nil {
		return err
	}
	return os.WriteFile(path, state, 0o600)
}

func (m *machine) removeSaved() {
	_, _ = os.Remove(m.inJail(memoryFile)), os.Remove(m.inJail(devicesFile)) // They may not have been made.
}

// Stop implements vm.Snapshotter.
func (m *machine) Stop(ctx context.Context) error { return m.api.setState(ctx, models.VMStatePaused) }

// Continue implements vm.Snapshotter.
func (m *machine) Continue(ctx context.Context) error {
	return m.api.setState(ctx, models.VMStateResumed)
}

// Layers implements vm.Snapshotter.
func (m *machine) Layers() []string { return vm.Names(m.record.Layers) }

// Rebase implements vm.Snapshotter. Firecracker has only the raw disk, and need not know.
func (m *machine) Rebase(_ context.Context, run []string, merged string) (err error) {
	if m.record.Layers, err = vm.Rebased(m.record.Layers, run, merged); err != nil {
		return err
	}
	return m.writeRecord()
}
