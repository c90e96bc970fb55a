package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

const (
	manifestSuffix = ".snapshot"
	// An empty file with this suffix says that a manifest and all its layers have been synced.
	durableSuffix = ".durable"
	partialSuffix = ".partial"
)

// Entry is a snapshot in the catalogue.
type Entry struct {
	*Manifest
	Durable bool
	// Err says why the manifest cannot be read. It then has only its ID and time.
	Err error

	hold *Hold
}

// Catalogue is a folder of manifests. It holds their layers.
type Catalogue struct {
	dir    string
	layers *Layers
	keys   Keys
	added  chan struct{}

	mu       sync.Mutex
	entries  map[string]*Entry
	unsynced []string
}

// OpenCatalogue reads a folder of manifests. One that cannot be read is listed with its error.
func OpenCatalogue(dir string, layers *Layers, keys Keys) (*Catalogue, error) {
	c := &Catalogue{dir: dir, layers: layers, keys: keys, added: make(chan struct{}, 1), entries: map[string]*Entry{}}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if id, ok := strings.CutSuffix(file.Name(), manifestSuffix); ok {
			c.entries[id] = c.read(id)
		}
	}
	for _, file := range files {
		id, isMark := strings.CutSuffix(file.Name(), durableSuffix)
		if entry := c.entries[id]; isMark && entry != nil {
			entry.Durable = true
		} else if isMark || strings.HasSuffix(id, partialSuffix) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name())))
		}
	}
	for id, entry := range c.entries {
		if !entry.Durable && entry.Err == nil {
			c.unsynced = append(c.unsynced, id)
		}
	}
	return c, err
}

func (c *Catalogue) path(id, suffix string) string { return filepath.Join(c.dir, id+suffix) }

func (c *Catalogue) read(id string) *Entry {
	m, err := ReadManifest(c.path(id, manifestSuffix), c.keys)
	if err == nil && m.ID != id {
		err = damaged("its manifest is that of snapshot %s", proto.Quote(m.ID))
	}
	if err != nil {
		return &Entry{Manifest: &Manifest{ID: id}, Err: err}
	}
	return &Entry{Manifest: m, hold: c.layers.keepListed(m)}
}

// ReadManifest reads and checks a manifest's file. keys may be nil for a template's.
func ReadManifest(path string, keys Keys) (*Manifest, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decodeManifest(data, keys)
}

func writeManifest(path string, m *Manifest, keys Keys) error {
	data, err := m.encode(keys)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+partialSuffix, data, 0o600); err != nil {
		_ = os.Remove(path + partialSuffix) // It may never have been made.
		return err
	}
	return os.Rename(path+partialSuffix, path)
}

// Add stores a manifest whose layers are held. It then survives the server's death, and once synced a power cut.
func (c *Catalogue) Add(m *Manifest) error {
	if err := writeManifest(c.path(m.ID, manifestSuffix), m, c.keys); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[m.ID] = &Entry{Manifest: m, hold: c.layers.keepListed(m)}
	c.unsynced = append(c.unsynced, m.ID)
	select {
	case c.added <- struct{}{}:
	default:
	}
	return nil
}

// Get finds a snapshot by its whole id.
func (c *Catalogue) Get(id string) (Entry, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry := c.entries[id]; entry != nil {
		return *entry, true
	}
	return Entry{}, false
}

// Open returns a manifest with a hold on its layers, so that it can be deleted while it is being loaded.
func (c *Catalogue) Open(id string) (*Manifest, *Hold, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entries[id]
	if entry == nil {
		return nil, nil, proto.Errorf(proto.NotFound, "snapshot %s not found", proto.Quote(id))
	}
	// Damage is reported now, and not first by the next server.
	if _, err := ReadManifest(c.path(id, manifestSuffix), c.keys); err != nil || entry.Err != nil {
		if errors.Is(err, os.ErrNotExist) {
			err = damaged("its manifest is missing")
		}
		return nil, nil, fmt.Errorf("snapshot %s: %w", id, cmp.Or(entry.Err, err))
	}
	return entry.Manifest, c.layers.Hold(entry.Layers()...), nil
}

// List returns the entries that keep accepts, oldest first.
func (c *Catalogue) List(keep func(*Entry) bool) []Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	var list []Entry
	for _, entry := range c.entries {
		if keep(entry) {
			list = append(list, *entry)
		}
	}
	slices.SortFunc(list, func(a, b Entry) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return list
}

// Remove deletes a snapshot, and the layers that only it needed.
func (c *Catalogue) Remove(id string) error {
	c.mu.Lock()
	entry := c.entries[id]
	if entry == nil {
		c.mu.Unlock()
		return nil
	}
	if err := os.Remove(c.path(id, manifestSuffix)); err != nil && !errors.Is(err, os.ErrNotExist) {
		c.mu.Unlock()
		return err
	}
	delete(c.entries, id)
	c.mu.Unlock()
	_ = os.Remove(c.path(id, durableSuffix)) // It may have none, and the next start sweeps what is left.
	entry.hold.Release()
	return nil
}

// Sync makes a snapshot survive a power cut.
func (c *Catalogue) Sync(id string) error {
	m, hold, err := c.Open(id)
	if err != nil {
		return err
	}
	defer hold.Release()
	if err := cmp.Or(c.layers.Sync(m.Layers()), vm.Sync(c.path(id, manifestSuffix), c.dir)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry := c.entries[id]; entry != nil && !entry.Durable {
		err = os.WriteFile(c.path(id, durableSuffix), nil, 0o600)
		entry.Durable = err == nil
	}
	return err
}

// syncDelay lets the fork or restore that often follows a snapshot go first.
const syncDelay = 250 * time.Millisecond

// KeepSynced syncs snapshots as they are added, until ctx ends.
func (c *Catalogue) KeepSynced(ctx context.Context, log *slog.Logger) {
	for {
		c.mu.Lock()
		ids := c.unsynced
		c.unsynced = nil
		c.mu.Unlock()
		for _, id := range ids {
			if entry, ok := c.Get(id); ok && !entry.Durable && ctx.Err() == nil {
				if err := c.Sync(id); err != nil && proto.CodeOf(err) != proto.NotFound && !errors.Is(err, os.ErrNotExist) {
					log.Warn("a snapshot could not be synced", "snapshot", id, "error", err)
				}
			}
		}
		select {
		case <-c.added:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(syncDelay):
		case <-ctx.Done():
		}
	}
}
