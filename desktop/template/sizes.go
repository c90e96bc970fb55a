package template

import (
	"cmp"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// ShapeFor fills in the defaults of a machine's size for an image, and checks it.
func (t *Store) ShapeFor(image images.Image, asked proto.Shape) (proto.Shape, error) {
	shape, leastMemoryMB := proto.Shape{CPUs: 1, MemoryMB: 512}, 256
	if t.Host.Accel() == proto.AccelKVM {
		shape.CPUs = 2
	}
	if image.Screen != nil {
		shape.MemoryMB, leastMemoryMB = 2048, 512
	}
	shape.CPUs = cmp.Or(asked.CPUs, image.Shape.CPUs, shape.CPUs)
	shape.MemoryMB = cmp.Or(asked.MemoryMB, image.Shape.MemoryMB, shape.MemoryMB)
	if err := proto.CheckRange("cpus", shape.CPUs, 1, t.Host.Limits.CPUs); err != nil {
		return shape, err
	}
	if err := proto.CheckRange("memory_mb", shape.MemoryMB, leastMemoryMB, t.Host.Limits.MemoryMB); err != nil {
		return shape, err
	}
	if asked.MemoryMB > t.HostMemoryMB {
		return shape, proto.Errorf(proto.NoCapacity,
			"memory_mb %d is more than the host's %d", shape.MemoryMB, t.HostMemoryMB)
	}
	return shape, nil
}

// StandardDiskMB is the size of a disk for which neither the request nor the image asks for more.
func (t *Store) StandardDiskMB() int { return max(disk.BaseMB, min(10<<10, t.Host.Limits.DiskMB)) }

// DefaultDiskMB is the disk of an image's session that asks for none. A stock guest's cannot grow.
func (t *Store) DefaultDiskMB(image images.Image) int {
	if image.Firmware != "" {
		return image.DiskMB
	}
	return max(t.StandardDiskMB(), image.DiskMB)
}

// SmallestDiskMB is the least that an image's session can have.
func SmallestDiskMB(image images.Image) int { return cmp.Or(image.DiskMB, disk.BaseMB) }

// ScreenOf is the size of an image's screen, and zero if it has none.
func ScreenOf(image images.Image) guest.Size {
	if image.Screen == nil {
		return guest.Size{}
	}
	return guest.Size(*image.Screen)
}
