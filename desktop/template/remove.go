package template

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// KeepFromPruning keeps every server that has the image folder from pruning it, until done is called.
func (t *Store) KeepFromPruning() (done func()) {
	t.inUse.RLock()
	shared := t.folderLock()
	// If either fails, so will the build, or this is the only server.
	_ = os.MkdirAll(t.Host.Library.Dir, 0o700)
	_ = shared.RLock()
	return func() {
		_ = shared.Close() // It is only a lock.
		t.inUse.RUnlock()
	}
}

func (t *Store) folderLock() *flock.Flock {
	return flock.New(filepath.Join(t.Host.Library.Dir, "lock"))
}

// UnloadAll lets go of the loaded templates, and leaves their bundles.
func (t *Store) UnloadAll() { t.unload(startsWith("")) }

func (t *Store) unload(matches func(key string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, loaded := range t.loaded {
		if matches(key) {
			loaded.hold.Release()
			delete(t.loaded, key)
		}
	}
}

// remove deletes the templates whose keys match. Sessions and snapshots have their own links to the layers.
func (t *Store) remove(matches func(key string) bool) (err error) {
	t.unload(matches)
	for _, key := range t.keys() {
		if matches(key) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(t.dir, key)))
		}
	}
	return err
}

// RemoveAllOf deletes an image's templates, whichever server made them.
func (t *Store) RemoveAllOf(image images.Image) error { return t.remove(startsWith(image.Key() + "-")) }

// Discard deletes a template that is damaged. If the damage is in its root, that goes too: it is the same file as one
// of the template's layers.
func (t *Store) Discard(image images.Image, shape proto.Shape, cause error) error {
	if strings.Contains(cause.Error(), snapshot.KindImage) {
		if err := t.Host.Library.RemoveRoot(image.Root.Key()); err != nil {
			return err
		}
	}
	damaged := t.key(image, shape)
	return t.remove(func(key string) bool { return key == damaged })
}

// Unbuild takes a built-in image back to not being built. Its root stays if another image uses it.
func (t *Store) Unbuild(image images.Image) error {
	if !t.inUse.TryLock() {
		return proto.Errorf(proto.Conflict, "an image is being built; try again when that has finished")
	}
	defer t.inUse.Unlock()
	err := t.remove(startsWith(t.prefix(image)))
	usesRoot := func(other images.Image) bool {
		return other.Root.Key() == image.Root.Key() && len(t.templatesOf(other))+len(other.Disk) > 0
	}
	all, unreadable := t.Host.Library.All()
	if unreadable != nil || slices.ContainsFunc(all, usesRoot) {
		return err
	}
	return errors.Join(err, t.Host.Library.RemoveRoot(image.Root.Key()))
}

// Prune deletes the templates, roots and disks that no image would use now. It leaves all alone during a build, or if
// an image cannot be read.
func (t *Store) Prune() {
	if !t.inUse.TryLock() {
		return
	}
	defer t.inUse.Unlock()
	lock := t.folderLock()
	if alone, _ := lock.TryLock(); !alone {
		return
	}
	defer lock.Close()
	all, err := t.Host.Library.All()
	if err != nil {
		return
	}
	var prefixes []string
	for _, image := range all {
		prefixes = append(prefixes, t.prefix(image))
	}
	isUnused := func(key string) bool {
		// A partial one that is old was being written by a server that died.
		if info, err := os.Stat(filepath.Join(t.dir, key)); err == nil && isPartial(key) {
			return time.Since(info.ModTime()) > time.Hour
		}
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	}
	if err := errors.Join(t.remove(isUnused), t.Host.Library.Prune(all)); err != nil {
		t.Host.Log.Warn("old images could not be removed", "error", err)
	}
}
