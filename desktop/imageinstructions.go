package desktop

import (
	"context"
	"io"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

type (
	// Instructions describe an image as E2B's templates do.
	Instructions = images.Instructions
	// Instruction is one of them.
	Instruction = images.Instruction
	// ImageReference says where their base is.
	ImageReference = images.Reference
)

// CheckMayBuild refuses at once a caller, a name or a shape that a build would.
func (c *Caller) CheckMayBuild(ctx context.Context, name string, shape proto.Shape) error {
	if err := c.auth.RequireRights(ctx, auth.Request{Op: ops.ImageBuild}); err != nil {
		return err
	}
	if _, err := c.core.Templates.ShapeFor(images.Image{}, shape); err != nil {
		return err
	}
	return images.CheckName(name)
}

// HasUpload reports whether the tenant has sent files of this name for a build.
func (c *Caller) HasUpload(ctx context.Context, name string) (bool, error) {
	if err := c.auth.RequireRights(ctx, auth.Request{Op: ops.ImageBuild}); err != nil {
		return false, err
	}
	return c.library().KeepUpload(name), nil
}

// PutUpload keeps a tar archive for a build.
func (c *Caller) PutUpload(ctx context.Context, name string, archive io.Reader) error {
	r := auth.Request{Op: ops.ImageBuild, Args: journal.Args{"upload": journal.Shorten(name)}}
	return c.auth.Run(ctx, r, func() error { return c.library().PutUpload(name, archive, c.limits()) })
}

// BuildInstructions makes an image and its template.
func (c *Caller) BuildInstructions(
	ctx context.Context, in Instructions, shape proto.Shape, progress images.Progress,
) (proto.Image, error) {
	return c.makeImage(ctx, auth.Request{Op: ops.ImageBuild}, in.Name, shape, progress, func() (images.Image, error) {
		base, err := c.baseOf(ctx, in, progress)
		if err != nil {
			return base, err
		}
		image, done, err := c.library().Follow(in, base)
		defer done()
		if err != nil {
			return image, err
		}
		image.Shape = shape
		if shape, err = c.core.Templates.ShapeFor(image, shape); err != nil {
			return image, err
		}
		return c.runSteps(ctx, image, shape, progress)
	})
}

func (c *Caller) baseOf(ctx context.Context, in Instructions, progress images.Progress) (base images.Image, err error) {
	if in.Base != "" {
		return c.library().Get(in.Base)
	}
	err = c.asStep(ctx, in.Name, "pulling "+in.Pull.Image, in.Allow, func(pending *session.Pending, granted access) error {
		transport, done := pending.HostTransport(granted.rules)
		defer done()
		base, err = c.core.Templates.PullImage(ctx, c.library(), in.Pull, transport, progress)
		return err
	})
	return base, err
}

// CopyImage gives an image a second name.
func (c *Caller) CopyImage(ctx context.Context, from, name string) error {
	r := auth.Request{Op: ops.ImageBuild, Args: journal.Args{"from": journal.Shorten(from)}}
	_, err := c.makeImage(ctx, r, name, proto.Shape{}, func(string) {}, func() (images.Image, error) {
		image, err := c.library().Get(from)
		image.BuiltIn = false
		return image, err
	})
	return err
}
