package fleet

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// imageFolder has a manifest for each root, disk layer and template, under the path that it has in a node's library.
const imageFolder = "images/"

// imageName is the bucket's name for a path in the library.
func (n *Node) imageName(path string) string {
	return imageFolder + strings.TrimPrefix(path, n.core.Library.Dir+"/")
}

// imageCache implements template.Cache.
type imageCache struct{ *Node }

func (c imageCache) ProvideFiles(ctx context.Context, image images.Image, progress images.Progress) error {
	for _, path := range c.core.Templates.FilesOf(image) {
		if err := c.provideFile(ctx, image, path, progress); err != nil {
			return fmt.Errorf("the files of image %s: %w", image.Name, err)
		}
	}
	return nil
}

// provideFile leaves the library with the same file as the bucket. Two builds of a root differ, and a disk fits only
// the one that it was written over, so all nodes use the first that was stored.
func (c imageCache) provideFile(ctx context.Context, image images.Image, path string, progress images.Progress) error {
	library := c.core.Library
	name := c.imageName(path)
	file := filepath.Base(path)
	err := c.bucket.FetchOne(ctx, name, path)
	if proto.CodeOf(err) == proto.NotFound && path == library.RootPath(image.Root.Key()) {
		_, err = library.BuildRoot(ctx, image, progress)
	}
	if err != nil {
		return err
	}
	if err := c.bucket.Store(ctx, name, map[string]string{file: path}, nil); err != nil {
		return err
	}
	if same, err := c.bucket.Matches(ctx, name, file, path); same || err != nil {
		return err
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	return c.bucket.FetchOne(ctx, name, path)
}

func (c imageCache) ListTemplates(ctx context.Context, prefix string) (endings []string, _ error) {
	items, err := c.bucket.List(ctx, objstore.ManifestFolder+c.imageName(prefix), "")
	for _, item := range items {
		endings = append(endings, item.Name)
	}
	return endings, err
}

func (c imageCache) FetchTemplate(ctx context.Context, dir string, progress images.Progress) (bool, error) {
	listing, err := c.bucket.Open(ctx, c.imageName(dir))
	if proto.CodeOf(err) == proto.NotFound {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	progress("fetching the template from the fleet's bucket")
	partial := dir + "." + snapshot.NewID(4)
	defer os.RemoveAll(partial)
	err = c.bucket.FetchAll(ctx, listing, func(file string) string { return filepath.Join(partial, filepath.Base(file)) })
	if proto.CodeOf(err) == proto.Damaged {
		c.core.Log.Warn("a stored template is damaged, and is being made again", "error", err)
		return false, c.bucket.Discard(ctx, c.imageName(dir))
	}
	if err != nil {
		return false, err
	}
	return true, os.Rename(partial, dir)
}

// StoreTemplate spares other nodes the boot, and lets sessions that move leave its layers behind.
func (c imageCache) StoreTemplate(ctx context.Context, dir string) {
	files, err := os.ReadDir(dir)
	if err == nil {
		paths := map[string]string{}
		for _, file := range files {
			paths[file.Name()] = filepath.Join(dir, file.Name())
		}
		err = c.bucket.Store(ctx, c.imageName(dir), paths, nil)
	}
	if err != nil && ctx.Err() == nil {
		c.core.Log.Warn("a template could not be stored for other nodes", "error", err)
	}
}
