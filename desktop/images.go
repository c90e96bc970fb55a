package desktop

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

func (s *Service) describeImage(image images.Image) proto.Image {
	info := proto.Image{Name: image.Name, Description: image.Description, BuiltIn: image.BuiltIn, Display: image.Screen != nil, Templates: s.templates.of(image)}
	info.Firmware, info.Built = image.Firmware, len(info.Templates) > 0
	for _, path := range s.filesOf(image) {
		if file, err := os.Stat(path); err == nil {
			info.SizeBytes += file.Size()
		}
	}
	return info
}

func (c *Caller) library() *images.Library { return c.svc.library.For(c.tenant()) }

// Images lists the images, built or not.
func (c *Caller) Images(ctx context.Context) (list proto.ImageList, err error) {
	if err := c.allow(ctx, operation{kind: ops.ImageList}); err != nil {
		return list, err
	}
	for _, name := range c.library().Names() {
		if image, err := c.library().Get(name); err != nil {
			list.Images = append(list.Images, proto.Image{Name: name, Description: err.Error(), Templates: []proto.Template{}})
		} else {
			list.Images = append(list.Images, c.svc.describeImage(image))
		}
	}
	return list, nil
}

// BuildImage makes an image and its template, unless they are cached.
func (c *Caller) BuildImage(ctx context.Context, request proto.BuildImage, progress images.Progress) (proto.Image, error) {
	svc := c.svc
	// Without a recipe it does only what a create would.
	op := operation{kind: ops.ImageBuild}
	if request.Recipe == "" {
		op.kind = ops.ImagePrepare
	}
	if err := c.requireRights(ctx, op); err != nil {
		return proto.Image{}, err
	}
	image, err := c.imageFor(request)
	if err != nil {
		return proto.Image{}, err
	}
	shape, err := svc.shapeFor(image, request.Shape)
	if err != nil {
		return proto.Image{}, err
	} else if request.Recipe != "" {
		return c.makeImage(ctx, op, image.Name, shape, progress, func() (images.Image, error) {
			if err := svc.fleet.provideFiles(ctx, image, progress); err != nil {
				return image, err
			}
			return c.library().RunSteps(ctx, image, workshop{c, shape, progress}, svc.defaultDiskMB(), progress)
		})
	}
	op.args = args{"image": image.Name}
	err = c.pass(ctx, op, func() error { return svc.makeTemplate(ctx, image, shape, progress) })
	return svc.describeImage(image), err
}

func (s *Service) makeTemplate(ctx context.Context, image images.Image, asked proto.Shape, progress images.Progress) error {
	shape, err := s.shapeFor(image, asked)
	if err != nil {
		return err
	}
	_, hold, err := s.templates.get(ctx, image, shape, s.usualDiskMB(image), progress)
	hold.Release()
	return err
}

// makeImage gives the name to what produce makes, once that has booted. So a bad image never replaces a good one.
func (c *Caller) makeImage(ctx context.Context, op operation, name string, shape proto.Shape, progress images.Progress, produce func() (images.Image, error)) (proto.Image, error) {
	svc := c.svc
	var image images.Image
	op = c.placed(op)
	op.args = merged(op.args, args{"image": clip(name)})
	op.result = func() args { return args{"imported": image.Root.Imported, "disk": image.Disk} }
	err := c.pass(ctx, op, func() (err error) {
		if err := images.CheckName(name); err != nil {
			return err
		}
		// Until the image has its name, pruning would take what is built for it.
		defer svc.templates.prune()
		defer svc.templates.building()()
		if image, err = produce(); err != nil {
			return err
		}
		image.Name = name
		if err := svc.makeTemplate(ctx, image, shape, progress); err != nil {
			return err
		}
		if err := svc.checkNotErased(image, op.kind == ops.ImageSave); err != nil {
			return err
		}
		data, err := images.Encode(image)
		if err = cmp.Or(err, svc.fleet.provideFiles(ctx, image, progress)); err != nil {
			return err
		}
		return svc.put(ctx, imageKind, imageKey(op.tenant, name), data, time.Time{})
	})
	return svc.describeImage(image), err
}

func (c *Caller) imageFor(request proto.BuildImage) (images.Image, error) {
	if request.Recipe == "" {
		return c.library().Get(cmp.Or(request.Name, "desktop"))
	}
	recipe, err := images.ParseRecipe([]byte(request.Recipe), c.svc.Config.Limits)
	if err == nil {
		err = recipe.CheckAllow(func(rule string) error { _, err := c.svc.network.Parse(proto.Allow(rule).Allow); return err })
	}
	if err != nil {
		return images.Image{}, err
	}
	recipe.Name = cmp.Or(recipe.Name, request.Name)
	return c.library().Resolve(recipe)
}

// RemoveImage deletes an image; a built-in one goes back to not being built. Its sessions and snapshots are unharmed.
func (c *Caller) RemoveImage(ctx context.Context, name string) error {
	svc, op := c.svc, operation{kind: ops.ImageRemove, args: args{"image": clip(name)}}
	image, err := c.library().Get(name)
	if proto.CodeOf(err) == proto.NotFound {
		return cmp.Or(c.allow(ctx, op), err)
	} else if image.BuiltIn {
		op.refusal = c.unlessOperator("remove a built-in image, which every tenant shares")
	}
	return c.pass(ctx, op, func() error {
		if image.BuiltIn {
			return svc.unbuild(image)
		}
		defer svc.templates.prune()
		return svc.put(ctx, imageKind, imageKey(c.tenant(), name), nil, time.Time{})
	})
}

func (s *Service) unbuild(image images.Image) error {
	if !s.templates.inUse.TryLock() {
		return proto.Errorf(proto.Conflict, "an image is being built; try again when that has finished")
	}
	defer s.templates.inUse.Unlock()
	err := s.templates.remove(func(key string) bool { return strings.HasPrefix(key, s.templates.prefix(image)) })
	all, unreadable := s.library.All()
	if unreadable != nil || slices.ContainsFunc(all, func(other images.Image) bool {
		return other.Root.Key() == image.Root.Key() && len(s.templates.of(other))+len(other.Disk) > 0
	}) {
		return err
	}
	return errors.Join(err, s.library.RemoveRoot(image.Root.Key()))
}
