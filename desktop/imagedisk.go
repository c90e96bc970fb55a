package desktop

import (
	"cmp"
	"context"
	"errors"
	"io/fs"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// hardware is the machine for new boots. firmware is empty unless the guest is a stock one.
func (s *Service) hardware(shape proto.Shape, firmware string) (vm.Hardware, error) {
	if firmware == "" {
		return s.Driver.Hardware(shape), nil
	} else if driver, ok := s.Driver.(vm.StockDriver); ok {
		return driver.StockHardware(shape, firmware)
	}
	return vm.Hardware{}, proto.Errorf(proto.Unsupported, "a disk with a system of its own needs driver: libvirt in the server's configuration")
}

// contentOf gives an image as a VM boots it, with layers that go in hold. An image that has no disk gets an empty file system.
func (s *Service) contentOf(ctx context.Context, hold *snapshot.Hold, image images.Image, shape proto.Shape, progress images.Progress) (snapshot.Content, error) {
	content := snapshot.Content{
		Image: image.Name, DiskMB: smallestDiskMB(image),
		Start: guest.Start{Env: image.Env, Screen: screenOf(image), Services: image.Services, User: image.User, Init: image.Init},
	}
	var err error
	if content.Hardware, err = s.hardware(shape, image.Firmware); err != nil {
		return content, err
	}
	for _, path := range s.library.DiskPaths(image) {
		layer, err := s.layers.Link(hold, path, snapshot.KindDisk)
		if errors.Is(err, fs.ErrNotExist) {
			err = proto.Errorf(proto.Damaged, "a layer of the disk of image %s is missing; build or import it again", image.Name)
		}
		if content.Disk = append(content.Disk, layer); err != nil {
			return content, err
		}
	}
	if image.Firmware != "" {
		content.Root, content.Disk = content.Disk[0], content.Disk[1:]
	} else if root, err := s.library.BuildRoot(ctx, image, progress); err != nil {
		return content, err
	} else if _, err := s.library.BuildKernel(ctx, progress); err != nil {
		return content, err
	} else if content.Root, err = s.layers.Link(hold, root, snapshot.KindImage); err != nil {
		return content, err
	}
	switch {
	case len(content.Disk) > 0:
	case image.Firmware != "":
		content.Disk, err = s.oneLayer(hold, snapshot.KindDisk, func(path string) error { return disk.Create(path, int64(content.DiskMB)<<20) })
	default:
		content.Disk, err = s.oneLayer(hold, snapshot.KindBase, func(path string) error { return disk.Format(ctx, path) })
	}
	return content, err
}

func (s *Service) oneLayer(hold *snapshot.Hold, kind string, write func(path string) error) ([]snapshot.Layer, error) {
	id := hold.New(kind)
	if err := write(s.layers.Path(id)); err != nil {
		return nil, err
	}
	layer, err := s.layers.Seal(id)
	return []snapshot.Layer{layer}, err
}

func smallestDiskMB(image images.Image) int { return cmp.Or(image.DiskMB, disk.BaseMB) }

// usualDiskMB is the disk of a session that asks for none. A stock guest's cannot grow.
func (s *Service) usualDiskMB(image images.Image) int {
	if image.Firmware != "" {
		return image.DiskMB
	}
	return max(s.defaultDiskMB(), image.DiskMB)
}
