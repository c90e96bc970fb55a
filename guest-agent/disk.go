package agent

import (
	"bufio"
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/guest-agent/boot"
	"github.com/carrel-vm/carrel/guest-agent/treecopy"
	"github.com/carrel-vm/carrel/proto/guest"
)

// diskDir is where the writable disk is mounted to be copied. It has the changes to the image as overlayfs stores them.
const diskDir = boot.RunDir + "/disk"

func (a *agent) routeDisk() {
	a.handlers[guest.OpDiskPack] = packDisk
	a.handlers[guest.OpDiskUnpack] = unpackDisk
	a.handlers[guest.OpDiscard] = func(ctx context.Context, _ *call) (any, error) { return nil, a.machine.Discard(ctx) }
}

func mountDisk() error {
	if err := os.Mkdir(diskDir, 0o700); err != nil {
		return err
	}
	return boot.MountDisk(diskDir)
}

// diskFolders lists what is at the top of the disk, but for the working folders of overlayfs and fsck.
func diskFolders() (names []string, err error) {
	entries, err := os.ReadDir(diskDir)
	for _, entry := range entries {
		if name := entry.Name(); name != "work" && name != "lost+found" {
			names = append(names, name)
		}
	}
	return names, err
}

func packDisk(_ context.Context, c *call) (any, error) {
	if err := mountDisk(); err != nil {
		return nil, err
	}
	names, err := diskFolders()
	if err != nil {
		return nil, err
	}
	out := bufio.NewWriterSize(c.Out(), guest.MaxChunk)
	if err := treecopy.Pack(out, diskDir, names); err != nil {
		return nil, err
	}
	return nil, out.Flush()
}

// unpackDisk replaces the files under the running system's root, so the VM is of no further use.
func unpackDisk(_ context.Context, c *call) (any, error) {
	if err := mountDisk(); err != nil {
		return nil, err
	}
	names, err := diskFolders()
	for _, name := range names {
		err = errors.Join(err, os.RemoveAll(filepath.Join(diskDir, name)))
	}
	if err != nil {
		return nil, err
	}
	if err := treecopy.Unpack(c.In(), diskDir); err != nil {
		return nil, err
	}
	unix.Sync()
	return nil, nil
}
