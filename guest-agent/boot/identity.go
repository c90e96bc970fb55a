package boot

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	bootIDFile       = RunDir + "/boot_id"
	kernelBootIDFile = "/proc/sys/kernel/random/boot_id"
	// ext4ResizeFS is EXT4_IOC_RESIZE_FS.
	ext4ResizeFS = 0x40086610
	blockSize    = 4096
)

// coverBootID puts a file in RAM over the kernel's boot id, which would be the same in every clone.
func coverBootID() error { return unix.Mount(bootIDFile, kernelBootIDFile, "", unix.MS_BIND, "") }

// ID is the machine id that the host last gave, or "" before it has given one.
func (m *Machine) ID() string {
	if id := m.id.Load(); id != nil {
		return *id
	}
	return ""
}

// ApplyHello gives a guest that has just been loaded its own clock, entropy, name, ids, settings and disk size.
func (m *Machine) ApplyHello(hello guest.Hello) error {
	var errs []error
	if hello.UnixNano != 0 {
		now := unix.NsecToTimespec(hello.UnixNano)
		errs = append(errs, unix.ClockSettime(unix.CLOCK_REALTIME, &now))
	}
	if len(hello.Entropy) > 0 {
		errs = append(errs, reseed(hello.Entropy))
	}
	if hello.Hostname != "" {
		errs = append(errs, setHostname(hello.Hostname))
	}
	if id := hello.MachineID; len(id) == 32 {
		m.id.Store(&id)
		editFile(machineIDFile, func(string) string { return id + "\n" })
		bootID := m.bootID(id)
		setFile(bootIDFile, bootID)
		// Podman keeps a copy, and refuses to run if the two differ.
		setFile("/run/libpod/alive", bootID)
	}
	if hello.FixedAddresses {
		setFile("/proc/sys/kernel/randomize_va_space", "0")
	}
	if hello.DiskBytes > 0 {
		errs = append(errs, m.grow(hello.DiskBytes))
	}
	return errors.Join(errs...)
}

// bootID differs from one boot to the next, and between the machines that are copies of one boot.
func (m *Machine) bootID(machineID string) string {
	id := sha256.Sum256(append([]byte(machineID), m.kernelBootID...))
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16])
}

// setFile writes over the start of an existing file, whose old line must not be longer. It ignores failure: a user who
// has removed the agent's folder should still get a session back. Emptying the file first would slow each create.
func setFile(path, line string) {
	if fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(fd, []byte(line+"\n"))
		_ = unix.Close(fd)
	}
}

// reseed mixes entropy in and makes the kernel's generator use it at once, not at its next reseed.
func reseed(entropy []byte) error {
	fd, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(entropy))), entropy...)
	if err := ioctl(uintptr(fd), unix.RNDADDENTROPY, unsafe.Pointer(&info[0])); err != nil {
		return fmt.Errorf("add entropy: %w", err)
	}
	return ioctl(uintptr(fd), unix.RNDRESEEDCRNG, nil)
}

func (m *Machine) grow(size int64) error {
	device, err := os.Open(diskDevice)
	if err != nil {
		return err
	}
	defer device.Close()
	hasGrown := func() bool {
		end, _ := device.Seek(0, io.SeekEnd)
		return end >= size
	}
	if err := await("the larger disk", hasGrown); err != nil {
		return err
	}
	blocks := uint64(size / blockSize)
	if err := ioctl(m.disk.Fd(), ext4ResizeFS, unsafe.Pointer(&blocks)); err != nil {
		return fmt.Errorf("grow the file system: %w", err)
	}
	return nil
}

func ioctl(fd, request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}
