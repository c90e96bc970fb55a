// Package qemu runs machines on QEMU, with KVM or with software emulation.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

// Binary is the program that the driver runs.
const Binary = "qemu-system-x86_64"

// Options configure the driver.
type Options struct {
	// Host is required.
	Host vm.Host
	// WholeSaves uses QEMU's own save even where the pages could be read directly. Optional.
	WholeSaves bool
}

// Driver implements vm.Driver.
type Driver struct {
	Options
	path string
}

// New finds QEMU and checks that it is recent enough.
func New(ctx context.Context, options Options) (*Driver, error) {
	path, err := exec.LookPath(Binary)
	if err != nil {
		return nil, fmt.Errorf("%s is not installed; make run installs it, or apt install qemu-system-x86", Binary)
	}
	machines, err := exec.CommandContext(ctx, path, "-machine", "help").Output()
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", path, err)
	}
	if !strings.Contains(string(machines), machineType) {
		return nil, fmt.Errorf("%s has no machine type %s; Carrel needs QEMU 7.2 or later", path, machineType)
	}
	return &Driver{options, path}, nil
}

// Hardware implements vm.Driver.
func (d *Driver) Hardware(shape proto.Shape) vm.Hardware {
	return vm.Hardware{Shape: shape, Driver: "qemu", Accel: d.Host.Accel, Machine: machineType, CPU: cpuModels(d.Host)[0], Devices: slices.Clone(devices)}
}

// Boot implements vm.Driver.
func (d *Driver) Boot(ctx context.Context, spec vm.Spec, boot vm.Boot) (vm.Machine, error) {
	args := []string{"-kernel", boot.Kernel, "-initrd", boot.Initramfs, "-append", kernelArguments}
	m, err := d.start(ctx, spec, boot.Frozen, args)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(m.monitor.run(ctx, linkDown), m.Continue(ctx)); err != nil {
		return nil, m.abandon("boot", err)
	}
	return m, nil
}

// Spawn implements vm.Driver.
func (d *Driver) Spawn(ctx context.Context, spec vm.Spec) (vm.Blank, error) {
	m, err := d.start(ctx, spec, nil, []string{"-incoming", "defer"})
	if err != nil {
		return nil, err
	}
	// The guest was saved with a host connected. Finding one there spares it two interrupts.
	if m.early, err = m.Dial(ctx); err != nil {
		return nil, m.abandon("start", err)
	}
	return m, nil
}

func (d *Driver) start(ctx context.Context, spec vm.Spec, frozen, extra []string) (*machine, error) {
	if err := d.checkHardware(spec.Hardware); err != nil {
		return nil, err
	}
	process, err := launch(spec, d.path, append(arguments(spec, frozen), extra...))
	if err != nil {
		return nil, fmt.Errorf("start QEMU: %w", err)
	}
	m := d.newMachine(spec.Dir, process)
	m.layers = append(slices.Clone(frozen), spec.Writable)
	if err := m.connect(ctx); err != nil {
		return nil, m.abandon("start", err)
	}
	return m, nil
}

// Adopt implements vm.Driver.
func (d *Driver) Adopt(ctx context.Context, dir string) (vm.Machine, error) {
	process, err := find(dir)
	if err != nil {
		return nil, err
	}
	m := d.newMachine(dir, process)
	if err = m.connect(ctx); err == nil {
		err = m.recover(ctx)
	}
	if err != nil {
		return nil, m.abandon("adopt", err)
	}
	return m, nil
}

// Reap implements vm.Driver.
func (d *Driver) Reap(dir string) error {
	if process, err := find(dir); err == nil {
		process.kill()
	} else if !errors.Is(err, vm.ErrGone) {
		return err
	}
	return os.RemoveAll(dir)
}
