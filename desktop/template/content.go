package template

import (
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

// ContentOf gives an image as a VM boots it, and adds its layers to hold. It builds the root and the kernel if they are
// missing. An image that has no disk gets an empty file system.
func (t *Store) ContentOf(
	ctx context.Context, hold *snapshot.Hold, image images.Image, shape proto.Shape, progress images.Progress,
) (content snapshot.Content, err error) {
	content = snapshot.Content{
		Image:  image.Name,
		DiskMB: SmallestDiskMB(image),
		Hooks:  image.Hooks,
		Start: guest.Start{
			Env: image.Env, Screen: ScreenOf(image), Services: image.Services, User: image.User, Init: image.Init,
		},
	}
	if content.Hardware, err = t.Host.Hardware(shape, stockOf(image)); err != nil {
		return content, err
	}
	if content.Disk, err = t.linkDisk(hold, image); err != nil {
		return content, err
	}
	if content.IsStock() {
		content.Root, content.Disk = content.Disk[0], content.Disk[1:]
	} else if content.Root, err = t.linkRoot(ctx, hold, image, progress); err != nil {
		return content, err
	}
	switch {
	case len(content.Disk) > 0:
	case content.IsStock():
		create := func(path string) error { return disk.Create(path, content.LayerBytes()) }
		content.Disk, err = t.oneLayer(hold, snapshot.KindDisk, create)
	default:
		content.Disk, err = t.emptyDisk(ctx, hold)
	}
	return content, err
}

// stockOf is zero unless the image is a stock guest's.
func stockOf(image images.Image) vm.Stock {
	if image.Firmware == "" {
		return vm.Stock{}
	}
	screen := ScreenOf(image)
	return vm.Stock{Firmware: image.Firmware, Virtio: image.Virtio, MonitorWidth: screen.Width, MonitorHeight: screen.Height}
}

func (t *Store) linkDisk(hold *snapshot.Hold, image images.Image) (stack []snapshot.Layer, _ error) {
	for _, path := range t.Host.Library.DiskPaths(image) {
		layer, err := t.Host.Layers.Link(hold, path, snapshot.KindDisk)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, proto.Errorf(proto.Damaged,
				"a layer of the disk of image %s is missing; build or import it again", image.Name)
		}
		if err != nil {
			return nil, err
		}
		stack = append(stack, layer)
	}
	return stack, nil
}

func (t *Store) linkRoot(
	ctx context.Context, hold *snapshot.Hold, image images.Image, progress images.Progress,
) (snapshot.Layer, error) {
	root, err := t.Host.Library.BuildRoot(ctx, image, progress)
	if err != nil {
		return snapshot.Layer{}, err
	}
	if _, err := t.Host.Library.BuildKernel(ctx, progress); err != nil {
		return snapshot.Layer{}, err
	}
	return t.Host.Layers.Link(hold, root, snapshot.KindImage)
}

// emptyDisk is a stack with a new file system of the smallest size.
func (t *Store) emptyDisk(ctx context.Context, hold *snapshot.Hold) ([]snapshot.Layer, error) {
	return t.oneLayer(hold, snapshot.KindBase, func(path string) error { return disk.Format(ctx, path) })
}

// oneLayer is a stack of one new layer, which write makes.
func (t *Store) oneLayer(hold *snapshot.Hold, kind string, write func(path string) error) ([]snapshot.Layer, error) {
	id := hold.New(kind)
	if err := write(t.Host.Layers.Path(id)); err != nil {
		return nil, err
	}
	layer, err := t.Host.Layers.Seal(id)
	return []snapshot.Layer{layer}, err
}
