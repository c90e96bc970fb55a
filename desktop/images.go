package desktop

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

func (s *Service) describeImage(image images.Image) proto.Image {
	info := proto.Image{Name: image.Name, Description: image.Description, BuiltIn: image.BuiltIn, Display: image.Screen != nil, Templates: s.templates.of(image)}
	if root, err := os.Stat(s.library.RootPath(image.Root.Key())); err == nil {
		info.Built, info.SizeBytes = len(info.Templates) > 0, root.Size()
	}
	return info
}

// Images lists the images, built or not.
func (c *Caller) Images() (list proto.ImageList, err error) {
	if err := c.authorize(operation{name: "images"}); err != nil {
		return list, err
	}
	for _, name := range c.svc.library.Names() {
		if image, err := c.svc.library.Get(name); err != nil {
			list.Images = append(list.Images, proto.Image{Name: name, Description: err.Error(), Templates: []proto.Template{}})
		} else {
			list.Images = append(list.Images, c.svc.describeImage(image))
		}
	}
	return list, nil
}

// BuildImage makes an image and its template, unless they are cached. A recipe's image takes its
// name only once it has booted, so a bad recipe never replaces a good image.
func (c *Caller) BuildImage(ctx context.Context, request proto.BuildImage, progress images.Progress) (proto.Image, error) {
	svc := c.svc
	image, err := svc.imageFor(request)
	if err != nil {
		return proto.Image{}, err
	}
	shape, err := svc.shapeFor(image, request.Shape)
	if err != nil {
		return proto.Image{}, err
	}
	err = c.pass(operation{name: "image_build", args: args{"image": image.Name}}, func() error {
		// Until the image has its name, pruning would take what is built for it.
		svc.templates.inUse.RLock()
		defer svc.templates.inUse.RUnlock()
		_, hold, err := svc.templates.get(ctx, image, shape, svc.defaultDiskMB(), progress)
		if hold.Release(); err != nil || request.Recipe == "" {
			return err
		}
		return svc.library.Put(image)
	})
	if request.Recipe != "" {
		svc.templates.prune()
	}
	return svc.describeImage(image), err
}

func (s *Service) imageFor(request proto.BuildImage) (images.Image, error) {
	if request.Recipe == "" {
		return s.library.Get(cmp.Or(request.Name, "desktop"))
	}
	recipe, err := images.ParseRecipe([]byte(request.Recipe), s.Config.Limits)
	if err != nil {
		return images.Image{}, err
	}
	recipe.Name = cmp.Or(recipe.Name, request.Name)
	return s.library.Resolve(recipe)
}

// RemoveImage deletes an image; a built-in one goes back to not being built. Its sessions and snapshots are unharmed.
func (c *Caller) RemoveImage(name string) error {
	svc := c.svc
	image, err := svc.library.Get(name)
	if proto.CodeOf(err) == proto.NotFound {
		return err
	}
	return c.passAnyway(operation{name: "image_remove", args: args{"image": name}}, func() error {
		if image.BuiltIn {
			return svc.unbuild(image)
		}
		defer svc.templates.prune()
		return svc.library.Forget(name)
	})
}

func (s *Service) unbuild(image images.Image) error {
	if !s.templates.inUse.TryLock() {
		return proto.Errorf(proto.Conflict, "an image is being built; try again when that has finished")
	}
	defer s.templates.inUse.Unlock()
	err := s.templates.remove(func(key string) bool { return strings.HasPrefix(key, s.templates.prefix(image)) })
	for _, name := range s.library.Names() {
		if other, getErr := s.library.Get(name); getErr == nil && other.Root.Key() == image.Root.Key() && len(s.templates.of(other)) > 0 {
			return err
		}
	}
	return errors.Join(err, s.library.RemoveRoot(image.Root.Key()))
}
