package qemu

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/jail"
	"github.com/carrel-vm/carrel/desktop/vm/process"
	"github.com/carrel-vm/carrel/proto"
)

const logFile = "qemu.log"

var sockets = []string{"monitor", "agent", "console", networkSocket}

// handover is the descriptors that QEMU inherits.
type handover struct {
	files []*os.File
	// sets are the arguments that put some of them in sets.
	sets []string
	// paths says how QEMU reaches each file of ours, and sockets gives each socket's number.
	paths   map[string]string
	sockets map[string]int
	// firmware is the file of UEFI's code, if the guest boots with that.
	firmware string
	err      error
}

// add takes the result of opening a file, and returns the number that it will have.
func (h *handover) add(file *os.File, err error) int {
	h.files, h.err = append(h.files, file), cmp.Or(h.err, err)
	return 2 + len(h.files)
}

func (h *handover) addSet(m *machine, path string, modes ...int) {
	set, err := m.openSet(path, modes...)
	h.paths[path], h.err = set.path(), cmp.Or(h.err, err)
	for i, file := range set.files {
		h.sets = append(h.sets, "-add-fd", fmt.Sprintf("fd=%d,set=%d,opaque=%s", h.add(file, nil), set.id, set.label(i)))
	}
}

func (m *machine) launch(cell *jail.Jail, spec vm.Spec, stacked stacking, boot *vm.Boot) error {
	if err := os.MkdirAll(spec.Dir, 0o700); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(spec.Dir, logFile))
	if err != nil {
		return err
	}
	defer log.Close()
	h := &handover{paths: map[string]string{}, sockets: map[string]int{}}
	defer func() {
		for _, file := range h.files {
			if file != spec.Memory {
				_ = file.Close() // The child has its own copies.
			}
		}
	}()
	h.add(process.Lock(spec.Dir))
	// QEMU gets its sockets already listening, so there is no waiting for them to appear.
	for _, name := range sockets {
		h.sockets[name] = h.add(listen(spec.Dir, name))
	}
	for _, path := range append([]string{spec.Image}, spec.Frozen...) {
		h.addSet(m, path, os.O_RDONLY)
	}
	h.addSet(m, spec.Writable, os.O_RDONLY, os.O_RDWR)
	memory, start := "", []string{"-incoming", "defer"}
	if spec.Memory != nil {
		memory = descriptorPath(h.add(spec.Memory, nil))
	}
	if m.stock != nil {
		if err := m.prepareStock(h); err != nil {
			return err
		}
	}
	switch {
	case boot == nil:
	case m.stock != nil:
		start = nil
	default:
		start = []string{
			"-kernel", descriptorPath(h.add(memoryFile(boot.Kernel))),
			"-initrd", descriptorPath(h.add(memoryFile(boot.Initramfs))),
			"-append", spec.Hardware.KernelArguments(),
		}
	}
	if h.err != nil {
		return h.err
	}
	pidfd := -1
	cmd := &exec.Cmd{
		Dir:         spec.Dir,
		Stderr:      log,
		ExtraFiles:  slices.Clone(h.files),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, PidFD: &pidfd},
	}
	if err := cell.Start(cmd, slices.Concat(h.sets, arguments(spec, stacked, memory, h), start), limits(spec)); err != nil {
		return err
	}
	m.process = process.Watch(cmd.Process.Pid, pidfd, func() { _ = cmd.Wait() })
	return nil
}

// hypervisorMB is the most that QEMU needs beside its guest's memory, translated code included.
func hypervisorMB(h vm.Hardware) int {
	const withoutTranslation = 768
	if h.Accel != proto.AccelEmulation {
		return withoutTranslation
	}
	return 2*translationCacheMB(h) + 256
}

// limits are more than an honest QEMU can use. A page of the guest may count twice: once in the file
// that it starts from, and once as written.
func limits(spec vm.Spec) jail.Limits {
	memoryMB := 2*spec.Hardware.SavedMB() + hypervisorMB(spec.Hardware)
	// A disk in RAM counts as memory.
	if disk := new(unix.Statfs_t); unix.Statfs(spec.Dir, disk) == nil && disk.Type == unix.TMPFS_MAGIC {
		memoryMB += int(disk.Blocks * uint64(disk.Bsize) >> 20)
	}
	return jail.Limits{MemoryMB: memoryMB, CPUs: spec.Hardware.CPUs + 1}
}

func removeFolder(dir string) {
	jail.Release(dir)
	_ = os.RemoveAll(dir) // The next start sweeps what is left.
}
