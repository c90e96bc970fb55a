package qemu

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

func TestBothWaysOfFindingWrittenPagesAgree(t *testing.T) {
	const pages = 40_000
	file, err := os.Create(filepath.Join(t.TempDir(), "base"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(pages*vm.PageSize))
	mapping, err := unix.Mmap(int(file.Fd()), 0, pages*vm.PageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
	require.NoError(t, err)
	defer func() { _ = unix.Munmap(mapping) }()
	var want []uint32
	// More separate runs than one scan returns, with pages between them that are only read.
	for page := 0; page < pages; page += 7 {
		mapping[page*vm.PageSize] = mapping[(page+1)*vm.PageSize] + 1
		want = append(want, uint32(page))
	}
	m := memory{os.Getpid(), uintptr(unsafe.Pointer(&mapping[0])), pages}
	read, err := m.readPagemap()
	require.NoError(t, err)
	require.Equal(t, want, read)
	if scanned, err := m.scan(scanUntracked); !errors.Is(err, unix.ENOTTY) {
		require.NoError(t, err)
		require.Equal(t, want, scanned)
	}
}

func TestForeignHardwareIsRefused(t *testing.T) {
	d := &Driver{Options: Options{Host: vm.Host{Accel: proto.AccelEmulation}}}
	require.NoError(t, d.checkHardware(d.Hardware(proto.Shape{})))
	for mentions, change := range map[string]func(*vm.Hardware){
		"firecracker": func(h *vm.Hardware) { h.Driver = "firecracker" },
		"under KVM":   func(h *vm.Hardware) { h.Accel = "kvm" },
		"EPYC":        func(h *vm.Hardware) { h.CPU = "EPYC" },
		"loader":      func(h *vm.Hardware) { h.Devices[0] = "loader,file=/etc/passwd" },
	} {
		hardware := d.Hardware(proto.Shape{})
		change(&hardware)
		require.ErrorContains(t, d.checkHardware(hardware), mentions)
	}
}
