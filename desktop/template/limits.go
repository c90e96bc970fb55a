package template

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// Each size of machine needs a template of its own, and callers choose the size. These bound what that costs for
// one image. The template of the default size is outside both.
const (
	maxOtherTemplates    = 6
	maxOtherTemplateJobs = 3
)

// isOtherSize returns a test for the keys of an image's templates that do not have the default size.
func (t *Store) isOtherSize(image images.Image) func(key string) bool {
	shape, _ := t.ShapeFor(image, proto.Shape{}) // If the limits refuse it, no template has that size.
	prefix, defaultKey := t.prefix(image), t.key(image, shape)
	return func(key string) bool { return strings.HasPrefix(key, prefix) && key != defaultKey && !isPartial(key) }
}

// checkRoomForJob refuses to queue the making of yet another template. The caller holds mu.
func (t *Store) checkRoomForJob(image images.Image, shape proto.Shape) error {
	isOther, count := t.isOtherSize(image), 0
	for key := range t.jobs {
		if isOther(key) {
			count++
		}
	}
	if count < maxOtherTemplateJobs || !isOther(t.key(image, shape)) {
		return nil
	}
	return proto.Errorf(proto.NoCapacity, "image %s is being booted in %d other sizes, which is the limit; "+
		"try again later, or leave cpus and memory_mb at their defaults", proto.Quote(image.Name), count)
}

// evict deletes the image's least recently used templates that are past the limit, now that it has the newest.
func (t *Store) evict(image images.Image, newest string) {
	// A folder's time is when a server last loaded it. Without one, its template only goes sooner.
	_ = os.Chtimes(filepath.Join(t.dir, newest), time.Time{}, time.Now())
	isOther, usedAt := t.isOtherSize(image), t.lastUses()
	maps.DeleteFunc(usedAt, func(key string, _ time.Time) bool { return !isOther(key) })
	latestFirst := slices.SortedFunc(maps.Keys(usedAt), func(a, b string) int { return usedAt[b].Compare(usedAt[a]) })
	surplus := latestFirst[min(len(latestFirst), maxOtherTemplates):]
	if err := t.remove(func(key string) bool { return slices.Contains(surplus, key) }); err != nil {
		t.Host.Log.Warn("a template that is past the limit could not be removed", "image", image.Name, "error", err)
	}
}

// lastUses has when each template was last used, by its key.
func (t *Store) lastUses() map[string]time.Time {
	usedAt := map[string]time.Time{}
	for _, key := range t.keys() {
		if info, err := os.Stat(filepath.Join(t.dir, key)); err == nil {
			usedAt[key] = info.ModTime()
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, loaded := range t.loaded {
		usedAt[key] = loaded.usedAt
	}
	for key := range t.jobs {
		usedAt[key] = time.Now()
	}
	return usedAt
}
