package desktop

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

func (c *Caller) library() *images.Library { return c.core.Library.For(c.auth.Tenant()) }

func imageRequest(op *ops.Op, name string) auth.Request {
	return auth.Request{Op: op, Args: journal.Args{"image": journal.Shorten(name)}}
}

// Images lists the images, built or not.
func (c *Caller) Images(ctx context.Context) (list proto.ImageList, _ error) {
	if err := c.auth.Check(ctx, auth.Request{Op: ops.ImageList}); err != nil {
		return list, err
	}
	for _, name := range c.library().Names() {
		if image, err := c.library().Get(name); err != nil {
			list.Images = append(list.Images, proto.Image{Name: name, Description: err.Error(), Templates: []proto.Template{}})
		} else {
			list.Images = append(list.Images, c.core.Templates.Describe(image))
		}
	}
	return list, nil
}

// BuildImage makes an image and its template, unless they are cached.
func (c *Caller) BuildImage(
	ctx context.Context,
	request proto.BuildImage,
	progress images.Progress,
) (proto.Image, error) {
	if request.Recipe == "" {
		return c.prepareImage(ctx, request, progress)
	}
	if err := c.auth.RequireRights(ctx, auth.Request{Op: ops.ImageBuild}); err != nil {
		return proto.Image{}, err
	}
	return c.buildRecipe(ctx, request, nil, progress)
}

// BuildImageWithFolder is BuildImage for a recipe that copies files. The archive has the recipe, under the name
// recipeName, and what is beside it.
func (c *Caller) BuildImageWithFolder(
	ctx context.Context, request proto.BuildImage, archive io.Reader, recipeName string, progress images.Progress,
) (proto.Image, error) {
	if err := c.auth.RequireRights(ctx, auth.Request{Op: ops.ImageBuild}); err != nil {
		return proto.Image{}, err
	}
	folder, err := c.library().ReceiveFolder(archive, c.limits())
	if err != nil {
		return proto.Image{}, err
	}
	defer folder.Close()
	if request.Recipe, err = folder.ReadRecipe(recipeName); err != nil {
		return proto.Image{}, err
	}
	return c.buildRecipe(ctx, request, folder, progress)
}

// buildRecipe takes an optional folder.
func (c *Caller) buildRecipe(
	ctx context.Context, request proto.BuildImage, folder *images.Folder, progress images.Progress,
) (proto.Image, error) {
	image, err := c.imageOfRecipe(request, folder)
	if err != nil {
		return proto.Image{}, err
	}
	shape, err := c.core.Templates.ShapeFor(image, request.Shape)
	if err != nil {
		return proto.Image{}, err
	}
	return c.makeImage(ctx, auth.Request{Op: ops.ImageBuild}, image.Name, shape, progress, func() (images.Image, error) {
		return c.runSteps(ctx, image, shape, progress)
	})
}

// prepareImage does for an image that exists only what a create would.
func (c *Caller) prepareImage(
	ctx context.Context,
	request proto.BuildImage,
	progress images.Progress,
) (proto.Image, error) {
	if err := c.auth.RequireRights(ctx, auth.Request{Op: ops.ImagePrepare}); err != nil {
		return proto.Image{}, err
	}
	image, err := c.library().Get(cmp.Or(request.Name, "desktop"))
	if err != nil {
		return proto.Image{}, err
	}
	templates := c.core.Templates
	shape, err := templates.ShapeFor(image, request.Shape)
	if err != nil {
		return proto.Image{}, err
	}
	err = c.auth.Run(ctx, imageRequest(ops.ImagePrepare, image.Name), func() error {
		return templates.Prepare(ctx, image, shape, progress)
	})
	return templates.Describe(image), err
}

func (c *Caller) imageOfRecipe(request proto.BuildImage, folder *images.Folder) (images.Image, error) {
	recipe, err := images.ParseRecipe([]byte(request.Recipe), c.limits())
	if err != nil {
		return images.Image{}, err
	}
	err = recipe.CheckAllow(func(rule string) error {
		_, err := c.core.Host.Network.Parse(proto.Allow(rule).Allow)
		return err
	})
	if err != nil {
		return images.Image{}, err
	}
	recipe.Name = cmp.Or(recipe.Name, request.Name)
	recipe.SetFolder(folder)
	return c.library().Resolve(recipe)
}

// makeImage gives the name to what produce makes, once that has booted. So a bad image never replaces a good one.
func (c *Caller) makeImage(
	ctx context.Context, r auth.Request, name string, shape proto.Shape, progress images.Progress,
	produce func() (images.Image, error),
) (proto.Image, error) {
	templates := c.core.Templates
	var image images.Image
	r = c.auth.Complete(r)
	r.Args = proto.Merge(r.Args, journal.Args{"image": journal.Shorten(name)})
	r.Result = func() journal.Args { return journal.Args{"imported": image.Root.Imported, "disk": image.Disk} }
	err := c.auth.Run(ctx, r, func() (err error) {
		if err := images.CheckName(name); err != nil {
			return err
		}
		// Until the image has its name, pruning would take what is built for it.
		defer templates.Prune()
		defer templates.KeepFromPruning()()
		if image, err = produce(); err != nil {
			return err
		}
		image.Name = name
		if err := templates.Prepare(ctx, image, shape, progress); err != nil {
			return err
		}
		if err := c.core.Eraser.CheckNotErased(image, r.Op == ops.ImageSave); err != nil {
			return err
		}
		if err := c.core.seams.Templates.ProvideFiles(ctx, image, progress); err != nil {
			return err
		}
		data, err := images.Encode(image)
		if err != nil {
			return err
		}
		return c.core.seams.Records.Put(ctx, ImageKind, ImageKey(r.Tenant, name), data)
	})
	return templates.Describe(image), err
}

// ImportImage makes an image and its template from a container image's archive, an exported image, or a disk with a
// system of its own.
func (c *Caller) ImportImage(
	ctx context.Context, name string, data io.Reader, request proto.ImportImage, progress images.Progress,
) (proto.Image, error) {
	if _, err := c.core.Templates.ShapeFor(images.Image{}, request.Shape); err != nil {
		return proto.Image{}, err
	}
	if request.Firmware != "" && !slices.Contains(proto.Firmwares, request.Firmware) {
		return proto.Image{}, proto.Errorf(proto.Invalid,
			"firmware must be bios or uefi, not %s", proto.Quote(request.Firmware))
	}
	return c.makeImage(ctx, auth.Request{Op: ops.ImageBuild}, name, request.Shape, progress, func() (images.Image, error) {
		return c.core.Templates.ImportImage(ctx, c.library(), name, data, request, progress)
	})
}

// SaveImage makes an image, in the session's tenant, of its files as they are now. The session runs on.
func (h *Handle) SaveImage(
	ctx context.Context,
	request proto.SaveImage,
	progress images.Progress,
) (proto.Image, error) {
	r := h.request(ops.ImageSave, journal.Args{"env": request.Env, "whole_disk": request.WholeDisk})
	// The image has all the session's files.
	r.Facts = policy.Facts{Paths: []string{"/"}, Deep: true}
	r.Refusal = h.auth.Who.Check(ops.FilePack)
	stacks := h.session.Record().Stacks
	return h.makeImage(ctx, r, request.Name, stacks.Hardware.Shape, progress, func() (images.Image, error) {
		if stacks.IsStock() && !request.WholeDisk {
			return images.Image{}, proto.Errorf(proto.Unsupported,
				"a stock guest's disk can only be saved whole, with what was deleted on it; "+
					"ask for that with whole_disk (--whole-disk)")
		}
		progress("saving the session's disk")
		m, hold, err := h.session.SyncedState(ctx)
		if err != nil {
			return images.Image{}, err
		}
		defer hold.Release()
		source := &images.Source{Session: h.session.ID(), At: time.Now().UTC()}
		image, err := h.core.Templates.SaveImage(ctx, m, request.WholeDisk, progress)
		image.Source = source
		image.Description = cmp.Or(request.Description, "saved from a session of "+m.Image)
		if request.Env {
			image.Env = proto.Merge(image.Env, m.Env)
		}
		return image, err
	})
}

// ExportImage writes an image as an archive that ImportImage reads, and that can be pushed to a registry.
func (c *Caller) ExportImage(ctx context.Context, name string, to io.Writer) error {
	return c.auth.Run(ctx, imageRequest(ops.ImageExport, name), func() error {
		defer c.core.Templates.KeepFromPruning()()
		image, err := c.library().Get(name)
		if err != nil {
			return err
		}
		if err := c.core.seams.Templates.ProvideFiles(ctx, image, func(string) {}); err != nil {
			return err
		}
		return c.library().Export(ctx, image, to)
	})
}

// RemoveImage deletes an image; a built-in one goes back to not being built. Its sessions and snapshots are unharmed.
func (c *Caller) RemoveImage(ctx context.Context, name string) error {
	r := imageRequest(ops.ImageRemove, name)
	image, err := c.library().Get(name)
	if proto.CodeOf(err) == proto.NotFound {
		return cmp.Or(c.auth.Check(ctx, r), err)
	}
	if image.BuiltIn {
		r.Refusal = c.auth.UnlessOperator("remove a built-in image, which every tenant shares")
		return c.auth.Run(ctx, r, func() error { return c.core.Templates.Unbuild(image) })
	}
	return c.auth.Run(ctx, r, func() error {
		defer c.core.Templates.Prune()
		return c.core.seams.Records.Put(ctx, ImageKind, ImageKey(c.auth.Tenant(), name), nil)
	})
}
