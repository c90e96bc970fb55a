package template

import (
	"context"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// buildVersion is raised when the steps below change in a way that old templates should not outlive.
	buildVersion = 4
	openTimeout  = 10 * time.Minute
)

// build boots an image until it is ready and at rest, and saves it as a bundle in dir.
func (t *Store) build(
	ctx context.Context, dir string, image images.Image, shape proto.Shape, progress images.Progress,
) error {
	if fetched, err := t.Cache.FetchTemplate(ctx, dir, progress); fetched || err != nil {
		return err
	}
	if err := t.Cache.ProvideFiles(ctx, image, progress); err != nil {
		return err
	}
	hold := t.Host.Layers.Hold()
	defer hold.Release()
	content, err := t.ContentOf(ctx, hold, image, shape, progress)
	if err != nil {
		return err
	}
	if len(content.Disk) > 1 {
		parts := t.Host.Layers.Paths(content.Disk)
		merge := func(path string) error { return disk.Merge(ctx, path, parts) }
		if content.Disk, err = t.oneLayer(hold, snapshot.KindDisk, merge); err != nil {
			return fmt.Errorf("merge the disk of image %s: %w", image.Name, err)
		}
	}
	if err := t.booting.Acquire(ctx); err != nil {
		return err
	}
	defer t.booting.Release()
	return t.bootAndSave(ctx, dir, image, content, progress)
}

func (t *Store) bootAndSave(
	ctx context.Context, dir string, image images.Image, content snapshot.Content, progress images.Progress,
) error {
	caveat := ""
	if t.Host.Accel() != proto.AccelKVM {
		caveat = "; under emulation this is slow"
	}
	progress(fmt.Sprintf("booting %s with %d CPU and %d MiB, once, to make its template%s",
		image.Name, content.Hardware.CPUs, content.Hardware.MemoryMB, caveat))
	began := time.Now()
	hello := guest.Hello{Hostname: "carrel", MachineID: snapshot.NewID(16)}
	inst, err := t.Host.Boot(ctx, content, hello, instance.Scratch)
	if err != nil {
		return fmt.Errorf("boot image %s: %w", image.Name, err)
	}
	defer inst.End("the template has been saved")
	detach, err := inst.AttachClosedNetwork(ctx)
	if err != nil {
		return err
	}
	defer detach()
	bootTime, err := prepareGuest(ctx, inst, image, began, progress)
	if err != nil {
		return fmt.Errorf("prepare image %s: %w", image.Name, inst.WithConsole(err))
	}
	progress("saving the template")
	m, saved, err := inst.Capture(ctx, instance.CaptureOptions{Stay: true, Shared: true})
	if err != nil {
		return fmt.Errorf("save the template of image %s: %w", image.Name, err)
	}
	defer saved.Release()
	m.Boot = bootTime
	if m.Whole && m.Hardware.Driver == "qemu" {
		progress("this host does not let Carrel read a VM's memory, " +
			"so snapshots use QEMU's own save, which is slower and shares nothing")
	}
	return t.Host.Layers.Export(m, dir)
}

// grow makes a copy of a held template with a disk of the standard size, and adds its layers to hold.
func (t *Store) grow(ctx context.Context, small *snapshot.Manifest, hold *snapshot.Hold) (*snapshot.Manifest, error) {
	inst, err := t.Host.Load(ctx, small, instance.Scratch)
	if err != nil {
		return nil, err
	}
	defer inst.End("the template has been saved")
	if _, err := inst.GrowAndHandshake(ctx, guest.Hello{}, t.StandardDiskMB(), proto.ClockHost); err != nil {
		return nil, err
	}
	m, saved, err := inst.Capture(ctx, instance.CaptureOptions{Stay: true, Shared: true})
	if err != nil {
		return nil, err
	}
	defer saved.Release()
	if !m.Whole {
		hold.Add(m.Layers()...)
	}
	return m, nil
}
