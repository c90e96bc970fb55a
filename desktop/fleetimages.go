package desktop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// imageFolder has a parcel for each root, disk layer and template, under the path that it has in a node's library.
const imageFolder = "images/"

// filesOf lists the paths of an image's root and disk.
func (s *Service) filesOf(image images.Image) []string {
	if image.Firmware != "" {
		return s.library.DiskPaths(image)
	}
	return append(s.library.DiskPaths(image), s.library.RootPath(image.Root.Key()))
}

func (m *member) imageParcel(path string) string {
	return imageFolder + strings.TrimPrefix(path, m.svc.library.Dir+"/")
}

// provideFiles gives the library an image's files, and the bucket those that it lacks. Two builds of a root differ, and a disk
// fits only the one that it was written over, so all nodes use the first that was stored.
func (m *member) provideFiles(ctx context.Context, image images.Image, progress images.Progress) error {
	if m == nil {
		return nil
	}
	for _, path := range m.svc.filesOf(image) {
		name := m.imageParcel(path)
		err := m.bucket.FetchOne(ctx, name, path)
		if proto.CodeOf(err) == proto.NotFound && path == m.svc.library.RootPath(image.Root.Key()) {
			_, err = m.svc.library.BuildRoot(ctx, image, progress)
		}
		if err == nil {
			err = m.bucket.Store(ctx, name, map[string]string{filepath.Base(path): path}, nil)
		}
		same := false
		if err == nil {
			same, err = m.bucket.Matches(ctx, name, filepath.Base(path), path)
		}
		if err == nil && !same {
			err = cmp.Or(os.Remove(path), m.bucket.FetchOne(ctx, name, path))
		}
		if err != nil {
			return fmt.Errorf("the files of image %s: %w", image.Name, err)
		}
	}
	return nil
}

// fetchTemplate writes a template's bundle if any node has made one, and reports whether one has.
func (m *member) fetchTemplate(ctx context.Context, dir string, progress images.Progress) (bool, error) {
	if m == nil {
		return false, nil
	}
	parcel, err := m.bucket.Open(ctx, m.imageParcel(dir))
	if proto.CodeOf(err) == proto.NotFound {
		return false, nil
	} else if err != nil {
		return false, err
	}
	progress("fetching the template from the fleet's bucket")
	partial := dir + "." + snapshot.NewID(4)
	defer os.RemoveAll(partial)
	if err = m.bucket.FetchAll(ctx, parcel, func(file string) string { return filepath.Join(partial, filepath.Base(file)) }); err == nil {
		return true, os.Rename(partial, dir)
	} else if proto.CodeOf(err) == proto.Damaged {
		m.svc.Log.Warn("a stored template is damaged, and is being made again", "error", err)
		return false, m.bucket.Discard(ctx, m.imageParcel(dir))
	}
	return false, err
}

// storeTemplate spares other nodes the boot, and lets sessions that move leave its layers behind. It is only a short cut, so it fails in the log.
func (m *member) storeTemplate(ctx context.Context, dir string) {
	if m == nil {
		return
	}
	files, err := os.ReadDir(dir)
	paths := map[string]string{}
	for _, file := range files {
		paths[file.Name()] = filepath.Join(dir, file.Name())
	}
	if err == nil {
		err = m.bucket.Store(ctx, m.imageParcel(dir), paths, nil)
	}
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		m.svc.Log.Warn("a template could not be stored for other nodes", "error", err)
	}
}
