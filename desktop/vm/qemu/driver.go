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
	"github.com/carrel-vm/carrel/desktop/vm/jail"
	"github.com/carrel-vm/carrel/desktop/vm/process"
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
	// Untracked reads every page written since a machine started, as it must before Linux 6.7. Optional.
	Untracked bool
}

// Driver implements vm.Driver, vm.StockDriver and vm.StandbyDriver.
type Driver struct {
	Options
	Jail *jail.Jail
	// Version is what QEMU says of itself.
	Version string
}

// New finds QEMU, and checks that it is recent enough and runs in its jail.
func New(ctx context.Context, options Options) (*Driver, error) {
	path, err := exec.LookPath(Binary)
	if err != nil {
		return nil, fmt.Errorf("%s is not installed; make run installs it, or apt install qemu-system-x86", Binary)
	}
	cell, machines, err := jail.New(ctx, jail.Options{
		Program: path,
		Trial:   []string{"-no-user-config", "-machine", "help"},
		KVM:     options.Host.Accel == proto.AccelKVM,
	})
	if err != nil {
		return nil, err
	}
	if !strings.Contains(machines, vm.MachineType) {
		return nil, fmt.Errorf("%s has no machine type %s; Carrel needs QEMU 7.2 or later", path, vm.MachineType)
	}
	version, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("ask %s for its version: %w", path, err)
	}
	var major, minor, micro int
	_, _ = fmt.Sscanf(string(version), "QEMU emulator version %d.%d.%d", &major, &minor, &micro) // Then it counts as old.
	options.Host.EmulateAVX2 = options.Host.EmulateAVX2 || vm.EmulatesAVX2(major, minor, micro)
	first, _, _ := strings.Cut(string(version), "\n")
	return &Driver{options, cell, first}, nil
}

// Hardware implements vm.Driver.
func (d *Driver) Hardware(shape proto.Shape) vm.Hardware {
	return vm.Hardware{
		Shape:   shape,
		Driver:  "qemu",
		Accel:   d.Host.Accel,
		Machine: vm.MachineType,
		CPU:     d.Host.CPUModels()[0],
		Devices: slices.Clone(devices),
	}
}

// Boot implements vm.Driver.
func (d *Driver) Boot(ctx context.Context, spec vm.Spec, boot vm.Boot) (vm.Machine, error) {
	m, err := d.start(ctx, spec, wholeDisk, &boot)
	if err != nil {
		return nil, err
	}
	if err := m.Continue(ctx); err != nil {
		return nil, m.abandon("boot", err)
	}
	return m, nil
}

// Load implements vm.Driver.
func (d *Driver) Load(ctx context.Context, spec vm.Spec, state vm.State) (vm.Machine, error) {
	m, err := d.start(ctx, spec, wholeDisk, nil)
	if err != nil {
		return nil, err
	}
	if err := m.load(ctx, spec.Memory, state); err != nil {
		return nil, m.abandon("load", err)
	}
	return m, nil
}

// stacking says whether a machine starts with its writable layer on its frozen ones.
type stacking bool

const wholeDisk, awaitLayers stacking = true, false

// start gives a stopped machine, which without boot waits for a saved state.
func (d *Driver) start(ctx context.Context, spec vm.Spec, stacked stacking, boot *vm.Boot) (*machine, error) {
	if err := d.checkHardware(spec.Hardware); err != nil {
		return nil, err
	}
	m := d.newMachine(spec.Dir)
	m.layers = append(slices.Clone(spec.Frozen), spec.Writable)
	if spec.Hardware.Firmware != "" {
		m.stock = &spec.Hardware.Stock
	}
	if err := m.launch(d.Jail, spec, stacked, boot); err != nil {
		removeFolder(spec.Dir)
		return nil, fmt.Errorf("start QEMU: %w", err)
	}
	if err := m.connect(ctx); err != nil {
		return nil, m.abandon("start", err)
	}
	return m, nil
}

// Adopt implements vm.Driver.
func (d *Driver) Adopt(ctx context.Context, dir string) (vm.Machine, error) {
	found, err := process.Find(dir, jail.PIDFile)
	if err != nil {
		return nil, err
	}
	m := d.newMachine(dir)
	m.process = found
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
	if found, err := process.Find(dir, jail.PIDFile); err == nil {
		found.Kill()
	} else if !errors.Is(err, vm.ErrGone) {
		return err
	}
	jail.Release(dir)
	return os.RemoveAll(dir)
}
