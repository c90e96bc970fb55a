package desktop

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
func (t *templates) isOtherSize(image images.Image) func(key string) bool {
	shape, _ := t.svc.shapeFor(image, proto.Shape{}) // If the limits refuse it, no template has that size.
	prefix, usual := t.prefix(image), t.key(image, shape)
	return func(key string) bool {
		// A dot marks one that is being written.
		return strings.HasPrefix(key, prefix) && key != usual && !strings.Contains(key, ".")
	}
}

// checkRoomForJob refuses to queue the making of yet another template. The caller holds mu.
func (t *templates) checkRoomForJob(image images.Image, shape proto.Shape) error {
	isOther, count := t.isOtherSize(image), 0
	for key := range t.jobs {
		if isOther(key) {
			count++
		}
	}
	if count < maxOtherTemplateJobs || !isOther(t.key(image, shape)) {
		return nil
	}
	return proto.Errorf(proto.NoCapacity,
		"image %s is being booted in %d other sizes, which is the limit; try again later, or leave cpus and memory_mb at their defaults",
		proto.Quote(image.Name), count)
}

// evict deletes the image's least recently used templates that are past the limit, now that it has the one with this key.
func (t *templates) evict(image images.Image, newest string) {
	// A folder's time is when a server last loaded it. Without one, its template only goes sooner.
	_ = os.Chtimes(filepath.Join(t.dir, newest), time.Time{}, time.Now())
	isOther, usedAt := t.isOtherSize(image), map[string]time.Time{}
	for _, key := range t.keys() {
		if info, err := os.Stat(filepath.Join(t.dir, key)); err == nil {
			usedAt[key] = info.ModTime()
		}
	}
	t.mu.Lock()
	for key, loaded := range t.loaded {
		usedAt[key] = loaded.usedAt
	}
	for key := range t.jobs {
		usedAt[key] = time.Now()
	}
	t.mu.Unlock()
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(usedAt)), func(key string) bool { return !isOther(key) })
	slices.SortFunc(keys, func(a, b string) int { return usedAt[b].Compare(usedAt[a]) })
	surplus := keys[min(len(keys), maxOtherTemplates):]
	if err := t.remove(func(key string) bool { return slices.Contains(surplus, key) }); err != nil {
		t.svc.Log.Warn("a template that is past the limit could not be removed", "image", image.Name, "error", err)
	}
}
