package e2b

import (
	"maps"
	"sync"
)

// table keeps, in memory, what the SDKs expect a server to remember between requests. It forgets what is over.
type table[V interface{ isOver() bool }] struct {
	mu    sync.Mutex
	items map[string]V
	// sweepAt is how many it may have before it looks for those that are over.
	sweepAt int
}

// put does nothing, and says so, if the table would have more than most.
func (t *table[V]) put(key string, value V, most int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.items == nil {
		t.items = map[string]V{}
	}
	if len(t.items) >= min(t.sweepAt, most) {
		maps.DeleteFunc(t.items, func(_ string, old V) bool { return old.isOver() })
		t.sweepAt = 2*len(t.items) + 100
	}
	if len(t.items) >= most {
		return false
	}
	t.items[key] = value
	return true
}

func (t *table[V]) get(key string) (value V, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, found = t.items[key]
	return value, found && !value.isOver()
}

func (t *table[V]) remove(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.items, key)
}

func (t *table[V]) find(matches func(V) bool) (value V, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, value := range t.items {
		if matches(value) && !value.isOver() {
			return value, true
		}
	}
	return value, false
}
