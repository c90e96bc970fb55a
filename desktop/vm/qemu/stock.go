package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/console"
	"github.com/carrel-vm/carrel/desktop/vm/process"
	"github.com/carrel-vm/carrel/proto"
)

// A stock guest's devices. Like the others, a line must stay acceptable for as long as a snapshot may list it.
var (
	consoleDevices = []string{
		"vmgenid,guid=auto",
		"isa-serial,chardev=console",
		"VGA,id=video,addr=1,vgamem_mb=32",
		"qemu-xhci,addr=4",
		"usb-tablet",
	}
	// The disk shares its layers with UEFI's variables.
	genericDevices = []string{
		"ich9-ahci,id=sata,addr=3",
		"ide-hd,id=disk,bus=sata.0,share-rw=on",
		"e1000,id=net,addr=5,romfile=,mac=" + vm.MAC,
	}
	virtioDevices = []string{
		"virtio-scsi-pci,id=scsi,addr=3",
		"scsi-hd,id=disk,bus=scsi.0,share-rw=on",
		"virtio-net-pci,id=net,addr=5,romfile=,mac=" + vm.MAC,
	}
)

const (
	// stockFile, in a machine's folder, has the hardware of a stock guest for a later server.
	stockFile = "stock.json"
	// variablesBytes is the size of the store in OVMF's 4 MB builds. Disks keep one, so no other will do.
	variablesBytes = 528 << 10
	// The nodes that show the guest the two parts of a stock guest's layers.
	diskNode, variablesNode = "disk", "variables"
)

// StockHardware implements vm.StockDriver.
func (d *Driver) StockHardware(shape proto.Shape, stock vm.Stock) (vm.Hardware, error) {
	h := d.Hardware(shape)
	h.Stock, h.DeviceMB = stock, deviceMB
	h.Devices = slices.Concat(consoleDevices, genericDevices)
	if stock.Virtio {
		h.Devices = slices.Concat(consoleDevices, virtioDevices)
	}
	if stock.Firmware != proto.FirmwareUEFI {
		return h, nil
	}
	h.VariablesMB = 1
	uefi, err := vm.FindUEFI()
	if err != nil {
		return h, err
	}
	if info, err := os.Stat(uefi.Variables); err != nil || info.Size() != variablesBytes {
		return h, proto.Errorf(proto.Unsupported,
			"%s is not of OVMF's 4 MB build, which the package ovmf has on Debian and Ubuntu", uefi.Variables)
	}
	return h, nil
}

// prepareStock notes what the machine is, and opens its firmware.
func (m *machine) prepareStock(given *handover) error {
	if m.stock.Firmware == proto.FirmwareUEFI {
		uefi, err := vm.FindUEFI()
		if err != nil {
			return err
		}
		given.firmware = uefi.Code
		given.addSet(m, uefi.Code, os.O_RDONLY)
	}
	return process.WriteRecord(filepath.Join(m.dir, stockFile), m.stock)
}

// stockArguments are those that only a stock guest has. They follow its layers.
func stockArguments(spec vm.Spec, given *handover) []string {
	diskBytes := int64(spec.DiskMB) << 20
	part := func(name string, offset, size int64) string {
		return encode(object{
			"driver": "raw", "node-name": name, "file": nodeName(spec.Writable),
			"offset": offset, "size": size, "discard": "unmap",
		})
	}
	args := []string{
		"-vnc", "none",
		// A guest that suspends itself could not be woken, nor saved.
		"-global", "ICH9-LPC.disable_s3=1", "-global", "ICH9-LPC.disable_s4=1",
		// Windows uses few sockets, and any number of cores.
		"-smp", fmt.Sprintf("sockets=1,cores=%d,threads=1", spec.Hardware.CPUs),
		"-blockdev", part(diskNode, 0, diskBytes),
	}
	if given.firmware == "" {
		return args
	}
	return append(args,
		"-blockdev", encode(layerNode(given.firmware, given.paths[given.firmware], "")),
		"-blockdev", part(variablesNode, diskBytes, variablesBytes),
		"-machine", "pflash0="+nodeName(given.firmware)+",pflash1="+variablesNode,
	)
}

// dialConsole gives QEMU's VNC server a client, and speaks for the guest through that.
func (m *machine) dialConsole(ctx context.Context) (net.Conn, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	err = m.monitor.runWithFile(ctx, theirs,
		command{"getfd", object{"fdname": "viewer"}},
		command{"add_client", object{"protocol": "vnc", "fdname": "viewer", "skipauth": true}},
	)
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	// QEMU drops the input that comes while a capture has the guest stopped.
	vnc, err := m.gate.guard(ours)
	if err != nil {
		return nil, err
	}
	conn, err := console.Serve(vnc, m.cpuTime, &m.workers)
	if err == nil {
		m.stockConsole.Store(&conn)
	}
	return conn, err
}

func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

func (m *machine) cpuTime() (time.Duration, error) {
	proc, err := procfs.NewProc(m.process.PID)
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second)), err
}

// PressPowerButton implements vm.PowerButton.
func (m *machine) PressPowerButton(ctx context.Context) error {
	return m.monitor.run(ctx, command{name: "system_powerdown"})
}
