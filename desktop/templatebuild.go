package desktop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// templateRecipe is raised when the steps below change in a way that old templates should not outlive.
	templateRecipe = 4
	openTimeout    = 10 * time.Minute
)

// build boots an image until it is ready and at rest, and saves it as a bundle in dir.
func (t *templates) build(ctx context.Context, dir string, image images.Image, shape proto.Shape, progress images.Progress) error {
	svc := t.svc
	if fetched, err := svc.fleet.fetchTemplate(ctx, dir, progress); fetched || err != nil {
		return err
	} else if err := svc.fleet.provideFiles(ctx, image, progress); err != nil {
		return err
	}
	hold := svc.layers.Hold()
	defer hold.Release()
	content, err := svc.contentOf(ctx, hold, image, shape, progress)
	if err == nil && len(content.Disk) > 1 {
		content.Disk, err = svc.oneLayer(hold, snapshot.KindDisk, func(path string) error { return disk.Merge(ctx, path, svc.layers.Paths(content.Disk)) })
	}
	if err != nil {
		return err
	}
	if err := acquire(ctx, t.booting); err != nil {
		return err
	}
	defer func() { <-t.booting }()
	note := ""
	if svc.Accel() != proto.AccelKVM {
		note = "; under emulation this is slow"
	}
	progress(fmt.Sprintf("booting %s with %d CPU and %d MiB, once, to make its template%s", image.Name, shape.CPUs, shape.MemoryMB, note))
	began := time.Now()
	inst, err := svc.boot(ctx, content, guest.Hello{Hostname: "carrel", MachineID: snapshot.NewID(16)})
	if err != nil {
		return fmt.Errorf("boot image %s: %w", image.Name, err)
	}
	defer inst.end("the template has been saved")
	unplug, err := inst.plugClosed(ctx)
	if err != nil {
		return err
	}
	defer unplug()
	bootTime, err := prepareGuest(ctx, inst, image, began, progress)
	if err != nil {
		return fmt.Errorf("prepare image %s: %w", image.Name, inst.withConsole(err))
	}
	progress("saving the template")
	m, saved, err := inst.capture(ctx, captureOptions{stay: true, shared: true})
	if err != nil {
		return err
	}
	defer saved.Release()
	if m.Boot = bootTime; m.Whole && m.Hardware.Driver == "qemu" {
		progress("this host does not let Carrel read a VM's memory, so snapshots use QEMU's own save, which is slower and shares nothing")
	}
	return svc.layers.Export(m, dir)
}

// writeFiles gives the desktop's user those in its home, and root the rest.
func writeFiles(ctx context.Context, inst *instance, files []images.File, user *guest.User) error {
	for _, file := range files {
		mode, _ := file.Permissions() // The recipe has been checked.
		target := guest.FileArgs{Path: []byte(file.Path), Mode: &mode, AsRoot: user != nil && user.Name != "user" || !strings.HasPrefix(file.Path, "/home/user/")}
		if _, err := inst.agent.Upload(ctx, guest.OpWrite, target, strings.NewReader(file.Content)); err != nil {
			return err
		}
	}
	return nil
}

// prepareGuest takes a guest from its agent's first answer to what sessions should start as.
// It returns how long the cold boot took, up to a drawn desktop.
func prepareGuest(ctx context.Context, inst *instance, image images.Image, began time.Time, progress images.Progress) (time.Duration, error) {
	if err := writeFiles(ctx, inst, image.Files, image.User); err != nil {
		return 0, err
	}
	// The manifest keeps all the services, for a reboot to start.
	shared, _ := image.Programs()
	start := inst.stacks.Start
	start.Services, start.ForTemplate = shared.Services, true
	if err := inst.agent.Start(ctx, start); err != nil {
		return 0, err
	}
	bootTime := time.Since(began)
	if image.Screen != nil {
		progress("waiting for the desktop to be drawn")
		quiet, err := inst.agent.AwaitIdle(ctx)
		if bootTime = time.Since(began) - quiet; err != nil {
			return 0, err
		}
		if image.Firmware != "" {
			return bootTime, nil
		} else if err := preparePrograms(ctx, inst, image, progress); err != nil {
			return 0, err
		}
	}
	if len(image.Preload) > 0 {
		progress("starting a Jupyter kernel")
		if err := prepareKernel(ctx, inst, image); err != nil {
			return 0, err
		}
	}
	if err := inst.agent.Seal(ctx); err != nil {
		return 0, err
	}
	// This puts the common programs in the cache that all sessions share, and leaves no writes for each to flush.
	warm := guest.Exec{ID: "warm", Argv: []string{"bash", "-c", "python3 -c 'import json, subprocess'; sudo true; git --version; sync"}, Shell: true, Timeout: openTimeout}
	if err := inst.agent.Exec(ctx, warm, func(proto.ProcessEvent) error { return nil }); err != nil {
		return 0, err
	}
	_, err := inst.agent.AwaitIdle(ctx)
	return bootTime, err
}

// prepareKernel leaves a kernel that has the shared modules. An earlier one checks and caches those that sessions import.
func prepareKernel(ctx context.Context, inst *instance, image images.Image) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	shared, own := image.Programs()
	if len(own.Preload) > 0 {
		if err := inst.agent.Preload(ctx, image.Preload); err != nil {
			return err
		}
	}
	return inst.agent.Preload(ctx, shared.Preload)
}

// preparePrograms puts the files of the image's programs in the cache that all sessions share.
func preparePrograms(ctx context.Context, inst *instance, image images.Image, progress images.Progress) error {
	shared, own := image.Programs()
	for i, argv := range slices.Concat(shared.Warm, own.Warm, own.Open) {
		progress("warming " + argv[0])
		_, err := inst.agent.Launch(ctx, guest.Launch{Argv: argv, Timeout: openTimeout, ScratchHome: i >= len(shared.Warm)})
		// A program that exits may need a service that only sessions run.
		if err != nil && (len(own.Services) == 0 || proto.CodeOf(err) != proto.Invalid) {
			return err
		}
		if _, err := inst.agent.AwaitIdle(ctx); err != nil {
			return err
		}
		if err := closeAll(ctx, inst); err != nil {
			return err
		}
	}
	// Sessions find the agent on the accessibility bus, if the image has one.
	_, _ = inst.agent.Tree(ctx, treeQuery(proto.Action{}))
	// The agent's buffer for the screen is made by its first frame.
	_, err := inst.mirror.Screenshot(ctx, proto.Shot{})
	return err
}

// closeAll closes windows from the top down, since a dialog that a program opens as it starts keeps the rest from closing.
func closeAll(ctx context.Context, inst *instance) error {
	const mostWindows = 8
	for range mostWindows {
		windows, err := inst.agent.Windows(ctx)
		if err != nil || len(windows) == 0 {
			return err
		}
		if err := inst.agent.CloseWindow(ctx, windows[0].ID); err != nil && proto.CodeOf(err) != proto.NotFound {
			return err
		}
		if _, err := inst.agent.AwaitIdle(ctx); err != nil {
			return err
		}
	}
	return nil
}

// grow makes a copy of a held template with a disk of the default size, and adds its layers to hold.
func (t *templates) grow(ctx context.Context, small *snapshot.Manifest, hold *snapshot.Hold) (*snapshot.Manifest, error) {
	base, err := t.svc.prepareLoad(ctx, small, 1)
	if err != nil {
		return nil, err
	}
	defer base.Release()
	inst, err := t.svc.load(ctx, small, base)
	if err != nil {
		return nil, err
	}
	defer inst.end("the template has been saved")
	if _, err := inst.growAndGreet(ctx, guest.Hello{}, t.svc.defaultDiskMB(), proto.ClockHost); err != nil {
		return nil, err
	}
	m, saved, err := inst.capture(ctx, captureOptions{stay: true, shared: true})
	if err != nil {
		return nil, err
	}
	defer saved.Release()
	if !m.Whole {
		hold.Add(m.Layers()...)
	}
	return m, nil
}
