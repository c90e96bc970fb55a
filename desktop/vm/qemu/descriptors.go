package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// QEMU's jail lets it open none of our files. It is given descriptors in numbered sets, and when it
// opens /dev/fdset/N it copies the one of that set which has the access that it wants.
//
// A writable layer's set has one for reading too, which QEMU changes to as the layer is frozen. By then
// the other has been taken out of the set, so that no way to write the layer is left.

// fileSet is a file, opened in each of the ways that QEMU may want it.
type fileSet struct {
	id    int
	name  string
	files []*os.File
}

func (s fileSet) path() string { return "/dev/fdset/" + strconv.Itoa(s.id) }

// label tells the descriptors apart when QEMU lists them.
func (s fileSet) label(i int) string { return s.name + ":" + strconv.Itoa(i) }

func (s fileSet) close() {
	for _, file := range s.files {
		_ = file.Close() // QEMU has its own copies, and we wrote nothing.
	}
}

func (m *machine) openSet(path string, modes ...int) (fileSet, error) {
	m.lastSet++
	set := fileSet{id: m.lastSet, name: filepath.Base(path)}
	for _, mode := range modes {
		file, err := os.OpenFile(path, mode, 0)
		if err != nil {
			set.close()
			return fileSet{}, err
		}
		set.files = append(set.files, file)
	}
	return set, nil
}

// giveSet hands a running QEMU a file.
func (m *machine) giveSet(ctx context.Context, path string, modes ...int) (fileSet, error) {
	set, err := m.openSet(path, modes...)
	defer set.close()
	for i := 0; i < len(set.files) && err == nil; i++ {
		err = m.monitor.runWithFile(ctx, set.files[i], command{"add-fd", object{"fdset-id": set.id, "opaque": set.label(i)}})
	}
	return set, err
}

// emptySets takes every descriptor out of its set, but for the one that reads the writable layer.
// What QEMU has opened
// stays open. QEMU 7.2 closes them only if the guest is running.
func (m *machine) emptySets(ctx context.Context, writable string) error {
	var sets []struct {
		ID  int `json:"fdset-id"`
		FDs []struct {
			FD    int    `json:"fd"`
			Label string `json:"opaque"`
		} `json:"fds"`
	}
	if err := m.monitor.query(ctx, command{name: "query-fdsets"}, &sets); err != nil {
		return err
	}
	var removals []command
	for _, set := range sets {
		m.lastSet = max(m.lastSet, set.ID)
		for _, fd := range set.FDs {
			if fd.Label != (fileSet{name: filepath.Base(writable)}).label(0) {
				removals = append(removals, command{"remove-fd", object{"fdset-id": set.ID, "fd": fd.FD}})
			}
		}
	}
	// QEMU refuses to remove one that it has just closed along with another.
	_ = m.monitor.run(ctx, removals...)
	return nil
}

// memoryFile makes a file in RAM, which any user can open through a descriptor of it. from is optional content.
func memoryFile(from string) (*os.File, error) {
	fd, err := unix.MemfdCreate("carrel", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "memory file")
	if from == "" {
		return file, nil
	}
	source, err := os.Open(from)
	if err == nil {
		_, err = io.Copy(file, source)
		err = errors.Join(err, source.Close())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func descriptorPath(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }
