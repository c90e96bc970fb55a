package desktop

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// ImportImage makes an image and its template from a container image's archive, an exported image, or a disk with a system of its own.
func (c *Caller) ImportImage(ctx context.Context, name string, data io.Reader, request proto.ImportImage, progress images.Progress) (proto.Image, error) {
	svc := c.svc
	if _, err := svc.shapeFor(images.Image{}, request.Shape); err != nil {
		return proto.Image{}, err
	} else if request.Firmware != "" && !slices.Contains(proto.Firmwares, request.Firmware) {
		return proto.Image{}, proto.Errorf(proto.Invalid, "firmware must be bios or uefi, not %s", proto.Quote(request.Firmware))
	}
	return c.makeImage(ctx, operation{kind: ops.ImageBuild}, name, request.Shape, progress, func() (image images.Image, err error) {
		buffered := bufio.NewReader(data)
		head, _ := buffered.Peek(disk.SniffBytes) // A failure comes again at the next read.
		if kind := disk.Sniff(head); kind != disk.Unknown {
			image, err = svc.importDisk(ctx, buffered, kind, cmp.Or(request.Firmware, proto.FirmwareBIOS))
		} else if request.Firmware != "" {
			err = proto.Errorf(proto.Invalid, "firmware is for a disk, and this is neither qcow2 nor a raw disk with a boot sector")
		} else {
			image, err = c.library().Import(ctx, name, buffered, svc.Config.Limits, progress)
		}
		for _, path := range svc.library.DiskPaths(image) {
			if err == nil {
				image.DiskMB, err = disk.Inspect(path)
			}
			if limit := svc.Config.Limits.DiskMB; err == nil && image.DiskMB > limit {
				err = proto.Errorf(proto.TooLarge, "the disk has %d MiB, past the limit of %d, which limits.disk_mb sets", image.DiskMB, limit)
			}
		}
		return image, err
	})
}

func (s *Service) importDisk(ctx context.Context, data io.Reader, kind disk.Kind, firmware string) (images.Image, error) {
	if kind != disk.QCOW2 && kind != disk.Raw {
		return images.Image{}, proto.Errorf(proto.Invalid, "the disk has the format %s; convert it with qemu-img convert -O qcow2", kind)
	} else if _, err := s.hardware(proto.Shape{}, firmware); err != nil {
		return images.Image{}, err
	}
	key, err := s.library.AddDisk(ctx, func(path string) error {
		file, err := os.Create(filepath.Join(filepath.Dir(path), "received"))
		if err != nil {
			return err
		}
		defer file.Close()
		limited := &io.LimitedReader{R: data, N: int64(s.Config.Limits.DiskMB)<<20 + 1}
		switch err := disk.CopySparse(file, limited); {
		case err != nil:
			return err
		case limited.N == 0:
			return proto.Errorf(proto.TooLarge, "the disk is past the limit of %d MiB, which limits.disk_mb sets", s.Config.Limits.DiskMB)
		case kind == disk.Raw:
			return disk.Difference(ctx, path, file, nil)
		}
		return os.Rename(file.Name(), path)
	})
	// The guest chooses its screen. This is what its monitor says it prefers.
	screen := &images.Screen{Width: 1280, Height: 800}
	return images.Image{Description: "an imported disk, for " + firmware, Firmware: firmware, Disk: []string{key}, Screen: screen}, err
}

// ExportImage writes an image as an archive that ImportImage reads, and that can be pushed to a registry.
func (c *Caller) ExportImage(ctx context.Context, name string, to io.Writer) error {
	return c.pass(ctx, operation{kind: ops.ImageExport, args: args{"image": clip(name)}}, func() error {
		defer c.svc.templates.building()()
		image, err := c.library().Get(name)
		if err == nil {
			err = c.svc.fleet.provideFiles(ctx, image, func(string) {})
		}
		if err != nil {
			return err
		}
		return c.library().Export(ctx, image, to)
	})
}
