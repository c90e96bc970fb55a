package journal

import (
	"sync"

	"github.com/carrel-vm/carrel/proto"
)

// Live is an entry as it is written: once when it is begun, and again with its outcome.
type Live struct {
	proto.Entry
	// Text is what the agent typed, which is not stored.
	Text string `json:"text,omitempty"`
}

type follower struct {
	entries chan Live
	wants   func(*Live) bool
}

type followers struct {
	mu        sync.RWMutex
	bySession map[string]map[*follower]struct{}
}

// Follow delivers those of a session's entries that wants accepts, and may trim, until stop is called.
// A follower that does not keep up misses some.
func (f *followers) Follow(session string, wants func(*Live) bool) (entries <-chan Live, stop func()) {
	added := &follower{make(chan Live, 256), wants}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bySession[session] == nil {
		f.bySession[session] = map[*follower]struct{}{}
	}
	f.bySession[session][added] = struct{}{}
	return added.entries, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.bySession[session], added)
		if len(f.bySession[session]) == 0 {
			delete(f.bySession, session)
		}
	}
}

func (f *followers) publish(live Live) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for to := range f.bySession[live.Session] {
		if copied := live; to.wants(&copied) {
			select {
			case to.entries <- copied:
			default:
			}
		}
	}
}
