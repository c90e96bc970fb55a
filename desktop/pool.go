package desktop

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

const (
	// refillDelay leaves the CPU to the session that has just been handed out.
	refillDelay = 200 * time.Millisecond
	poolRecheck = 2 * time.Second
)

// pool keeps sessions started and unregistered, in each image's default size, for Create to hand out.
// They count against capacity, and are the first to give way.
type pool struct {
	svc   *Service
	taken chan struct{}
	// starting is held while a session has room but is not yet in the pool.
	starting sync.Mutex

	mu   sync.Mutex
	warm []warm
}

type warm struct {
	*session
	image string
	key   string
}

func newPool(s *Service) (*pool, error) {
	for name := range s.Config.Pool {
		if _, err := s.library.Get(name); err != nil {
			return nil, fmt.Errorf("the configuration's pool: %w", err)
		}
	}
	return &pool{svc: s, taken: make(chan struct{}, 1)}, nil
}

func (o origin) poolKey() string { return fmt.Sprint(o.image.Key(), o.shape, o.diskMB) }

// remove takes out the first session that matches.
func (p *pool) remove(matches func(warm) bool) *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.warm, matches)
	if i < 0 {
		return nil
	}
	found := p.warm[i].session
	p.warm = slices.Delete(p.warm, i, i+1)
	return found
}

// take returns a warm session that suits, or nil.
func (p *pool) take(from origin) *session {
	if from.snapshot != "" || len(p.svc.Config.Pool) == 0 {
		return nil
	}
	key := from.poolKey()
	found := p.remove(func(w warm) bool { return w.key == key && !w.inst.hasEnded() })
	select {
	case p.taken <- struct{}{}:
	default:
	}
	return found
}

// discard ends the first session that matches, and reports whether there was one.
func (p *pool) discard(matches func(warm) bool) bool {
	found := p.remove(matches)
	if found != nil {
		found.abandon()
	}
	return found != nil
}

// evict makes room by ending one warm session, even one that is still starting.
func (p *pool) evict() bool {
	anyOne := func(warm) bool { return true }
	if p.discard(anyOne) {
		return true
	}
	p.starting.Lock()
	defer p.starting.Unlock()
	return p.discard(anyOne)
}

func (p *pool) drain() {
	for p.evict() {
		continue
	}
}

func (p *pool) sizes() map[string]int {
	sizes := map[string]int{}
	for name := range p.svc.Config.Pool {
		sizes[name] = 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.warm {
		sizes[w.image]++
	}
	return sizes
}

func (p *pool) memoryMB() (sum int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.warm {
		sum += w.slot.MemoryMB
	}
	return sum
}

func (p *pool) keepFull() {
	ctx := p.svc.ctx
	for len(p.svc.Config.Pool) > 0 && ctx.Err() == nil {
		wait := poolRecheck
		for _, name := range slices.Sorted(maps.Keys(p.svc.Config.Pool)) {
			if err := p.fill(name); err != nil && ctx.Err() == nil {
				p.svc.Log.Warn("the pool could not be filled", "image", name, "error", err)
				wait = time.Minute
			}
		}
		select {
		case <-p.taken:
			time.Sleep(refillDelay)
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

func (p *pool) fill(name string) error {
	svc := p.svc
	from, err := svc.itself().originOf(svc.ctx, proto.CreateSession{Image: name})
	if err != nil {
		return err
	}
	key := from.poolKey()
	for p.discard(func(w warm) bool { return w.image == name && (w.key != key || w.inst.hasEnded()) }) {
		continue
	}
	for p.sizes()[name] < svc.Config.Pool[name] && (svc.fleet == nil || svc.fleet.open.Load()) {
		// The template comes first, so that no room is held through a build.
		_, hold, err := svc.templates.get(svc.ctx, from.image, from.shape, from.diskMB, nil)
		if hold.Release(); err != nil {
			return err
		}
		if added, err := p.add(from, key); !added {
			return err
		}
	}
	return nil
}

func (p *pool) add(from origin, key string) (bool, error) {
	p.starting.Lock()
	defer p.starting.Unlock()
	s := p.svc.unstarted()
	if s.slot = p.svc.gate.Spare(from.shape.MemoryMB); s.slot == nil {
		return false, nil
	}
	if err := s.startFrom(p.svc.ctx, from); err != nil {
		s.abandon()
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warm = append(p.warm, warm{s, from.imageName, key})
	return true, nil
}
