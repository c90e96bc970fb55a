package images

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Source says which session's disk an image has, and as of when.
type Source struct {
	Session string    `json:"session"`
	At      time.Time `json:"at"`
}

// Erase deletes the disk of a saved image that has lost its name, with the drafts that were built on it. It leaves the
// layers that the remaining images have, and returns the paths of the others. Unlike Prune, it can run during a build.
func (l *Library) Erase(gone Image, remaining []Image) (paths []string, err error) {
	layers := slices.Clone(gone.Disk)
	drafts, _ := filepath.Glob(filepath.Join(filepath.Dir(l.draftPath("")), "*.json")) // The pattern is sound.
	for _, path := range drafts {
		draft, unreadable := readRecord(path, "")
		if unreadable == nil && draft.Source != nil && draft.Source.Session == gone.Source.Session {
			layers = append(layers, draft.Disk...)
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	for _, key := range layers {
		if !slices.ContainsFunc(remaining, func(image Image) bool { return slices.Contains(image.Disk, key) }) {
			paths = append(paths, l.DiskPath(key))
			err = errors.Join(err, os.RemoveAll(l.DiskPath(key)))
		}
	}
	return paths, err
}
