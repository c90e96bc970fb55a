package snapshot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/vm"
)

// A bundle is a folder that holds a manifest with all its layers. Templates are kept as bundles, and
// their layers linked into the servers that use them, so that no session depends on a template's folder.

// BundleManifest is the manifest's name in a bundle.
const BundleManifest = "manifest"

// Export writes a bundle of held layers. It appears whole and synced, or not at all. One that is
// already there is left alone.
func (l *Layers) Export(m *Manifest, dir string) error {
	partial := dir + "." + NewID(4) + partialSuffix
	if err := os.MkdirAll(partial, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	paths := []string{filepath.Join(partial, BundleManifest), partial}
	if err := writeManifest(paths[0], m, nil); err != nil {
		return err
	}
	for _, layer := range m.Layers() {
		path := filepath.Join(partial, layer.ID)
		if err := LinkOrCopy(l.Path(layer.ID), path); err != nil {
			return err
		}
		paths = append(paths, path)
	}
	if err := vm.Sync(paths...); err != nil {
		return err
	}
	if err := os.Rename(partial, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return vm.Sync(filepath.Dir(dir))
}

// Import brings in a bundle's layers, and holds them.
func (l *Layers) Import(dir string) (*Manifest, *Hold, error) {
	m, err := ReadManifest(filepath.Join(dir, BundleManifest), nil)
	if err != nil {
		return nil, nil, err
	}
	hold := l.Hold(m.Layers()...)
	for _, layer := range m.Layers() {
		err := LinkOrCopy(filepath.Join(dir, layer.ID), l.Path(layer.ID))
		if errors.Is(err, fs.ErrNotExist) {
			err = damaged("layer %s is missing", layer.ID)
		}
		if err != nil {
			hold.Release()
			return nil, nil, err
		}
	}
	return m, hold, nil
}

// Link makes a layer of a file that will never change.
func (l *Layers) Link(hold *Hold, path, kind string) (Layer, error) {
	id := hold.New(kind)
	if err := LinkOrCopy(path, l.Path(id)); err != nil {
		return Layer{}, err
	}
	return l.Seal(id)
}

// LinkOrCopy does nothing if to exists: a layer's name stands for its content.
func LinkOrCopy(from, to string) error {
	if _, err := os.Stat(to); err == nil || os.Link(from, to) == nil {
		return nil
	}
	return copyTo(from, to)
}

// copyTo makes to a new file, whole or not at all.
func copyTo(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return writeWhole(to, filepath.Ext(to), func(target *os.File) error { return disk.CopySparse(target, source) })
}

func writeWhole(to, kind string, write func(*os.File) error) error {
	// It has a layer's name while it is partial, so that a sweep finds it after a crash.
	partial := filepath.Join(filepath.Dir(to), NewID(8)+kind)
	target, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	if err := errors.Join(write(target), target.Close()); err != nil {
		return err
	}
	return os.Rename(partial, to)
}
