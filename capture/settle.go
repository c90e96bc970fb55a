package capture

import (
	"context"
	"time"
)

const (
	// An animation keeps within this many tiles, which a spinner of 128 pixels does.
	maxAnimatedTiles = 40
	// animationTimeout is how long one is taken for a sign that more is to come.
	animationTimeout = time.Second
)

// Settling says what to wait for.
type Settling struct {
	// Quiet is how long no pixel must change, and Timeout when to give up.
	Quiet, Timeout time.Duration
	// PastAnimation lets a screen settle though a small part of it changes over and over.
	PastAnimation bool
	// Rested is optional. The screen has not settled before it is closed.
	Rested <-chan struct{}
}

// restless tells an animation from progress, by which tiles change.
type restless struct {
	seen Version
	// tiles have changed since the last change that was progress, or in it.
	tiles map[int]bool
}

// note reports whether the surface has changed, and if so whether in more than a few tiles that keep changing.
func (r *restless) note(s *surface) (changed, progress bool) {
	if s.version == r.seen {
		return false, false
	}
	now := map[int]bool{}
	for tile, version := range s.tiles {
		if version > r.seen {
			now[tile], progress = true, progress || !r.tiles[tile]
		}
	}
	r.seen = s.version
	if r.tiles == nil {
		r.tiles = map[int]bool{}
	}
	for tile := range now {
		r.tiles[tile] = true
	}
	if len(r.tiles) > maxAnimatedTiles {
		r.tiles, progress = nil, true
	}
	return true, progress
}

// Settle reports whether the screen came to rest in time.
func (m *Mirror) Settle(ctx context.Context, s Settling) (bool, error) {
	giveUp := time.Now().Add(s.Timeout)
	var watch restless
	var quietAt, calmAt time.Time
	for {
		select {
		case <-s.Rested:
			s.Rested = nil
		default:
		}
		var changed, progress bool
		asked := time.Now()
		now, err := m.look(ctx, news{}, func() { changed, progress = watch.note(&m.surface) })
		if err != nil {
			return false, err
		}
		if changed {
			quietAt = time.Now().Add(s.Quiet)
		}
		if !s.PastAnimation {
			calmAt = quietAt
		} else if progress {
			calmAt = time.Now().Add(max(s.Quiet, animationTimeout))
		}
		still := !changed && !asked.Before(quietAt) || s.PastAnimation && !progress && !asked.Before(calmAt)
		if still && s.Rested == nil || !asked.Before(giveUp) {
			return still, nil
		}
		wait := time.Until(giveUp)
		if !still {
			wait = min(wait, time.Until(quietAt), time.Until(calmAt))
		}
		if err := m.awaitDamageOr(ctx, now, s.Rested, wait); err != nil {
			return false, err
		}
	}
}

// awaitDamageOr also returns after a time, or when a channel that may be nil is closed.
func (m *Mirror) awaitDamageOr(ctx context.Context, since moment, sooner <-chan struct{}, wait time.Duration) error {
	early, cancel := context.WithTimeout(context.Background(), wait)
	watching := make(chan struct{})
	defer func() { cancel(); <-watching }()
	go func() {
		defer close(watching)
		select {
		case <-sooner:
			cancel()
		case <-early.Done():
		}
	}()
	_, err := m.awaitDamage(ctx, since, false, early.Done())
	return err
}

// AwaitChange returns once the screen may differ from what it is now, or after a time.
func (m *Mirror) AwaitChange(ctx context.Context, timeLimit time.Duration) error {
	now, err := m.look(ctx, news{}, func() {})
	if err != nil {
		return err
	}
	return m.awaitDamageOr(ctx, now, nil, timeLimit)
}
