package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/template"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// stepRunner implements images.StepRunner. Each step runs in a session that is never listed, and is held to its
// tenant's policy and budget as any is.
type stepRunner struct {
	*Caller
	shape    proto.Shape
	progress images.Progress
}

func (c *Caller) runSteps(
	ctx context.Context, image images.Image, shape proto.Shape, progress images.Progress,
) (images.Image, error) {
	if err := c.core.seams.Templates.ProvideFiles(ctx, image, progress); err != nil {
		return image, err
	}
	return c.library().RunSteps(ctx, image, stepRunner{c, shape, progress}, c.core.Templates.StandardDiskMB(), progress)
}

// asStep runs work as a step of a build, with a session that has no VM yet, and the access that it is to have.
func (c *Caller) asStep(
	ctx context.Context, image, title string, allow []string, work func(*session.Pending, access) error,
) error {
	tenant := c.auth.Tenant()
	granted, err := c.core.checkAccess(tenant, proto.Access{Egress: new(proto.Allow(allow...))}, nil)
	if err != nil {
		return err
	}
	pending := c.core.Sessions.NewPending()
	pending.Assign(tenant, "")
	defer pending.Abort()
	if _, err := c.core.Stores.Keys.Enrol(tenant, pending.ID(), nil); err != nil {
		return err
	}
	args := journal.Args{"image": image, "step": journal.Shorten(title), "allow": granted.rules.Source}
	request := auth.Request{Op: ops.ImageStep, Session: pending.ID(), Args: args, PartOfAllowed: true}
	return c.auth.Run(ctx, request, func() error { return work(pending, granted) })
}

func (r stepRunner) RunStep(ctx context.Context, on images.Image, step images.Step, diskMB int, target string) error {
	return r.asStep(ctx, on.Name, step.Title, step.Allow, func(pending *session.Pending, granted access) error {
		if err := reserve(pending, r.shape.MemoryMB); err != nil {
			return err
		}
		if err := pending.Boot(ctx, on, r.shape, diskMB, r.progress); err != nil {
			return err
		}
		if err := granted.grant(ctx, pending); err != nil {
			return err
		}
		defer pending.AttachNetwork()()
		if err := template.RunStep(ctx, pending.VM(), step, r.progress); err != nil {
			return err
		}
		layers := pending.VM().KillAndListDisk()
		return disk.Merge(ctx, target, layers[len(on.Disk):])
	})
}
