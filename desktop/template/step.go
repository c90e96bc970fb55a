package template

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	stepTimeout = 4 * time.Hour
	// A failed step's error has this much of its output.
	keptLines, keptBytes = 20, 2000
	// progressEvery is how often a step's last line is shown.
	progressEvery = 3 * time.Second
)

// RunStep runs one step of a recipe in a VM that has just booted, and leaves all that it wrote on the VM's disk.
func RunStep(ctx context.Context, inst *instance.Instance, step images.Step, progress images.Progress) error {
	if err := inst.Agent.Start(ctx, guest.Start{Env: step.Env, User: step.User, Init: step.Init}); err != nil {
		return err
	}
	if err := writeFiles(ctx, inst, step.Files, step.User); err != nil {
		return err
	}
	if err := unpackArchive(ctx, inst, step); err != nil {
		return err
	}
	if err := runStepCommand(ctx, inst, step, progress); err != nil {
		return err
	}
	if len(step.Allow) > 0 {
		// The image is not to go on trusting this server's gateway.
		if err := inst.Agent.Trust(ctx, guest.Roots{}); err != nil {
			return err
		}
	}
	if step.Init != "" {
		return inst.Agent.Halt(ctx) // Its services leave their files in order.
	}
	return inst.Agent.Sync(ctx)
}

func unpackArchive(ctx context.Context, inst *instance.Instance, step images.Step) error {
	if step.Archive == nil {
		return nil
	}
	reader, writer := io.Pipe()
	var packer sync.WaitGroup
	defer packer.Wait()
	defer reader.Close()
	packer.Go(func() { writer.CloseWithError(step.Archive.Write(writer)) })
	target := guest.FileArgs{Path: []byte(step.Archive.To), AsRoot: isRoots(step.Archive.To+"/", step.User)}
	_, err := inst.Agent.Upload(ctx, guest.OpUnpack, target, reader)
	return err
}

func runStepCommand(ctx context.Context, inst *instance.Instance, step images.Step, progress images.Progress) error {
	if step.Argv == nil {
		return nil
	}
	var output []byte
	var exit proto.Exit
	shownAt := time.Now()
	command := guest.Exec{ID: "step", Argv: step.Argv, User: step.As, Shell: true, Timeout: stepTimeout}
	err := inst.Agent.Exec(ctx, command, func(event proto.ProcessEvent) error {
		output = append(output, event.Data...)
		output = output[max(0, len(output)-keptBytes):]
		if event.Exit != nil {
			exit = *event.Exit
		} else if time.Since(shownAt) > progressEvery {
			shownAt = time.Now()
			progress(fmt.Sprintf("  %.200s", lastLines(output, 1)))
		}
		return nil
	})
	if err != nil {
		return inst.WithConsole(err)
	}
	return explainExit(exit, cmp.Or(lastLines(output, keptLines), "(none)"))
}

func lastLines(output []byte, count int) string {
	text := strings.ToValidUTF8(string(output), "")
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

// explainExit is nil for a step that succeeded.
func explainExit(exit proto.Exit, said string) error {
	switch {
	case exit.TimedOut:
		return proto.Errorf(proto.Timeout, "it ran for %v; its last output was:\n%s", stepTimeout, said)
	case exit.ExitCode != 0 && exit.OutOfMemory:
		return proto.Errorf(proto.Invalid,
			"it ran out of memory, so build with a larger memory_mb; its last output was:\n%s", said)
	case exit.ExitCode != 0:
		return proto.Errorf(proto.Invalid, "it exited with code %d; its last output was:\n%s", exit.ExitCode, said)
	}
	return nil
}
