package template

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/action"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// prepareGuest takes a guest from its agent's first answer to what sessions should start as.
// It returns how long the cold boot took, up to a drawn desktop.
func prepareGuest(
	ctx context.Context, inst *instance.Instance, image images.Image, began time.Time, progress images.Progress,
) (bootTime time.Duration, _ error) {
	if image.Firmware != "" {
		return prepareStockGuest(ctx, inst, image.Hooks, began, progress)
	}
	if err := writeFiles(ctx, inst, image.Files, image.User); err != nil {
		return 0, err
	}
	// The manifest keeps all the services, for a reboot to start.
	shared, _ := image.Programs()
	start := inst.Stacks.Start
	start.Services, start.ForTemplate = shared.Services, true
	if err := inst.Agent.Start(ctx, start); err != nil {
		return 0, err
	}
	bootTime = time.Since(began)
	if image.Screen != nil {
		progress("waiting for the desktop to be drawn")
		quiet, err := inst.Agent.AwaitIdle(ctx)
		if err != nil {
			return 0, err
		}
		bootTime = time.Since(began) - quiet
		if err := warmPrograms(ctx, inst, image, progress); err != nil {
			return 0, err
		}
	}
	if len(image.Preload) > 0 {
		progress("starting a Jupyter kernel")
		if err := prepareKernel(ctx, inst, image); err != nil {
			return 0, err
		}
	}
	if err := inst.Agent.Seal(ctx); err != nil {
		return 0, err
	}
	return bootTime, warmCommands(ctx, inst)
}

// prepareStockGuest waits until the guest is ready and at rest. It tries the clock's request, whose failure no later load
// would report.
func prepareStockGuest(
	ctx context.Context, inst *instance.Instance, hooks proto.StockHooks, began time.Time, progress images.Progress,
) (bootTime time.Duration, _ error) {
	if hooks.ReadyPort != 0 {
		progress(fmt.Sprintf("waiting for port %d to answer", hooks.ReadyPort))
		if err := inst.AwaitReadyPort(ctx, hooks.ReadyPort); err != nil {
			return 0, err
		}
	}
	progress("waiting for the guest to come to rest")
	quiet, err := inst.Agent.AwaitIdle(ctx)
	if err != nil {
		return 0, err
	}
	return time.Since(began) - quiet, inst.SendClockRequest(ctx, hooks)
}

// isRoots says who gets a recipe's file. The desktop's user gets those in its home, and root the rest.
func isRoots(path string, user *guest.User) bool {
	hasOtherUser := user != nil && user.Name != "user"
	return hasOtherUser || !strings.HasPrefix(path, "/home/user/")
}

func writeFiles(ctx context.Context, inst *instance.Instance, files []images.File, user *guest.User) error {
	for _, file := range files {
		mode, _ := file.Permissions() // The recipe has been checked.
		target := guest.FileArgs{Path: []byte(file.Path), Mode: &mode, AsRoot: isRoots(file.Path, user)}
		if _, err := inst.Agent.Upload(ctx, guest.OpWrite, target, strings.NewReader(file.Content)); err != nil {
			return err
		}
	}
	return nil
}

// warmCommands puts the common programs in the cache that all sessions share, and leaves no writes for each to flush.
func warmCommands(ctx context.Context, inst *instance.Instance) error {
	const script = "python3 -c 'import json, subprocess'; sudo true; git --version; sync"
	warm := guest.Exec{ID: "warm", Argv: []string{"bash", "-c", script}, Shell: true, Timeout: openTimeout}
	if err := inst.Agent.Exec(ctx, warm, func(proto.ProcessEvent) error { return nil }); err != nil {
		return err
	}
	_, err := inst.Agent.AwaitIdle(ctx)
	return err
}

// Rehearse starts Python once in a headless VM that waits in the pool. The first run in a VM is much the slowest: the host
// maps the pages that it reads, and under emulation translates its code.
func Rehearse(ctx context.Context, inst *instance.Instance, image images.Image) {
	if image.Screen != nil || image.Root.Imported != "" {
		return
	}
	rehearsal := guest.Exec{ID: "warm", Argv: []string{"bash", "-c", "python3 -c pass; :"}, Timeout: instance.AnswerTimeout}
	_ = inst.Agent.Exec(ctx, rehearsal, func(proto.ProcessEvent) error { return nil }) // It is only for speed.
}

// prepareKernel leaves a kernel that has the shared modules. An earlier one checks and caches
// those that sessions import.
func prepareKernel(ctx context.Context, inst *instance.Instance, image images.Image) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	shared, own := image.Programs()
	if len(own.Preload) > 0 {
		if err := inst.Agent.Preload(ctx, image.Preload); err != nil {
			return err
		}
	}
	return inst.Agent.Preload(ctx, shared.Preload)
}

// warmPrograms opens and closes the image's programs, which puts their files in the cache that all sessions share.
func warmPrograms(ctx context.Context, inst *instance.Instance, image images.Image, progress images.Progress) error {
	shared, own := image.Programs()
	for i, argv := range slices.Concat(shared.Warm, own.Warm, own.Open) {
		progress("warming " + argv[0])
		_, err := inst.Agent.Launch(ctx, guest.Launch{Argv: argv, Timeout: openTimeout, ScratchHome: i >= len(shared.Warm)})
		// A program that exits may need a service that only sessions run.
		mayLackService := len(own.Services) > 0 && proto.CodeOf(err) == proto.Invalid
		if err != nil && !mayLackService {
			return err
		}
		if _, err := inst.Agent.AwaitIdle(ctx); err != nil {
			return err
		}
		if err := closeAll(ctx, inst); err != nil {
			return err
		}
	}
	// Sessions find the agent on the accessibility bus, if the image has one.
	_, _ = inst.Agent.Tree(ctx, action.TreeQuery(proto.Action{}))
	// The agent's buffer for the screen is made by its first frame.
	_, err := inst.Mirror.Screenshot(ctx, proto.Shot{})
	return err
}

// closeAll closes windows from the top down, since a dialog that a program opens as it starts keeps the rest open.
func closeAll(ctx context.Context, inst *instance.Instance) error {
	const mostWindows = 8
	for range mostWindows {
		windows, err := inst.Agent.Windows(ctx)
		if err != nil || len(windows) == 0 {
			return err
		}
		if err := inst.Agent.CloseWindow(ctx, windows[0].ID); err != nil && proto.CodeOf(err) != proto.NotFound {
			return err
		}
		if _, err := inst.Agent.AwaitIdle(ctx); err != nil {
			return err
		}
	}
	return nil
}
