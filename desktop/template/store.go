// Package template builds and caches templates. A template is the snapshot that an image's sessions start from: the
// image, booted once in one size of machine. The package also does the rest of the work on images that needs a VM.
package template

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

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// Options are what a Store is made of. All are required.
type Options struct {
	Host       *instance.Host
	Cache      Cache
	Background *background.Group
	// HostMemoryMB bounds the memory of one VM.
	HostMemoryMB int
}

// Store finds templates, and makes those that are missing. Each is a bundle in a folder named IMAGE-RUNTIME-SHAPE.
type Store struct {
	Options
	dir string
	// runtime is the runtimeKey of this server.
	runtime string
	// booting bounds the cold boots under way.
	booting background.Semaphore
	// inUse is held for reading by builds, and for writing by whatever removes their results.
	inUse sync.RWMutex

	mu     sync.Mutex
	loaded map[string]loadedTemplate
	jobs   map[string]*job
}

type loadedTemplate struct {
	// small has the smallest disk, and grown the default one, which most sessions then need not grow.
	small, grown *snapshot.Manifest
	hold         *snapshot.Hold
	usedAt       time.Time
}

// NewStore keeps its templates in the host's library.
func NewStore(options Options) *Store {
	const bootsAtOnce = 2
	return &Store{
		Options: options,
		dir:     filepath.Join(options.Host.Library.Dir, "templates"),
		runtime: runtimeKey(options.Host, images.KernelKey()),
		booting: background.NewSemaphore(bootsAtOnce),
		loaded:  map[string]loadedTemplate{},
		jobs:    map[string]*job{},
	}
}

// runtimeKey names all that a template depends on, beside its image and shape.
func runtimeKey(host *instance.Host, kernelKey string) string {
	hardware := host.Driver.Hardware(proto.Shape{})
	agentSum := xxhash.Sum64(host.GuestAgent)
	return images.Digest(buildVersion, snapshot.Format, agentSum, kernelKey, hardware, hardware.KernelArguments())[:12]
}

// prefix starts the keys of an image's templates that this server can use.
func (t *Store) prefix(image images.Image) string { return image.Key() + "-" + t.runtime + "-" }

// sizeInKey ends a key with its CPUs and memory.
const sizeInKey = "%dx%d"

func (t *Store) key(image images.Image, shape proto.Shape) string {
	return t.prefix(image) + fmt.Sprintf(sizeInKey, shape.CPUs, shape.MemoryMB)
}

// isPartial reports whether a folder is one that is being written.
func isPartial(key string) bool { return strings.Contains(key, ".") }

// PathPrefix starts the paths of all of an image's templates, whichever server made them.
func (t *Store) PathPrefix(image images.Image) string { return filepath.Join(t.dir, image.Key()) }

// Get returns a template whose disk is no larger than diskMB, with a hold on it. If it has to be made, progress, which
// is optional, hears of it. The making goes on if the caller gives up.
func (t *Store) Get(
	ctx context.Context, image images.Image, shape proto.Shape, diskMB int, progress images.Progress,
) (*snapshot.Manifest, *snapshot.Hold, error) {
	for {
		m, hold, making, err := t.loadedOrJob(image, shape, diskMB)
		if making == nil {
			return m, hold, err
		}
		if err := making.follow(ctx, progress); err != nil {
			return nil, nil, err
		}
	}
}

// Prepare makes an image's template in a size, unless it is cached. The shape's fields are optional.
func (t *Store) Prepare(ctx context.Context, image images.Image, asked proto.Shape, progress images.Progress) error {
	shape, err := t.ShapeFor(image, asked)
	if err != nil {
		return err
	}
	_, hold, err := t.Get(ctx, image, shape, t.DefaultDiskMB(image), progress)
	hold.Release()
	return err
}

// loadedOrJob returns a template that is loaded, or else the job that will load it.
func (t *Store) loadedOrJob(
	image images.Image, shape proto.Shape, diskMB int,
) (*snapshot.Manifest, *snapshot.Hold, *job, error) {
	key := t.key(image, shape)
	t.mu.Lock()
	defer t.mu.Unlock()
	if found, ok := t.loaded[key]; ok {
		found.usedAt = time.Now()
		t.loaded[key] = found
		m := found.grown
		if diskMB < m.DiskMB {
			m = found.small
		}
		return m, t.Host.Layers.Hold(m.Layers()...), nil, nil
	}
	if making := t.jobs[key]; making != nil {
		return nil, nil, making, nil
	}
	if err := t.checkRoomForJob(image, shape); err != nil {
		return nil, nil, nil, err
	}
	making := newJob(t.Host.Log)
	if !t.Background.Go(func() { making.finish(t.provide(key, image, shape, making.report)) }) {
		return nil, nil, nil, background.ErrShuttingDown
	}
	t.jobs[key] = making
	return nil, nil, making, nil
}

// provide is a template's job.
func (t *Store) provide(key string, image images.Image, shape proto.Shape, progress images.Progress) error {
	defer t.KeepFromPruning()()
	loaded, err := t.load(t.Background.Context(), key, image, shape, progress)
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.jobs, key)
	if err == nil {
		t.loaded[key] = loaded
	}
	return err
}

// load imports a template's bundle, which it first builds if that is missing or damaged.
func (t *Store) load(
	ctx context.Context, key string, image images.Image, shape proto.Shape, progress images.Progress,
) (loadedTemplate, error) {
	dir := filepath.Join(t.dir, key)
	m, hold, err := t.Host.Layers.Import(dir)
	if errors.Is(err, fs.ErrNotExist) || proto.CodeOf(err) == proto.Damaged {
		if err := os.RemoveAll(dir); err != nil {
			return loadedTemplate{}, err
		}
		if err := t.build(ctx, dir, image, shape, progress); err != nil {
			return loadedTemplate{}, err
		}
		m, hold, err = t.Host.Layers.Import(dir)
	}
	if err != nil {
		return loadedTemplate{}, err
	}
	t.Cache.StoreTemplate(ctx, dir)
	t.evict(image, key)
	loaded := loadedTemplate{small: m, grown: m, hold: hold}
	if !m.Whole && m.DiskMB < t.DefaultDiskMB(image) {
		// It is only a short cut. A session that takes the long way meets the same fault, and reports it.
		if grown, err := t.grow(ctx, m, hold); err == nil && !grown.Whole {
			loaded.grown = grown
		}
	}
	loaded.usedAt = time.Now()
	return loaded, nil
}

// Layers lists those of all the loaded templates.
func (t *Store) Layers() []snapshot.Layer { return t.layersWith("") }

// LayersOf lists those of an image's loaded templates.
func (t *Store) LayersOf(image images.Image) []snapshot.Layer { return t.layersWith(t.prefix(image)) }

func (t *Store) layersWith(prefix string) (all []snapshot.Layer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, loaded := range t.loaded {
		if strings.HasPrefix(key, prefix) {
			all = slices.Concat(all, loaded.small.Layers(), loaded.grown.Layers())
		}
	}
	return all
}

// keys lists the folders.
func (t *Store) keys() []string {
	entries, _ := os.ReadDir(t.dir) // Without the folder there are none.
	keys := make([]string, len(entries))
	for i, entry := range entries {
		keys[i] = entry.Name()
	}
	return keys
}

// ReadyImages lists the names of the images that have a template.
func (t *Store) ReadyImages() (names []string) {
	all, _ := t.Host.Library.All() // Then none is preferred.
	keys := slices.DeleteFunc(t.keys(), isPartial)
	for _, image := range all {
		if slices.ContainsFunc(keys, startsWith(t.prefix(image))) {
			names = append(names, image.Name)
		}
	}
	return names
}

func startsWith(prefix string) func(key string) bool {
	return func(key string) bool { return strings.HasPrefix(key, prefix) }
}

// templatesOf describes an image's templates.
func (t *Store) templatesOf(image images.Image) []proto.Template {
	list, prefix := []proto.Template{}, t.prefix(image)
	for _, key := range t.keys() {
		if !strings.HasPrefix(key, prefix) || isPartial(key) {
			continue
		}
		if m, err := snapshot.ReadManifest(filepath.Join(t.dir, key, snapshot.BundleManifest), nil); err == nil {
			list = append(list, proto.Template{Shape: m.Hardware.Shape, BootMS: m.Boot.Milliseconds()})
		}
	}
	return list
}

// Describe is an image as the API shows it.
func (t *Store) Describe(image images.Image) proto.Image {
	info := proto.Image{
		Name:        image.Name,
		Description: image.Description,
		BuiltIn:     image.BuiltIn,
		Display:     image.Screen != nil,
		Firmware:    image.Firmware,
		Templates:   t.templatesOf(image),
	}
	info.Built = len(info.Templates) > 0
	for _, path := range t.FilesOf(image) {
		if file, err := os.Stat(path); err == nil {
			info.SizeBytes += file.Size()
		}
	}
	return info
}

// FilesOf lists the paths of an image's disk and root.
func (t *Store) FilesOf(image images.Image) []string {
	library := t.Host.Library
	if image.Firmware != "" {
		return library.DiskPaths(image)
	}
	return append(library.DiskPaths(image), library.RootPath(image.Root.Key()))
}
