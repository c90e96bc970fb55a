package libvirt

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	x "libvirt.org/go/libvirtxml"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// These name the two sets of devices in snapshots. A set that has been released never changes.
const (
	agentDevices = "virtio-1"
	// A stock guest gets what Windows and Linux both have drivers for.
	stockDevices = "sata-e1000-vga-tablet-1"
)

func slot(number, function uint) *x.DomainAddress {
	address := &x.DomainAddressPCI{Domain: new(uint), Bus: new(uint), Slot: &number, Function: &function}
	return &x.DomainAddress{PCI: address}
}

func fileSource(path string) *x.DomainDiskSource {
	return &x.DomainDiskSource{File: &x.DomainDiskSourceFile{File: path}}
}

func formatOf(path string) string {
	if filepath.Ext(path) == ".qcow2" {
		return "qcow2"
	}
	return "raw"
}

// diskOf names every layer, and that there is none below the lowest, so that libvirt never follows a
// name in a file's header.
func (m *machine) diskOf(layers []string, target, bus string) x.DomainDisk {
	below := &x.DomainDiskBackingStore{}
	for _, name := range layers[:len(layers)-1] {
		below = &x.DomainDiskBackingStore{
			Format:       &x.DomainDiskFormat{Type: formatOf(name)},
			Source:       fileSource(m.path(name)),
			BackingStore: below,
		}
	}
	top, cache := layers[len(layers)-1], "unsafe"
	if m.durable {
		cache = "writeback"
	}
	return x.DomainDisk{
		Device:       "disk",
		Source:       fileSource(m.path(top)),
		BackingStore: below,
		Target:       &x.DomainDiskTarget{Dev: target, Bus: bus},
		Driver:       &x.DomainDiskDriver{Name: "qemu", Type: formatOf(top), Cache: cache, Discard: "unmap"},
	}
}

func (m *machine) socketSource(name string) *x.DomainChardevSource {
	return &x.DomainChardevSource{UNIX: &x.DomainChardevSourceUNIX{Mode: "bind", Path: m.socket(name)}}
}

// define describes the domain. Every device has its place, so that it is the same in each machine
// that loads a snapshot.
func (m *machine) define(h vm.Hardware, image string, boot vm.Boot) (string, error) {
	id := m.domain.UUID
	kind := "qemu"
	if h.Accel == proto.AccelKVM {
		kind = "kvm"
	}
	domain := &x.Domain{
		Type: kind, Name: m.domain.Name,
		UUID:          fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]),
		GenID:         &x.DomainGenID{},
		Memory:        &x.DomainMemory{Value: uint(h.MemoryMB), Unit: "MiB"},
		MemoryBacking: &x.DomainMemoryBacking{MemoryNosharepages: &x.DomainMemoryNosharepages{}},
		VCPU:          &x.DomainVCPU{Value: uint(h.CPUs)},
		CPU:           cpuOf(h),
		OS:            &x.DomainOS{Type: &x.DomainOSType{Arch: "x86_64", Machine: h.Machine, Type: "hvm"}},
		Features: &x.DomainFeatureList{
			ACPI:   &x.DomainFeature{},
			APIC:   &x.DomainFeatureAPIC{},
			VMPort: &x.DomainFeatureState{State: "off"},
		},
		Devices: &x.DomainDeviceList{
			Serials: []x.DomainSerial{{Source: m.socketSource(consoleSocket)}}, MemBalloon: &x.DomainMemBalloon{Model: "none"},
		},
	}
	card := "virtio-net-pci,disable-legacy=on"
	if h.Firmware == "" {
		m.addAgentDevices(domain, h, image, boot)
	} else {
		card = "e1000"
		if err := m.addStockDevices(domain, image, h.Stock); err != nil {
			return "", err
		}
	}
	// libvirt has no words for a card on a Unix socket. Datagrams keep the frames apart even if the guest
	// stops halfway through one.
	escape := strings.NewReplacer(",", ",,").Replace
	netdev := "dgram,id=gateway,local.type=unix,local.path=" + escape(m.socket(cardSocket)) +
		",remote.type=unix,remote.path=" + escape(m.socket(gatewaySocket))
	domain.QEMUCommandline = &x.DomainQEMUCommandline{Args: []x.DomainQEMUCommandlineArg{
		{Value: "-netdev"}, {Value: netdev},
		{Value: "-device"}, {Value: card + ",netdev=gateway,bus=pcie.0,addr=0x10,romfile=,mac=" + vm.MAC},
	}}
	return domain.Marshal()
}

func (m *machine) addAgentDevices(domain *x.Domain, h vm.Hardware, image string, boot vm.Boot) {
	domain.OnReboot = "destroy"
	if boot.Kernel != "" {
		domain.OS.Kernel, domain.OS.Initrd, domain.OS.Cmdline = boot.Kernel, boot.Initramfs, h.KernelArguments()
	}
	root := m.diskOf([]string{image}, "vda", "virtio")
	disk := m.diskOf(m.record.Layers, m.target(), "virtio")
	root.ReadOnly, root.Address, disk.Address = &x.DomainDiskReadOnly{}, slot(2, 0), slot(3, 0)
	devices := domain.Devices
	devices.Disks = []x.DomainDisk{root, disk}
	devices.Controllers = []x.DomainController{{Type: "usb", Model: "none"}, {Type: "virtio-serial", Address: slot(4, 0)}}
	devices.Channels = []x.DomainChannel{{
		Source: m.socketSource(agentSocket),
		Target: &x.DomainChannelTarget{VirtIO: &x.DomainChannelTargetVirtIO{Name: guest.PortName}},
	}}
}

func (m *machine) addStockDevices(domain *x.Domain, image string, stock vm.Stock) error {
	devices := domain.Devices
	devices.Disks = []x.DomainDisk{m.diskOf(slices.Concat([]string{image}, m.record.Layers), m.target(), "sata")}
	devices.Controllers = []x.DomainController{{Type: "usb", Model: "piix3-uhci", Address: slot(4, 0)}}
	devices.Inputs = []x.DomainInput{{Type: "tablet", Bus: "usb"}}
	devices.Videos = []x.DomainVideo{{Model: x.DomainVideoModel{Type: "vga", VRam: 32 << 10}, Address: slot(1, 0)}}
	if stock.MonitorWidth > 0 {
		preferred := &x.DomainVideoResolution{X: uint(stock.MonitorWidth), Y: uint(stock.MonitorHeight)}
		devices.Videos[0].Model.Resolution = preferred
	}
	listener := x.DomainGraphicListener{Socket: &x.DomainGraphicListenerSocket{Socket: m.socket(vncSocket)}}
	devices.Graphics = []x.DomainGraphic{{VNC: &x.DomainGraphicVNC{Listeners: []x.DomainGraphicListener{listener}}}}
	// A guest that suspends itself could not be woken, nor saved.
	domain.PM = &x.DomainPM{
		SuspendToMem:  &x.DomainPMPolicy{Enabled: "no"},
		SuspendToDisk: &x.DomainPMPolicy{Enabled: "no"},
	}
	if stock.Firmware != proto.FirmwareUEFI {
		return nil
	}
	uefi, err := vm.FindUEFI()
	if err != nil {
		return err
	}
	variables, err := os.ReadFile(uefi.Variables)
	if err != nil {
		return err
	}
	// A saved machine brings its own variables, which QEMU writes over these.
	domain.OS.Loader = &x.DomainLoader{Path: uefi.Code, Readonly: "yes", Type: "pflash"}
	domain.OS.NVRam = &x.DomainNVRam{NVRam: m.path("variables")}
	return os.WriteFile(m.path("variables"), variables, 0o600)
}

// target is libvirt's name for the disk that is written.
func (m *machine) target() string {
	if m.record.Stock {
		return "sda"
	}
	return "vdb"
}

func cpuOf(h vm.Hardware) *x.DomainCPU {
	model, features := h.CPUParts()
	cpu := &x.DomainCPU{
		Mode: "custom", Match: "exact", Check: "none", Model: &x.DomainCPUModel{Value: model, Fallback: "forbid"},
		// Windows uses few sockets, and any number of cores.
		Topology: &x.DomainCPUTopology{Sockets: 1, Cores: h.CPUs, Threads: 1},
	}
	for _, name := range features {
		cpu.Features = append(cpu.Features, x.DomainCPUFeature{Policy: "require", Name: name})
	}
	return cpu
}
