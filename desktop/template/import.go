package template

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// ImportImage puts in a tenant's library the files of a container image's archive, an exported image, or a disk with a
// system of its own.
func (t *Store) ImportImage(
	ctx context.Context, library *images.Library, name string, data io.Reader, request proto.ImportImage,
	progress images.Progress,
) (image images.Image, err error) {
	buffered := bufio.NewReader(data)
	head, _ := buffered.Peek(disk.SniffBytes) // A failure comes again at the next read.
	switch kind := disk.Sniff(head); {
	case kind != disk.Unknown:
		image, err = t.importDisk(ctx, buffered, kind, request, progress)
	case request != proto.ImportImage{Shape: request.Shape}:
		err = proto.Errorf(proto.Invalid, "firmware is for a disk, as are virtio, the screen's size, the ready port and the clock, "+
			"and this is neither qcow2 nor a raw disk with a boot sector")
	default:
		image, err = library.Import(ctx, name, buffered, t.Host.Limits, progress)
	}
	if err != nil {
		return image, err
	}
	return image, t.measureDisk(&image)
}

// PullImage is ImportImage from a registry.
func (t *Store) PullImage(
	ctx context.Context, library *images.Library, from images.Reference, transport http.RoundTripper, progress images.Progress,
) (images.Image, error) {
	image, err := library.Pull(ctx, from, transport, t.Host.Limits, progress)
	if err != nil {
		return image, err
	}
	return image, t.measureDisk(&image)
}

// measureDisk checks the layers of an image's disk, and gives it their size.
func (t *Store) measureDisk(image *images.Image) error {
	for i, path := range t.Host.Library.DiskPaths(*image) {
		sizeMB, err := disk.Inspect(path)
		if err != nil {
			return err
		}
		// A stock guest's disk never grows. Its higher layers are larger by UEFI's variables.
		if i == 0 || image.Firmware == "" {
			image.DiskMB = sizeMB
		}
		if limit := t.Host.Limits.DiskMB; image.DiskMB > limit {
			return proto.Errorf(proto.TooLarge,
				"the disk has %d MiB, past the limit of %d, which limits.disk_mb sets", image.DiskMB, limit)
		}
	}
	return nil
}

func (t *Store) importDisk(
	ctx context.Context, data io.Reader, kind disk.Kind, request proto.ImportImage, progress images.Progress,
) (images.Image, error) {
	if kind == disk.Zip {
		return images.Image{}, proto.Errorf(proto.Invalid, "it is a zip archive; unzip it, and import the disk that is inside")
	}
	if kind != disk.QCOW2 && kind != disk.Raw {
		return images.Image{}, proto.Errorf(proto.Invalid,
			"the disk has the format %s; convert it with qemu-img convert -O qcow2", kind)
	}
	image := images.Image{
		Firmware: cmp.Or(request.Firmware, proto.FirmwareBIOS),
		Virtio:   request.Virtio,
		Hooks:    request.StockHooks,
		Shape:    request.Shape,
		// The guest chooses its screen. This is what its monitor says it prefers.
		Screen: &images.Screen{Width: cmp.Or(request.Width, 1280), Height: cmp.Or(request.Height, 800)},
	}
	image.Description = "an imported disk, for " + image.Firmware
	if err := t.checkStock(image); err != nil {
		return image, err
	}
	key, err := t.Host.Library.AddDisk(ctx, func(path string) error {
		if err := t.receiveDisk(ctx, data, kind, path, progress); err != nil {
			return err
		}
		progress("taking the disk's checksum")
		return nil
	})
	image.Disk = []string{key}
	return image, err
}

// checkStock refuses what would otherwise fail only after the whole disk had been sent.
func (t *Store) checkStock(image images.Image) error {
	if err := t.Host.Limits.CheckScreen(image.Screen.Width, image.Screen.Height); err != nil {
		return err
	}
	if err := images.CheckHooks(image.Hooks); err != nil {
		return err
	}
	shape, err := t.ShapeFor(image, image.Shape)
	if err != nil {
		return err
	}
	_, err = t.Host.Hardware(shape, stockOf(image))
	return err
}

// receiveDisk writes a disk at path, as qcow2.
func (t *Store) receiveDisk(
	ctx context.Context, data io.Reader, kind disk.Kind, path string, progress images.Progress,
) error {
	file, err := os.Create(filepath.Join(filepath.Dir(path), "received"))
	if err != nil {
		return err
	}
	defer file.Close()
	limitMB := t.Host.Limits.DiskMB
	limited := &io.LimitedReader{R: data, N: int64(limitMB)<<20 + 1}
	if err := disk.CopySparse(file, limited); err != nil {
		return err
	}
	if limited.N == 0 {
		return proto.Errorf(proto.TooLarge, "the disk is past the limit of %d MiB, which limits.disk_mb sets", limitMB)
	}
	if kind == disk.Raw {
		progress("converting the disk to qcow2")
		return disk.Difference(ctx, path, file, nil)
	}
	return os.Rename(file.Name(), path)
}
