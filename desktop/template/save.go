package template

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// copierShape is the size of the VMs that copy a disk's files.
var copierShape = proto.Shape{CPUs: 1, MemoryMB: 256}

// SaveImage puts the files of a session's held state in the library, and returns an image of them that has no name yet.
// With wholeDisk it keeps the disk block by block, with what was deleted on it.
func (t *Store) SaveImage(
	ctx context.Context, m *snapshot.Manifest, wholeDisk bool, progress images.Progress,
) (images.Image, error) {
	image := t.settingsOf(m)
	if err := t.Host.Layers.Verify(append([]snapshot.Layer{m.Root}, m.Disk...)); err != nil {
		return image, err
	}
	if err := t.storeRoot(ctx, &image, m.Root); err != nil {
		return image, fmt.Errorf("store the root: %w", err)
	}
	key, err := t.Host.Library.AddDisk(ctx, func(path string) error {
		if wholeDisk {
			return disk.Merge(ctx, path, t.Host.Layers.Paths(m.Disk))
		}
		return t.copyFiles(ctx, m.Content, path, progress)
	})
	if err != nil {
		return image, fmt.Errorf("store the disk: %w", err)
	}
	image.Disk = append(image.Disk, key)
	return image, nil
}

// settingsOf describes the image that a manifest would be, without its root and its disk. The recipe's files are left
// out, since they are on the disk by now, and may have been changed there.
func (t *Store) settingsOf(m *snapshot.Manifest) images.Image {
	from, _ := t.Host.Library.For(m.Owner()).Get(m.Image) // Without it there are no programs to open.
	image := images.Image{
		Env:           m.Start.Env,
		Services:      m.Start.Services,
		User:          m.Start.User,
		Init:          m.Start.Init,
		DiskMB:        m.DiskMB,
		Firmware:      m.Hardware.Firmware,
		Virtio:        m.Hardware.Virtio,
		Hooks:         m.Hooks,
		Preload:       from.Preload,
		Entrypoint:    from.Entrypoint,
		EntrypointAs:  from.EntrypointAs,
		EntrypointEnv: from.EntrypointEnv,
		Ready:         from.Ready,
	}
	if m.IsStock() {
		image.Shape = m.Hardware.Shape
	}
	if m.Start.Screen.Width > 0 {
		image.Screen = new(images.Screen(m.Start.Screen))
		image.Warm, image.Open = from.Warm, from.Open
	}
	return image
}

// storeRoot gives an image its root. A stock guest's is the lowest layer of its disk.
func (t *Store) storeRoot(ctx context.Context, image *images.Image, root snapshot.Layer) (err error) {
	write := func(path string) error { return snapshot.LinkOrCopy(t.Host.Layers.Path(root.ID), path) }
	if image.Firmware == "" {
		image.Root, err = t.Host.Library.AddRoot(ctx, write)
		return err
	}
	key, err := t.Host.Library.AddDisk(ctx, write)
	image.Disk = []string{key}
	return err
}

// copyFiles writes at target a new disk with the files of held content. The old disk has what was deleted in its free
// blocks, its inodes and its journal, and only a file system that never held that is sure to be without it.
// One VM reads the files and another writes them, so the host parses neither disk, nor what passes between the two.
func (t *Store) copyFiles(
	ctx context.Context,
	content snapshot.Content,
	target string,
	progress images.Progress,
) error {
	packed, err := os.Create(filepath.Join(filepath.Dir(target), "packed"))
	if err != nil {
		return err
	}
	defer packed.Close()
	// The file needs no name, and without one a crash leaves nothing of it.
	if err := os.Remove(packed.Name()); err != nil {
		return err
	}
	if err := t.booting.Acquire(ctx); err != nil {
		return err
	}
	defer t.booting.Release()
	content.Hardware = t.Host.Driver.Hardware(copierShape)
	progress("reading its files")
	if err := t.packDisk(ctx, content, packed); err != nil {
		return fmt.Errorf("read the session's files: %w", err)
	}
	if _, err := packed.Seek(0, io.SeekStart); err != nil {
		return err
	}
	progress("writing them to a new disk")
	if err := t.unpackDisk(ctx, content, packed, target); err != nil {
		return fmt.Errorf("write the session's files to a new disk: %w", err)
	}
	return nil
}

func (t *Store) packDisk(ctx context.Context, content snapshot.Content, to io.Writer) error {
	inst, err := t.Host.Boot(ctx, content, guest.Hello{}, instance.Scratch)
	if err != nil {
		return err
	}
	defer inst.End("the disk has been read")
	// Twice the disk leaves room for each file's whole path.
	return inst.Agent.PackDisk(ctx, to, 2*int64(content.DiskMB)<<20)
}

// unpackDisk writes packed files to a new disk of the content's size.
func (t *Store) unpackDisk(ctx context.Context, content snapshot.Content, packed io.Reader, target string) error {
	hold := t.Host.Layers.Hold()
	defer hold.Release()
	empty, err := t.emptyDisk(ctx, hold)
	if err != nil {
		return err
	}
	diskMB := content.DiskMB
	content.Disk, content.DiskMB = empty, disk.BaseMB
	inst, err := t.Host.Boot(ctx, content, guest.Hello{}, instance.Scratch)
	if err != nil {
		return err
	}
	defer inst.End("the disk has been written")
	if _, err := inst.GrowAndHandshake(ctx, guest.Hello{}, diskMB, proto.ClockHost); err != nil {
		return err
	}
	if err := inst.Agent.UnpackDisk(ctx, packed); err != nil {
		return err
	}
	return disk.Merge(ctx, target, inst.KillAndListDisk())
}
