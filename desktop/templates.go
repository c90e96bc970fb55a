package desktop

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/gofrs/flock"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// templates finds, and when it must makes, the snapshot that an image's sessions start from.
// Each is a bundle in a folder named IMAGE-RUNTIME-SHAPE.
type templates struct {
	svc   *Service
	dir   string
	agent []byte
	// runtime names all that a template depends on, beside its image and shape.
	runtime string
	// booting bounds the cold boots under way.
	booting chan struct{}
	// inUse is held for reading by builds, and for writing by whatever removes their results.
	inUse sync.RWMutex

	mu     sync.Mutex
	loaded map[string]loadedTemplate
	jobs   map[string]*job
}

type loadedTemplate struct {
	// small has the smallest disk, and usual the default one, which most sessions then need not grow.
	small, usual *snapshot.Manifest
	hold         *snapshot.Hold
	usedAt       time.Time
}

func newTemplates(s *Service) (*templates, error) {
	path, err := s.Config.FindAgent()
	if err != nil {
		return nil, err
	}
	agent, err := os.ReadFile(path)
	hardware := s.Driver.Hardware(proto.Shape{})
	return &templates{
		svc: s, dir: filepath.Join(s.library.Dir, "templates"), agent: agent, booting: make(chan struct{}, 2),
		runtime: images.Digest(templateRecipe, snapshot.Format, xxhash.Sum64(agent), hardware, hardware.KernelArguments())[:12],
		loaded:  map[string]loadedTemplate{}, jobs: map[string]*job{},
	}, err
}

// building keeps every server that has the image folder from pruning it, until done is called.
func (t *templates) building() (done func()) {
	t.inUse.RLock()
	shared := t.folderLock()
	// If that fails, so will the build, or this is the only server.
	_ = errors.Join(os.MkdirAll(t.svc.library.Dir, 0o700), shared.RLock())
	return func() { _ = shared.Close(); t.inUse.RUnlock() }
}

func (t *templates) folderLock() *flock.Flock {
	return flock.New(filepath.Join(t.svc.library.Dir, "lock"))
}

func (t *templates) prefix(image images.Image) string { return image.Key() + "-" + t.runtime + "-" }

func (t *templates) key(image images.Image, shape proto.Shape) string {
	return fmt.Sprintf("%s%dx%d", t.prefix(image), shape.CPUs, shape.MemoryMB)
}

// get returns a template whose disk is no larger than diskMB, with a hold on it.
// If it has to be made, progress, which is optional, hears of it.
// The making goes on if the caller gives up.
func (t *templates) get(ctx context.Context, image images.Image, shape proto.Shape, diskMB int, progress images.Progress) (*snapshot.Manifest, *snapshot.Hold, error) {
	key := t.key(image, shape)
	for {
		t.mu.Lock()
		if found, ok := t.loaded[key]; ok {
			defer t.mu.Unlock()
			found.usedAt = time.Now()
			t.loaded[key] = found
			m := found.usual
			if diskMB < m.DiskMB {
				m = found.small
			}
			return m, t.svc.layers.Hold(m.Layers()...), nil
		}
		j := t.jobs[key]
		if j == nil {
			if err := t.checkRoomForJob(image, shape); err != nil {
				t.mu.Unlock()
				return nil, nil, err
			}
			j = newJob(t.svc.Log)
			if !t.svc.spawn(func() { j.finish(t.provide(key, image, shape, j.report)) }) {
				t.mu.Unlock()
				return nil, nil, errShuttingDown
			}
			t.jobs[key] = j
		}
		t.mu.Unlock()
		if err := j.follow(ctx, progress); err != nil {
			return nil, nil, err
		}
	}
}

func (t *templates) provide(key string, image images.Image, shape proto.Shape, progress images.Progress) error {
	defer t.building()()
	dir := filepath.Join(t.dir, key)
	m, hold, err := t.svc.layers.Import(dir)
	if errors.Is(err, fs.ErrNotExist) || proto.CodeOf(err) == proto.Damaged {
		if err = os.RemoveAll(dir); err == nil {
			err = t.build(t.svc.ctx, dir, image, shape, progress)
		}
		if err == nil {
			m, hold, err = t.svc.layers.Import(dir)
		}
	}
	if err == nil {
		t.svc.fleet.storeTemplate(t.svc.ctx, dir)
		t.evict(image, key)
	}
	usual := m
	if err == nil && !m.Whole && m.DiskMB < t.svc.usualDiskMB(image) {
		// It is only a short cut. A session that takes the long way meets the same fault, and reports it.
		if grown, growErr := t.grow(t.svc.ctx, m, hold); growErr == nil && !grown.Whole {
			usual = grown
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if delete(t.jobs, key); err == nil {
		t.loaded[key] = loadedTemplate{m, usual, hold, time.Now()}
	}
	return err
}

// layers lists those of the loaded templates.
func (t *templates) layers() (all []snapshot.Layer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, loaded := range t.loaded {
		all = slices.Concat(all, loaded.small.Layers(), loaded.usual.Layers())
	}
	return all
}

// layersOf lists those of an image's loaded templates.
func (t *templates) layersOf(image images.Image) (all []snapshot.Layer) {
	prefix := t.prefix(image)
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, loaded := range t.loaded {
		if strings.HasPrefix(key, prefix) {
			all = slices.Concat(all, loaded.small.Layers(), loaded.usual.Layers())
		}
	}
	return all
}

// unload lets go of the loaded templates whose keys match.
func (t *templates) unload(matches func(key string) bool) {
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
func (t *templates) remove(matches func(key string) bool) (err error) {
	t.unload(matches)
	for _, key := range t.keys() {
		if matches(key) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(t.dir, key)))
		}
	}
	return err
}

// discard deletes a template that is damaged, and its root, which is the same file as one of its layers.
func (t *templates) discard(image images.Image, shape proto.Shape, cause error) error {
	if strings.Contains(cause.Error(), snapshot.KindImage) {
		if err := t.svc.library.RemoveRoot(image.Root.Key()); err != nil {
			return err
		}
	}
	return t.remove(func(key string) bool { return key == t.key(image, shape) })
}

func (t *templates) keys() []string {
	entries, _ := os.ReadDir(t.dir) // Without the folder there are none.
	keys := make([]string, len(entries))
	for i, entry := range entries {
		keys[i] = entry.Name()
	}
	return keys
}

// ready lists the names of the images that have a template.
func (t *templates) ready() (names []string) {
	all, _ := t.svc.library.All() // Then none is preferred.
	keys := t.keys()
	for _, image := range all {
		prefix := t.prefix(image)
		if slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, prefix) }) {
			names = append(names, image.Name)
		}
	}
	return names
}

// of describes an image's templates.
func (t *templates) of(image images.Image) []proto.Template {
	list, prefix := []proto.Template{}, t.prefix(image)
	for _, key := range t.keys() {
		if !strings.HasPrefix(key, prefix) || strings.Contains(key, ".") {
			continue
		}
		if m, err := snapshot.ReadManifest(filepath.Join(t.dir, key, snapshot.BundleManifest), nil); err == nil {
			list = append(list, proto.Template{Shape: m.Hardware.Shape, BootMS: m.Boot.Milliseconds()})
		}
	}
	return list
}

// prune deletes the templates, roots and disks that no image would use now. It leaves all alone during a
// build, or if an image cannot be read.
func (t *templates) prune() {
	if !t.inUse.TryLock() {
		return
	}
	defer t.inUse.Unlock()
	lock := t.folderLock()
	if alone, _ := lock.TryLock(); !alone {
		return
	}
	defer lock.Close()
	var prefixes []string
	all, err := t.svc.library.All()
	if err != nil {
		return
	}
	for _, image := range all {
		prefixes = append(prefixes, t.prefix(image))
	}
	err = t.remove(func(key string) bool {
		// A dot marks one that was being written, and if it is old, by a server that died.
		if info, err := os.Stat(filepath.Join(t.dir, key)); err == nil && strings.Contains(key, ".") {
			return time.Since(info.ModTime()) > time.Hour
		}
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	if err = errors.Join(err, t.svc.library.Prune(all)); err != nil {
		t.svc.Log.Warn("old images could not be removed", "error", err)
	}
}
