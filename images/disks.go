package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// draftLife is how long the finished steps of a failed build are kept.
const draftLife = 24 * time.Hour

// DiskPath is the file of the disk layer with this key.
func (l *Library) DiskPath(key string) string { return filepath.Join(l.Dir, "disks", key+".qcow2") }

// DiskPaths are the files of an image's disk.
func (l *Library) DiskPaths(image Image) (paths []string) {
	for _, key := range image.Disk {
		paths = append(paths, l.DiskPath(key))
	}
	return paths
}

// AddDisk stores the layer that write makes, under a key that comes from its content.
func (l *Library) AddDisk(ctx context.Context, write func(path string) error) (string, error) {
	return l.add(ctx, l.DiskPath, write)
}

// AddRoot is AddDisk for a root file system.
func (l *Library) AddRoot(ctx context.Context, write func(path string) error) (root Root, err error) {
	root.Imported, err = l.add(ctx, func(sum string) string { return l.RootPath(Root{Imported: sum}.Key()) }, write)
	return root, err
}

// Scratch makes a folder beside what is stored. The caller removes it.
func (l *Library) Scratch() (string, error) {
	if err := os.MkdirAll(l.scratchDir(), 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(l.scratchDir(), "")
}

func (l *Library) scratchDir() string { return filepath.Join(l.Dir, "scratch") }

func (l *Library) add(
	ctx context.Context, place func(sum string) string, write func(path string) error,
) (string, error) {
	dir, err := l.Scratch()
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "new")
	if err := write(path); err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	sum := fmt.Sprintf("%x", hash.Sum(nil))
	return sum, once(ctx, place(sum), func(partial string) error { return os.Rename(path, partial) })
}

// stamp tells one build of a root from another, by its superblock, which has the sizes of all its parts.
func stamp(root string) (string, error) {
	file, err := os.Open(root)
	if err != nil {
		return "", err
	}
	defer file.Close()
	superblock := make([]byte, 96)
	_, err = io.ReadFull(file, superblock)
	return Digest(superblock), err
}

// A draft is an image as far as its build has come. It is listed nowhere, and only keeps its root and steps from being
// pruned.
func (l *Library) draftPath(name string) string {
	return filepath.Join(l.Dir, "drafts", Digest(l.tenant, name)+".json")
}

func (l *Library) putDraft(image Image) error { return writeRecord(l.draftPath(image.Name), image) }

// Prune deletes the roots and disk layers that neither these images nor a recent draft have.
func (l *Library) Prune(all []Image) (err error) {
	// each calls on the entries of a folder, of which there are none if it is missing.
	each := func(dir string, keep func(path string, old bool) bool) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if info, statErr := entry.Info(); statErr == nil && !keep(path, time.Since(info.ModTime()) > draftLife) {
				err = errors.Join(err, os.RemoveAll(path))
			}
		}
	}
	each(l.scratchDir(), func(_ string, old bool) bool { return !old })
	each(l.uploadsDir(), func(_ string, old bool) bool { return !old })
	each(filepath.Dir(l.draftPath("")), func(path string, old bool) bool {
		if draft, err := readRecord(path, ""); err == nil && !old {
			all = append(slices.Clip(all), draft)
		}
		return !old
	})
	needed := map[string]bool{}
	for _, image := range all {
		for _, path := range append(l.DiskPaths(image), l.RootPath(image.Root.Key())) {
			needed[path] = true
		}
	}
	for _, pattern := range []string{l.RootPath(""), l.DiskPath("")} {
		each(filepath.Dir(pattern), func(path string, old bool) bool {
			return needed[path] || !old && !strings.HasSuffix(path, filepath.Ext(pattern))
		})
	}
	return err
}
