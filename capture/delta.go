package capture

import (
	"image"
	"time"

	"github.com/carrel-vm/carrel/proto/guest"
)

// Delta is a copy of what has changed in a feed. With deltas, a slow reader can see each state of the screen in its own
// time.
type Delta struct {
	// Version is the feed's.
	Version Version
	// At is when the feed came to that version.
	At time.Time

	size     guest.Size
	scrolled bool
	parts    map[image.Point]picture
}

// DeltaSince copies all that differs from an earlier version.
func (f *Feed) DeltaSince(since Version) Delta {
	f.mu.RLock()
	defer f.mu.RUnlock()
	d := Delta{f.version, f.changedAt, f.size(), f.scrolled > since, map[image.Point]picture{}}
	for _, box := range f.changes(since) {
		from, part := f.picture.crop(box), newPicture(box.Dx(), box.Dy())
		for y := range part.height {
			copy(part.row(y), from.row(y))
		}
		d.parts[box.Min] = part
	}
	return d
}

// Apply has a feed show what the delta's did. It must have had all the deltas before that one, and
// have no viewer that waits.
func (f *Feed) Apply(d Delta) {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := f.version + 1
	if f.size() != d.size {
		f.resize(d.size, next)
	}
	for at, part := range d.parts {
		f.paste(at, part, next)
	}
	if d.scrolled {
		f.scrolled = next
	}
}
