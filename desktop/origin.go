package desktop

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	maxLabels    = 64
	maxLabelSize = 1024
	// maxSeconds is ten years, which keeps a time from overflowing.
	maxSeconds = 10 * 365 * 24 * 60 * 60
)

func (s *Service) checkCreate(r proto.CreateSession) error {
	if r.Image != "" && r.Snapshot != "" {
		return proto.Errorf(proto.Invalid, "give image or snapshot, not both")
	}
	if r.Clock == proto.ClockKeep && r.Snapshot == "" {
		return proto.Errorf(proto.Invalid, "clock keep needs a snapshot to keep the time of")
	}
	if err := proto.CheckName("name", r.Name); r.Name != "" && err != nil {
		return err
	}
	return cmp.Or(proto.CheckEnv(r.Env), checkLabels(r.Labels), checkClock(r.Clock), s.checkWait("wait_ms", r.WaitMS),
		checkRange("ttl_seconds", r.TTLSeconds, 0, maxSeconds), checkRange("idle_seconds", r.IdleSeconds, 0, maxSeconds))
}

func checkRange(field string, n, least, most int) error {
	if n < least || n > most {
		return proto.Errorf(proto.Invalid, "%s %d is outside the limit of %d to %d", field, n, least, most)
	}
	return nil
}

func (s *Service) checkWait(field string, ms int) error {
	return checkRange(field, ms, 0, s.Config.Limits.WaitMS)
}

func checkClock(clock string) error {
	if clock != "" && clock != proto.ClockHost && clock != proto.ClockKeep {
		return proto.Errorf(proto.Invalid, "clock must be host or keep, not %s", proto.Quote(clock))
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return proto.Errorf(proto.TooLarge, "%d labels are past the limit of %d", len(labels), maxLabels)
	}
	for key, value := range labels {
		if key == "" || strings.Contains(key, "=") || len(key)+len(value) > maxLabelSize {
			return proto.Errorf(proto.Invalid, "label %s must have a key with no =, and at most %d bytes with its value", proto.Quote(key), maxLabelSize)
		}
	}
	return nil
}

// origin is what a session is to start from, and how large it is to be.
type origin struct {
	tenant string
	// snapshot is an id. Without one, the session starts from the image's template.
	snapshot string
	// source is that snapshot's manifest, which may list no layers.
	source    *snapshot.Manifest
	image     images.Image
	imageName string
	shape     proto.Shape
	// screen is zero to leave it as it is.
	screen guest.Size
	diskMB int
	clock  string
}

func (c *Caller) originOf(ctx context.Context, r proto.CreateSession) (from origin, err error) {
	s, smallestDisk, isStock := c.svc, 0, false
	if r.Snapshot != "" {
		entry, err := c.findSnapshot(ctx, r.Snapshot, "")
		if err != nil {
			return from, err
		} else if entry.Err != nil {
			return from, fmt.Errorf("snapshot %s: %w", entry.ID, entry.Err)
		}
		from = origin{tenant: tenantOf(entry.Manifest), snapshot: entry.ID, source: entry.Manifest, imageName: entry.Image, shape: entry.Hardware.Shape, screen: entry.Start.Screen, diskMB: entry.DiskMB, clock: r.Clock}
		if smallestDisk, isStock = entry.DiskMB, entry.Hardware.Firmware != ""; (proto.Shape{CPUs: cmp.Or(r.CPUs, from.shape.CPUs), MemoryMB: cmp.Or(r.MemoryMB, from.shape.MemoryMB)}) != from.shape {
			return from, proto.Errorf(proto.Invalid, "snapshot %s has %d cpus and %d memory_mb, which cannot change", entry.ID, from.shape.CPUs, from.shape.MemoryMB)
		}
	} else {
		if from.image, err = c.library().Get(cmp.Or(r.Image, "desktop")); err != nil {
			return from, err
		}
		if from.shape, err = s.shapeFor(from.image, r.Shape); err != nil {
			return from, err
		}
		from.tenant, from.imageName, from.screen, from.diskMB = c.tenant(), from.image.Name, screenOf(from.image), s.usualDiskMB(from.image)
		smallestDisk, isStock = smallestDiskMB(from.image), from.image.Firmware != ""
	}
	if err := checkRecord(r.Record, from.screen != guest.Size{}); err != nil {
		return from, err
	}
	if isStock && (r.DiskMB != 0 && r.DiskMB != smallestDisk || len(r.Env) > 0) {
		return from, proto.Errorf(proto.Unsupported, "image %q is a stock guest, with no agent, so it takes neither disk_mb nor env", from.imageName)
	} else if r.DiskMB != 0 {
		if from.diskMB = r.DiskMB; r.DiskMB < smallestDisk || r.DiskMB > s.Config.Limits.DiskMB {
			return from, checkRange("disk_mb", r.DiskMB, smallestDisk, s.Config.Limits.DiskMB)
		}
	}
	if r.Width == nil && r.Height == nil {
		from.screen = guest.Size{}
		return from, nil
	} else if from.screen == (guest.Size{}) {
		return from, proto.Errorf(proto.NoDisplay, "image %q is headless, and takes no width or height", from.imageName)
	}
	from.screen = guest.Size{Width: *cmp.Or(r.Width, &from.screen.Width), Height: *cmp.Or(r.Height, &from.screen.Height)}
	return from, s.Config.Limits.CheckScreen(from.screen.Width, from.screen.Height)
}

func (s *Service) defaultDiskMB() int { return max(disk.BaseMB, min(10<<10, s.Config.Limits.DiskMB)) }

func screenOf(image images.Image) guest.Size {
	if image.Screen == nil {
		return guest.Size{}
	}
	return guest.Size(*image.Screen)
}

// shapeFor fills in a shape's defaults and checks it.
func (s *Service) shapeFor(image images.Image, asked proto.Shape) (proto.Shape, error) {
	usual, leastMemory := proto.Shape{CPUs: 1, MemoryMB: 512}, 256
	if s.Accel() == proto.AccelKVM {
		usual.CPUs = 2
	}
	if image.Screen != nil {
		usual.MemoryMB, leastMemory = 2048, 512
	}
	shape := proto.Shape{CPUs: cmp.Or(asked.CPUs, usual.CPUs), MemoryMB: cmp.Or(asked.MemoryMB, usual.MemoryMB)}
	if err := cmp.Or(checkRange("cpus", shape.CPUs, 1, s.Config.Limits.CPUs), checkRange("memory_mb", shape.MemoryMB, leastMemory, s.Config.Limits.MemoryMB)); err != nil {
		return shape, err
	}
	if asked.MemoryMB > s.hostMemoryMB {
		return shape, proto.Errorf(proto.NoCapacity, "memory_mb %d is more than the host's %d", shape.MemoryMB, s.hostMemoryMB)
	}
	return shape, nil
}
