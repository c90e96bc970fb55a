package libvirt

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	x "libvirt.org/go/libvirtxml"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

var (
	agentHardware = vm.Hardware{Shape: proto.Shape{CPUs: 2, MemoryMB: 512}, Accel: proto.AccelEmulation, CPU: "Nehalem"}
	stockHardware = vm.Hardware{Shape: agentHardware.Shape, CPU: "Nehalem", Stock: vm.Stock{Firmware: "bios"}}
)

// machineIn has two layers, and no daemon to talk to.
func machineIn(dir, runtime string) *machine {
	m := (&Driver{daemon: &daemon{runtime: runtime}}).newMachine(dir)
	m.record.Layers = []string{"frozen.qcow2", "top.qcow2"}
	return m
}

// defined reads back the XML that libvirt would be given.
func defined(t require.TestingT, m *machine, h vm.Hardware, boot vm.Boot) (domain x.Domain) {
	m.record.Stock = h.Firmware != ""
	text, err := m.define(h, "image", boot)
	require.NoError(t, err)
	require.NoError(t, domain.Unmarshal(text))
	return domain
}

// chainOf lists a disk's files with their formats, from the top down. The chain must say where it ends.
func chainOf(t *testing.T, disk x.DomainDisk) []string {
	chain := []string{disk.Driver.Type + " " + disk.Source.File.File}
	for below := disk.BackingStore; ; below = below.BackingStore {
		require.NotNil(t, below, "libvirt would read the next name from the file's header")
		if below.Format == nil {
			return chain
		}
		chain = append(chain, below.Format.Type+" "+below.Source.File.File)
	}
}

func TestAGuestWithTheAgentHasAReadOnlyImageBesideItsDisk(t *testing.T) {
	domain := defined(t, machineIn("/vm", "/run"), agentHardware, vm.Boot{})
	disks := domain.Devices.Disks
	require.Len(t, disks, 2)
	require.Equal(t, []string{"raw /vm/image"}, chainOf(t, disks[0]))
	require.NotNil(t, disks[0].ReadOnly)
	require.Equal(t, []string{"qcow2 /vm/top.qcow2", "qcow2 /vm/frozen.qcow2"}, chainOf(t, disks[1]))
	require.Nil(t, disks[1].ReadOnly)
	require.Len(t, domain.Devices.Channels, 1)
	require.Empty(t, domain.Devices.Graphics)
}

func TestAStockGuestHasOneDiskOverItsImageAndAScreenOnNoPort(t *testing.T) {
	m := machineIn("/vm", "/run")
	devices := defined(t, m, stockHardware, vm.Boot{}).Devices
	require.Len(t, devices.Disks, 1)
	want := []string{"qcow2 /vm/top.qcow2", "qcow2 /vm/frozen.qcow2", "raw /vm/image"}
	require.Equal(t, want, chainOf(t, devices.Disks[0]))
	require.Empty(t, devices.Channels)
	listeners := []x.DomainGraphicListener{{Socket: &x.DomainGraphicListenerSocket{Socket: m.socket(vncSocket)}}}
	require.Equal(t, []x.DomainGraphic{{VNC: &x.DomainGraphicVNC{Listeners: listeners}}}, devices.Graphics)
}

func TestADomainAsksForKVMOnlyIfItsHardwareHasIt(t *testing.T) {
	for accel, want := range map[string]string{proto.AccelEmulation: "qemu", proto.AccelKVM: "kvm"} {
		h := agentHardware
		h.Accel = accel
		require.Equal(t, want, defined(t, machineIn("/vm", "/run"), h, vm.Boot{}).Type)
	}
}

func TestOnlyADurableDiskPassesOnItsFlushes(t *testing.T) {
	for durable, want := range map[bool]string{true: "writeback", false: "unsafe"} {
		m := machineIn("/vm", "/run")
		m.durable = durable
		require.Equal(t, want, defined(t, m, agentHardware, vm.Boot{}).Devices.Disks[1].Driver.Cache)
	}
}

// splitOptions reads QEMU's list of options, in which two commas stand for one that is text.
func splitOptions(list string) []string {
	options := strings.Split(strings.ReplaceAll(list, ",,", "\x00"), ",")
	for i := range options {
		options[i] = strings.ReplaceAll(options[i], "\x00", ",")
	}
	return options
}

func TestHostileTextInAPathStaysText(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"a", "é", " ", "\n", `"`, "'", "<", ">", "&", "&amp;", "]]>", "<!--", ",", ",,", ",fd=3", `"/><disk device="disk">`,
	})
	rapid.Check(t, func(t *rapid.T) {
		dir := "/" + strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "name"), "")
		m := machineIn(dir, dir)
		domain := defined(t, m, agentHardware, vm.Boot{Kernel: dir, Initramfs: dir})
		require.Equal(t, dir, domain.OS.Kernel)
		require.Equal(t, dir, domain.OS.Initrd)
		require.Len(t, domain.Devices.Disks, 2)
		require.Equal(t, m.path("top.qcow2"), domain.Devices.Disks[1].Source.File.File)
		require.Equal(t, m.socket(agentSocket), domain.Devices.Channels[0].Source.UNIX.Path)
		require.Equal(t, []string{
			"dgram", "id=gateway",
			"local.type=unix", "local.path=" + m.socket(cardSocket),
			"remote.type=unix", "remote.path=" + m.socket(gatewaySocket),
		}, splitOptions(domain.QEMUCommandline.Args[1].Value))
	})
}
