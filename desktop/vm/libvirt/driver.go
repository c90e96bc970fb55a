// Package libvirt runs machines as transient domains of the user's own libvirt daemon. It runs stock guests too.
package libvirt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	virt "github.com/digitalocean/go-libvirt"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

// Name is the driver's, in settings and snapshots.
const Name = "libvirt"

// Driver implements vm.Driver and vm.StockDriver.
type Driver struct {
	host   vm.Host
	daemon *daemon
	// Version is libvirt's.
	Version string
}

// New connects to the daemon, and starts it if it must.
func New(ctx context.Context, host vm.Host) (*Driver, error) {
	if os.Geteuid() == 0 {
		return nil, errors.New("the libvirt driver uses the daemon of the server's own user, and root has none; " +
			"run the server as an ordinary user")
	}
	if !host.Has("vmx") && !host.Has("svm") && unix.Access("/dev/kvm", unix.W_OK) == nil {
		return nil, errors.New("libvirt would open /dev/kvm, which on this host has no hardware behind it; " +
			"run the server as a user who cannot")
	}
	daemon, err := newDaemon()
	if err != nil {
		return nil, err
	}
	conn, err := daemon.connect(ctx)
	if err != nil {
		return nil, err
	}
	version, err := conn.ConnectGetLibVersion()
	// A QEMU whose version is not known counts as old.
	if qemu, err := conn.ConnectGetVersion(); err == nil && vm.EmulatesAVX2(int(qemu/1e6), int(qemu/1000%1000), int(qemu%1000)) {
		host.EmulateAVX2 = true
	}
	d := &Driver{host, daemon, fmt.Sprintf("%d.%d.%d", version/1e6, version/1000%1000, version%1000)}
	if err == nil && version < 9e6 {
		err = fmt.Errorf("libvirt is version %s, and Carrel needs 9 or later", d.Version)
	}
	return d, err
}

// Hardware implements vm.Driver.
func (d *Driver) Hardware(shape proto.Shape) vm.Hardware {
	return vm.Hardware{
		Shape:   shape,
		Driver:  Name,
		Accel:   d.host.Accel,
		Machine: vm.MachineType,
		CPU:     d.host.CPUModels()[0],
		Devices: []string{agentDevices},
	}
}

// StockHardware implements vm.StockDriver.
func (d *Driver) StockHardware(shape proto.Shape, stock vm.Stock) (_ vm.Hardware, err error) {
	h := d.Hardware(shape)
	h.Stock, h.Devices = stock, []string{stockDevices}
	if stock.Virtio {
		return h, proto.Errorf(proto.Unsupported, "the libvirt driver gives a stock guest no virtio devices; use driver: qemu")
	}
	if stock.Firmware == proto.FirmwareUEFI {
		_, err = vm.FindUEFI()
	}
	return h, err
}

func (d *Driver) checkHardware(h vm.Hardware) error {
	ours, err := d.Hardware(h.Shape), error(nil)
	if h.Firmware != "" {
		ours, err = d.StockHardware(h.Shape, h.Stock)
	}
	return errors.Join(d.host.Nearest(ours, h).Provides(h), err)
}

// Boot implements vm.Driver.
func (d *Driver) Boot(ctx context.Context, spec vm.Spec, boot vm.Boot) (vm.Machine, error) {
	return d.start(ctx, "boot", spec, boot, func(conn *virt.Libvirt, _ *machine, definition string) error {
		_, err := conn.DomainCreateXML(definition, virt.DomainStartPaused)
		return err
	})
}

// Load implements vm.Driver. A capture of this driver's has all memory with its devices.
func (d *Driver) Load(ctx context.Context, spec vm.Spec, state vm.State) (vm.Machine, error) {
	return d.start(ctx, "load", spec, vm.Boot{}, func(conn *virt.Libvirt, m *machine, definition string) error {
		path := filepath.Join(m.dir, "saved")
		defer os.Remove(path)
		if err := redefine(path, state.Devices, definition); err != nil {
			return err
		}
		return conn.DomainRestoreFlags(path, nil, uint32(virt.DomainSavePaused))
	})
}

func (d *Driver) start(
	ctx context.Context,
	doing string,
	spec vm.Spec,
	boot vm.Boot,
	create func(*virt.Libvirt, *machine, string) error,
) (vm.Machine, error) {
	if err := d.checkHardware(spec.Hardware); err != nil {
		return nil, err
	}
	m := d.newMachine(spec.Dir)
	definition, err := m.prepare(spec, boot)
	if err == nil {
		err = m.with(ctx, func(conn *virt.Libvirt) error { return create(conn, m, definition) })
	}
	if err == nil {
		err = m.connect(ctx)
	}
	if err != nil {
		m.Kill()
		return nil, fmt.Errorf("%s the VM: %w", doing, err)
	}
	return m, nil
}

// newMachine gives all of a machine's names, which follow from its folder. Its sockets are elsewhere, where
// their paths are short.
func (d *Driver) newMachine(dir string) *machine {
	sum := sha256.Sum256([]byte(dir))
	domain := virt.Domain{Name: fmt.Sprintf("carrel-%x", sum[:6]), UUID: virt.UUID(sum[:16])}
	m := &machine{daemon: d.daemon, dir: dir, domain: domain, done: make(chan struct{})}
	m.sockets = filepath.Join(d.daemon.runtime, m.domain.Name)
	return m
}

// Adopt implements vm.Driver.
func (d *Driver) Adopt(ctx context.Context, dir string) (vm.Machine, error) {
	m := d.newMachine(dir)
	err := m.recover(ctx)
	if virt.IsNotFound(err) || errors.Is(err, fs.ErrNotExist) {
		return nil, vm.ErrGone
	}
	if err == nil {
		err = m.connect(ctx)
	}
	if err != nil {
		m.Kill()
		return nil, fmt.Errorf("adopt the VM: %w", err)
	}
	return m, nil
}

// Reap implements vm.Driver.
func (d *Driver) Reap(dir string) error { return d.newMachine(dir).destroy() }
