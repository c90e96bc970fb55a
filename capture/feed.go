package capture

import (
	"context"
	"image"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/proto/guest"
)

// freshTimeout is how long a new viewer waits for a guest that is slow to answer, before it takes what there is.
const freshTimeout = 500 * time.Millisecond

// Feed is the screen as viewers see it. One follower keeps it up with a mirror, and only while a viewer is
// waiting, so that the guest does the same work for any number of them. It outlasts the mirrors that it follows.
type Feed struct {
	wanted chan struct{}

	mu sync.RWMutex
	surface
	// changed is closed and replaced when the version moves, and looked whenever the mirror has been looked at.
	changed, looked chan struct{}
	changedAt       time.Time
	// behind is set while the follower is not watching for damage.
	behind      bool
	behindSince time.Time
	// scroll leads to the version scrolled from the one before.
	scroll   Scroll
	scrolled Version

	// encoding guards the bands, and what has been encoded of this version.
	encoding  sync.Mutex
	updates   map[updateKey]Update
	thumbnail Update
}

// NewFeed makes a feed that has no picture yet.
func NewFeed() *Feed {
	return &Feed{
		wanted:  make(chan struct{}, 1),
		changed: make(chan struct{}),
		looked:  make(chan struct{}),
		updates: map[updateKey]Update{},
	}
}

// Follow copies a mirror's changes until it fails or ctx ends. There is one follower at a time.
// It tells sized the screen's size at each look.
func (f *Feed) Follow(ctx context.Context, m *Mirror, sized func(guest.Size)) error {
	defer f.setBehind(false)
	var heard news
	for since := Version(0); ; {
		var moved bool
		now, err := m.look(ctx, heard, func() {
			sized(m.size())
			moved = f.copy(m.picture, m.changes(since))
		})
		if err != nil {
			return err
		}
		// Viewers ask again only when they have had something. One that has not is still waiting.
		since, heard = now.version, news{}
		if moved {
			f.setBehind(true)
			select {
			case <-f.wanted:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			// A new viewer is not kept waiting for damage.
			if f.setBehind(false) {
				continue
			}
		}
		if heard, err = m.awaitDamage(ctx, now, true, nil); err != nil {
			return err
		}
	}
}

// setBehind reports whether the follower had been behind for long enough to matter.
func (f *Feed) setBehind(behind bool) (long bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	long = f.behind && time.Since(f.behindSince) > minLook
	f.behind, f.behindSince = behind, time.Now()
	return long
}

// Show sets the picture from a screenshot.
func (f *Feed) Show(png []byte) error {
	p, err := fromPNG(png)
	if err == nil {
		f.copy(p, []image.Rectangle{p.bounds()})
	}
	return err
}

func (f *Feed) copy(from picture, boxes []image.Rectangle) (moved bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := f.version + 1
	if from.bounds() != f.picture.bounds() {
		f.resize(guest.Size{Width: from.width, Height: from.height}, next)
	} else {
		var all image.Rectangle
		for _, box := range boxes {
			all = all.Union(box)
		}
		if scroll := findScroll(f.picture, from, all); scroll.DY != 0 {
			f.scroll, f.scrolled = scroll, next
		}
	}
	for _, box := range boxes {
		for y := box.Min.Y; y < box.Max.Y; y++ {
			f.put(y, box.Min.X, from.row(y)[3*box.Min.X:3*box.Max.X], next)
		}
	}
	renew := func(signal *chan struct{}) {
		close(*signal)
		*signal = make(chan struct{})
	}
	renew(&f.looked)
	if f.version == next {
		f.changedAt = time.Now()
		clear(f.updates)
		renew(&f.changed)
	}
	return f.version == next
}

func (f *Feed) want() {
	select {
	case f.wanted <- struct{}{}:
	default:
	}
}

var alreadyChanged = func() chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

// Changed is closed once the screen differs from the version that a viewer has. Version 0 has nothing.
func (f *Feed) Changed(since Version) <-chan struct{} {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.version != since {
		return alreadyChanged
	}
	f.want()
	return f.changed
}

// Await waits for Changed. For a viewer that has nothing, it first has the feed brought up to date.
func (f *Feed) Await(ctx context.Context, since Version) error {
	f.mu.RLock()
	behind, looked := f.behind, f.looked
	f.mu.RUnlock()
	if since == 0 && behind {
		f.want()
		select {
		case <-looked:
		case <-time.After(freshTimeout):
		}
	}
	select {
	case <-f.Changed(since):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// View is a feed at one version.
type View struct{ feed *Feed }

// Read calls use while the picture cannot change. use must not wait for anything.
func (f *Feed) Read(use func(View)) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	use(View{f})
}

// Version is the view's version.
func (v View) Version() Version { return v.feed.version }

// Bounds is the whole screen.
func (v View) Bounds() image.Rectangle { return v.feed.picture.bounds() }

// Changes covers all that differs from an earlier version, with boxes whose edges are on multiples of 16 or the
// screen's.
func (v View) Changes(since Version) []image.Rectangle { return v.feed.changes(since) }

// Scroll is a shorter way than Changes from an earlier version, if DY is not 0.
func (v View) Scroll(since Version) Scroll {
	if f := v.feed; since+1 == f.version && f.scrolled == f.version {
		return f.scroll
	}
	return Scroll{}
}

// HasScrolled reports whether any change since a version was a scroll.
func (v View) HasScrolled(since Version) bool { return v.feed.scrolled > since }

// Row is the red, green and blue of a row's pixels.
func (v View) Row(y int) []byte { return v.feed.picture.row(y) }
