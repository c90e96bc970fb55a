package session

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/template"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// Options are what a Manager is made of. All are required.
type Options struct {
	Log        *slog.Logger
	Background *background.Group
	Stores     *storage.Stores
	Snapshots  storage.Snapshots
	Host       *instance.Host
	Templates  *template.Store
	Directory  Directory
	// Pool has how many warm sessions to keep of each image.
	Pool map[string]int
	// Supervise makes a session's Supervisor, once its tenant is known.
	Supervise func(*Session) Supervisor
}

// Manager has the sessions of one server.
type Manager struct {
	Options
	pool   pool
	spares spares

	mu       sync.Mutex
	sessions map[string]*Session
	// registering has those whose records are being written.
	registering map[string]*Session
}

// NewManager has no sessions until Recover is called.
func NewManager(options Options) (*Manager, error) {
	for name := range options.Pool {
		if _, err := options.Host.Library.Get(name); err != nil {
			return nil, fmt.Errorf("the configuration's pool: %w", err)
		}
	}
	if err := os.MkdirAll(options.Host.Dir, 0o700); err != nil {
		return nil, err
	}
	m := &Manager{Options: options, sessions: map[string]*Session{}, registering: map[string]*Session{}}
	m.pool.m, m.pool.taken = m, make(chan struct{}, 1)
	return m, nil
}

// ctx ends when the server begins to close.
func (m *Manager) ctx() context.Context { return m.Background.Context() }

// Start begins to fill the pool, and to watch the host's memory.
func (m *Manager) Start() {
	m.Background.Go(m.pool.keepFull)
	m.Background.Go(m.relievePressure)
}

// Close pauses every session. One that cannot be paused is left running, for the next server to adopt. Callers and
// background work must have finished.
func (m *Manager) Close() error {
	m.DrainPool()
	var pauses errgroup.Group
	pauses.SetLimit(runtime.GOMAXPROCS(0))
	for _, s := range m.All() {
		pauses.Go(s.shutDown)
	}
	return pauses.Wait()
}

// All lists the registered sessions.
func (m *Manager) All() []*Session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.sessions))
}

// Get returns the registered session that has an id, or nil.
func (m *Manager) Get(id string) *Session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sessions[id]
}

// Add registers a session that Reopen has made.
func (m *Manager) Add(s *Session) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sessions[s.id] = s
}

func (m *Manager) forget(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.sessions, id)
}

// Find looks a session up by its id, its name, or the start of its id. sees is the tenant to look in, or "" for all.
// A name is looked for only in the tenant namesIn.
func (m *Manager) Find(ref, sees, namesIn string) (*Session, error) {
	isSeen := func(s *Session) bool { return sees == "" || s.tenant == sees }
	if found := m.Get(ref); found != nil && isSeen(found) {
		return found, nil
	}
	var named *Session
	var byID []*Session
	var otherNames []string
	for _, s := range m.All() {
		switch {
		case ref == "" || !isSeen(s):
		case s.name == ref && s.tenant == namesIn:
			// In a fleet, a remote session that has been deleted elsewhere may still have the name.
			if named == nil || s.Record().CreatedAt.After(named.Record().CreatedAt) {
				named = s
			}
		case strings.HasPrefix(s.id, ref):
			byID = append(byID, s)
		case s.name != "" && s.tenant == namesIn:
			otherNames = append(otherNames, s.name)
		}
	}
	switch {
	case named != nil:
		return named, nil
	case len(byID) == 1:
		return byID[0], nil
	case len(byID) == 0:
		return nil, proto.Errorf(proto.NotFound, "session %s not found%s", proto.Quote(ref), proto.Suggest(ref, otherNames))
	}
	return nil, proto.Errorf(proto.Conflict,
		"%d sessions have an id that starts with %s; give more of it", len(byID), proto.Quote(ref))
}

// CheckNameFree refuses a name that a session of the tenant's has on this server. Commit checks again.
func (m *Manager) CheckNameFree(tenant, name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.checkNameFree(tenant, name)
}

// checkNameFree is CheckNameFree, for one who holds mu.
func (m *Manager) checkNameFree(tenant, name string) error {
	if name == "" {
		return nil
	}
	for _, among := range []map[string]*Session{m.sessions, m.registering} {
		for id, s := range among {
			if s.tenant == tenant && !s.owner.IsRemote() && (s.name == name || id == name) {
				return ErrNameTaken(name, id)
			}
		}
	}
	return nil
}

// ErrNameTaken refuses a name that the session with an id has.
func ErrNameTaken(name, id string) error {
	return proto.Errorf(proto.Conflict, "the name %q is taken by session %s", name, id)
}

// Inherit notes that a session is about to take on what another had at some time, so that a purge can find it.
func (s *Session) Inherit(ctx context.Context, source string, asOf time.Time) error {
	if err := s.m.Stores.Keys.Inherit(s.id, source, asOf); err != nil {
		return err
	}
	if source == "" || source == s.id {
		return nil
	}
	return s.m.Directory.NoteInheritance(ctx, s.id, source, asOf)
}
