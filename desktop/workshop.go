package desktop

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	stepTimeout = 4 * time.Hour
	// What a failed step's error has of its output.
	keptLines, keptBytes = 20, 2000
)

// workshop implements images.Workshop. Each step runs in a session that is never listed, and is held to its tenant's policy and budget as any is.
type workshop struct {
	*Caller
	shape    proto.Shape
	progress images.Progress
}

func (w workshop) RunStep(ctx context.Context, on images.Image, step images.Step, diskMB int, target string) error {
	svc := w.svc
	granted, err := svc.checkAccess(w.tenant(), proto.Access{Egress: new(proto.Allow(step.Allow...))}, nil)
	if err != nil {
		return err
	}
	s := svc.unstarted()
	s.join(w.tenant(), "", nil)
	defer s.abandon()
	if _, err := svc.ring.Enrol(s.tenant, s.id, nil); err != nil {
		return err
	}
	op := operation{session: s.id, kind: ops.ImageStep, partOfAllowed: true, args: args{"image": on.Name, "step": clip(step.Title), "allow": granted.rules.Source}}
	return w.pass(ctx, op, func() error {
		if err := w.boot(ctx, s, on, diskMB); err != nil {
			return err
		} else if err := s.grant(ctx, granted); err != nil {
			return err
		}
		s.plug(s.inst)
		defer s.gateway.Detach()
		if err := w.perform(ctx, s.inst, step); err != nil {
			return err
		}
		// A driver may write the last of the disk only as its machine ends.
		s.inst.machine.Kill()
		layers := svc.layers.Paths(s.inst.stacks.frozen("").Disk)
		return disk.Merge(ctx, target, layers[len(on.Disk):])
	})
}

func (w workshop) boot(ctx context.Context, s *session, on images.Image, diskMB int) error {
	svc := w.svc
	if err := cmp.Or(s.account.Spent(), svc.meters.Take(s.seat(w.shape.MemoryMB), s.id)); err != nil {
		return err
	}
	slots, err := svc.gate.Admit(ctx, 1, w.shape.MemoryMB, wakeWait)
	if err != nil {
		return err
	}
	s.slot, s.hold = slots[0], svc.layers.Hold()
	content, err := svc.contentOf(ctx, s.hold, on, w.shape, w.progress)
	if err != nil {
		return err
	}
	if s.inst, err = svc.boot(ctx, content, guest.Hello{Hostname: "carrel", MachineID: s.rec.MachineID}); err != nil {
		return err
	}
	s.slot.Started()
	_, err = s.inst.growAndGreet(ctx, guest.Hello{}, diskMB, proto.ClockHost)
	return err
}

func (w workshop) perform(ctx context.Context, inst *instance, step images.Step) error {
	if err := inst.agent.Start(ctx, guest.Start{Env: step.Env, User: step.User, Init: step.Init}); err != nil {
		return err
	} else if err := writeFiles(ctx, inst, step.Files, step.User); err != nil {
		return err
	}
	var output []byte
	var exit proto.Exit
	shown := time.Now()
	lastLines := func(count int) string {
		lines := strings.FieldsFunc(strings.ToValidUTF8(string(output), ""), func(r rune) bool { return r == '\n' || r == '\r' })
		return strings.Join(lines[max(0, len(lines)-count):], "\n")
	}
	command := guest.Exec{ID: "step", Argv: step.Argv, User: step.As, Shell: true, Timeout: stepTimeout}
	err := inst.agent.Exec(ctx, command, func(event proto.ProcessEvent) error {
		output = append(output, event.Data...)
		if output = output[max(0, len(output)-keptBytes):]; event.Exit != nil {
			exit = *event.Exit
		} else if time.Since(shown) > 3*time.Second {
			shown = time.Now()
			w.progress(fmt.Sprintf("  %.200s", lastLines(1)))
		}
		return nil
	})
	switch said := cmp.Or(lastLines(keptLines), "(none)"); {
	case err != nil:
		return inst.withConsole(err)
	case exit.TimedOut:
		return proto.Errorf(proto.Timeout, "it ran for %v; its last output was:\n%s", stepTimeout, said)
	case exit.ExitCode != 0 && exit.OutOfMemory:
		return proto.Errorf(proto.Invalid, "it ran out of memory, so build with a larger memory_mb; its last output was:\n%s", said)
	case exit.ExitCode != 0:
		return proto.Errorf(proto.Invalid, "it exited with code %d; its last output was:\n%s", exit.ExitCode, said)
	case len(step.Allow) > 0:
		// The image is not to go on trusting this server's gateway.
		if err := inst.agent.Trust(ctx, guest.Roots{}); err != nil {
			return err
		}
	}
	if step.Init != "" {
		return inst.agent.Halt(ctx) // Its services leave their files in order.
	}
	return inst.agent.Sync(ctx)
}
