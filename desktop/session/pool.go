package session

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/template"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// refillDelay leaves the CPU to the session that has just been handed out.
	refillDelay = 200 * time.Millisecond
	poolRecheck = 2 * time.Second
	poolRetry   = time.Minute
)

// pool keeps pending sessions started, in each image's default size, to be handed out. They count against capacity,
// and are the first to give way.
type pool struct {
	m     *Manager
	taken chan struct{}
	// starting is held while a session has room but is not yet in the pool.
	starting sync.Mutex

	mu   sync.Mutex
	warm []warm
}

type warm struct {
	*Pending
	image string
	key   string
}

func anyWarm(warm) bool { return true }

// poolKey is the same for origins whose sessions start alike. It starts with the image's key.
func (o Origin) poolKey() string { return fmt.Sprint(o.Image.Key(), o.shape, o.diskMB) }

// TakeWarm returns a session from the pool that suits an origin, or nil.
func (m *Manager) TakeWarm(from Origin) *Pending {
	if from.Snapshot != nil || len(m.Pool) == 0 {
		return nil
	}
	key := from.poolKey()
	found := m.pool.remove(func(w warm) bool { return w.key == key && !w.inst.HasEnded() })
	select {
	case m.pool.taken <- struct{}{}:
	default:
	}
	return found
}

// DrainPool ends the warm sessions and the standbys. The pool fills again if the server takes sessions.
func (m *Manager) DrainPool() {
	for m.pool.evict() {
		continue
	}
	m.Host.DropStandbys()
}

// DiscardWarm ends the warm sessions of an image, and the standbys, which may have its files open.
func (m *Manager) DiscardWarm(image images.Image) {
	key := image.Key()
	m.pool.discardAll(func(w warm) bool { return strings.HasPrefix(w.key, key) })
	m.Host.DropStandbys()
}

// PoolSizes has how many warm sessions there are of each image that is to have some.
func (m *Manager) PoolSizes() map[string]int {
	sizes := map[string]int{}
	for name := range m.Pool {
		sizes[name] = 0
	}
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	for _, w := range m.pool.warm {
		sizes[w.image]++
	}
	return sizes
}

// PoolMemoryMB is what the warm sessions have been given together.
func (m *Manager) PoolMemoryMB() (sum int) {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	for _, w := range m.pool.warm {
		sum += w.slot.MemoryMB
	}
	return sum
}

// remove takes out the first session that matches, or returns nil.
func (p *pool) remove(matches func(warm) bool) *Pending {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.warm, matches)
	if i < 0 {
		return nil
	}
	found := p.warm[i].Pending
	p.warm = slices.Delete(p.warm, i, i+1)
	return found
}

// discard ends the first session that matches, and reports whether there was one.
func (p *pool) discard(matches func(warm) bool) bool {
	found := p.remove(matches)
	if found != nil {
		found.Abort()
	}
	return found != nil
}

func (p *pool) discardAll(matches func(warm) bool) {
	for p.discard(matches) {
		continue
	}
}

// evict makes room by ending one warm session, even one that is still starting.
func (p *pool) evict() bool {
	if p.discard(anyWarm) {
		return true
	}
	p.starting.Lock()
	defer p.starting.Unlock()
	return p.discard(anyWarm)
}

func (p *pool) keepFull() {
	ctx := p.m.ctx()
	for len(p.m.Pool) > 0 && ctx.Err() == nil {
		wait := poolRecheck
		for _, name := range slices.Sorted(maps.Keys(p.m.Pool)) {
			if err := p.fill(ctx, name); err != nil && ctx.Err() == nil {
				p.m.Log.Warn("the pool could not be filled", "image", name, "error", err)
				wait = poolRetry
			}
		}
		select {
		case <-p.taken:
			_ = background.Sleep(ctx, refillDelay) // The loop looks at ctx.
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// fill starts warm sessions of an image until there are enough, or there is no room.
func (p *pool) fill(ctx context.Context, name string) error {
	m := p.m
	from, err := m.OriginOfImage(proto.DefaultTenant, proto.CreateSession{Image: name})
	if err != nil {
		return err
	}
	key := from.poolKey()
	p.discardAll(func(w warm) bool { return w.image == name && (w.key != key || w.inst.HasEnded()) })
	for m.PoolSizes()[name] < m.Pool[name] && m.Directory.TakesSessions() {
		// The template comes first, so that no room is held through a build.
		if err := m.Templates.Prepare(ctx, from.Image, proto.Shape{}, nil); err != nil {
			return err
		}
		if added, err := p.add(ctx, from); !added {
			return err
		}
	}
	return nil
}

func (p *pool) add(ctx context.Context, from Origin) (added bool, _ error) {
	p.starting.Lock()
	defer p.starting.Unlock()
	slot := p.m.Host.Gate.Spare(from.shape.MemoryMB)
	if slot == nil {
		return false, nil
	}
	pending := p.m.NewPending()
	pending.slot = slot
	if err := pending.load(ctx, from); err != nil {
		pending.Abort()
		return false, err
	}
	template.Rehearse(ctx, pending.inst, from.Image)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warm = append(p.warm, warm{pending, from.ImageName, from.poolKey()})
	return true, nil
}
