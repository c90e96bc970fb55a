package template

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// Cache shares images' files and templates between the nodes of a fleet.
type Cache interface {
	// ProvideFiles gives the library an image's files, and the cache those that it lacks.
	ProvideFiles(ctx context.Context, image images.Image, progress images.Progress) error
	// ListTemplates finds the bundles whose paths have a prefix, and gives what follows it in each.
	ListTemplates(ctx context.Context, prefix string) ([]string, error)
	// FetchTemplate writes a template's bundle if any node has made one, and reports whether one has.
	FetchTemplate(ctx context.Context, dir string, progress images.Progress) (bool, error)
	// StoreTemplate offers a bundle to the others. It is only a short cut, so it fails in the log.
	StoreTemplate(ctx context.Context, dir string)
}

// NoCache is for a server that runs alone.
type NoCache struct{}

// ProvideFiles implements Cache.
func (NoCache) ProvideFiles(context.Context, images.Image, images.Progress) error { return nil }

// ListTemplates implements Cache.
func (NoCache) ListTemplates(context.Context, string) ([]string, error) { return nil, nil }

// FetchTemplate implements Cache.
func (NoCache) FetchTemplate(context.Context, string, images.Progress) (bool, error) {
	return false, nil
}

// StoreTemplate implements Cache.
func (NoCache) StoreTemplate(context.Context, string) {}

// CachedShapes lists the sizes in which some node has made an image's template, of those that this server can run. The
// default size comes first.
func (t *Store) CachedShapes(ctx context.Context, image images.Image) (shapes []proto.Shape, _ error) {
	sizes, err := t.Cache.ListTemplates(ctx, filepath.Join(t.dir, t.prefix(image)))
	if err != nil {
		return nil, err
	}
	usual, _ := t.ShapeFor(image, proto.Shape{}) // One that is past a limit is left out below.
	for _, size := range sizes {
		var shape proto.Shape
		if _, err := fmt.Sscanf(size, sizeInKey, &shape.CPUs, &shape.MemoryMB); err != nil {
			continue
		}
		if _, err := t.ShapeFor(image, shape); err != nil {
			continue
		}
		if shape == usual {
			shapes = slices.Insert(shapes, 0, shape)
		} else {
			shapes = append(shapes, shape)
		}
	}
	return shapes, nil
}

// Prefetch readies a template for a quick start. It builds nothing if the size is one of CachedShapes.
func (t *Store) Prefetch(ctx context.Context, image images.Image, shape proto.Shape) error {
	m, hold, err := t.Get(ctx, image, shape, t.DefaultDiskMB(image), nil)
	if err != nil {
		return err
	}
	defer hold.Release()
	base, err := t.Host.PrepareLoad(ctx, m, 1)
	if err == nil {
		base.Release()
	}
	return err
}
