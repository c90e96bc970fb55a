// Package session carries sessions through their VMs: it starts, pauses, snapshots, restores, reboots and deletes them,
// and keeps their records true. It does not know who asks, or whether they may. A Supervisor stands for all that, and
// an Owner for the session's place in a fleet.
package session

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-vm/carrel/desktop/action"
	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/secrets"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Session is one desktop or sandbox, through all its VMs.
//
// It has four locks, taken in this order: input for a batch of actions, opLock for a change of its state or its layers,
// storing for a write of its record, and mu for its fields.
type Session struct {
	m *Manager
	// These do not change once the session is registered.
	id, name, tenant string
	supervisor       Supervisor
	owner            Owner
	gateway          *egress.Gateway

	// alive ends when the session is deleted, or leaves for another node.
	alive context.Context
	end   context.CancelFunc
	// evicted is set as it leaves for another node.
	evicted atomic.Bool
	// killed is set once a delete has ended the VM without waiting for opLock.
	killed atomic.Bool
	// overBudget is set while it is being paused for that.
	overBudget atomic.Bool
	// controlUntold is set from a takeover or a hand-back until the guest has been told.
	controlUntold atomic.Bool

	input background.Semaphore
	// memory is what lasts between batches, and sharedClient owns what clients with no connection leave held.
	memory       action.Memory
	sharedClient *action.InputClient
	watched      sharedScreen

	opLock background.Semaphore
	// These belong to the holder of opLock.
	hold         *snapshot.Hold
	slot         *capacity.Slot
	spare        *spare
	stopRecorder func()
	// braked is set while the VM is stopped for want of memory.
	braked bool
	// retiring counts the replaced and the spare VMs that have not yet ended.
	retiring sync.WaitGroup

	storing sync.Mutex
	// removed is set, under storing, once the record has left the database.
	removed bool

	mu  sync.Mutex
	rec state.Record
	// inst and gone are written under both opLock and mu, so either is enough to read them.
	inst *instance.Instance
	gone bool
	// swapping makes operations wait, because the VM is about to go.
	swapping   bool
	compacting bool
	longWork   longWork
	// commandEnded is set once no one waits for a one-shot session's command.
	commandEnded bool
	// commandSeen is when an idle session was last found to be running a command, unless it has had none since.
	commandSeen time.Time
	// active counts the operations under way, and lastUsed is when the last one ended.
	active      int
	lastUsed    time.Time
	subscribers map[chan string]struct{}
	timers      map[string]*time.Timer
	underWay    map[*interruptible]struct{}
	clip        *clip
	// watchers counts the open views, by actor. personSeen is when whoever has control last had one.
	watchers   map[string]int
	personSeen time.Time
}

func (m *Manager) newSession(rec state.Record) *Session {
	s := &Session{
		m:            m,
		id:           rec.ID,
		name:         rec.Name,
		rec:          rec,
		input:        background.NewSemaphore(1),
		opLock:       background.NewSemaphore(1),
		sharedClient: &action.InputClient{Actor: proto.ServerActor},
		lastUsed:     time.Now(),
		subscribers:  map[chan string]struct{}{},
		timers:       map[string]*time.Timer{},
		underWay:     map[*interruptible]struct{}{},
		watchers:     map[string]int{},
	}
	s.alive, s.end = context.WithCancel(context.Background())
	s.longWork.reset()
	s.owner = m.Directory.NewOwner(s)
	return s
}

// withFields runs work under mu.
func (s *Session) withFields(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	work()
}

// ID is the session's id.
func (s *Session) ID() string { return s.id }

// Tenant is whose session it is.
func (s *Session) Tenant() string { return s.tenant }

// Supervisor is the one that Options.Supervise made for it.
func (s *Session) Supervisor() Supervisor { return s.supervisor }

// Owner is the one that the Directory made for it.
func (s *Session) Owner() Owner { return s.owner }

// Gateway is the session's network.
func (s *Session) Gateway() *egress.Gateway { return s.gateway }

// Record is a copy of the session's record as it is now. The caller must not change what it points to.
func (s *Session) Record() state.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rec
}

// Status is the part of the record that the lifecycle is about.
func (s *Session) Status() state.Status { return s.Record().Status() }

// Control says who is driving the session.
func (s *Session) Control() proto.Control { return s.Status().Control }

// VM is the session's VM now, or nil. An operation on the guest gets it from Use instead.
func (s *Session) VM() *instance.Instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inst
}

// RunsOn reports whether a VM is the session's, and is not about to be replaced.
func (s *Session) RunsOn(inst *instance.Instance) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inst == inst && !s.swapping
}

// IsRunning reports whether the session has a VM that no freeze has stopped.
func (s *Session) IsRunning() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inst != nil && !s.rec.Frozen
}

// IsFrozen reports whether the session has been frozen, and not thawed.
func (s *Session) IsFrozen() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rec.Frozen
}

// Exists is false once the session has been deleted, or has left for another node.
func (s *Session) Exists() bool { return s.alive.Err() == nil }

// Screen is the size of the session's screen, and zero if it has none.
func (s *Session) Screen() guest.Size {
	s.mu.Lock()
	defer s.mu.Unlock()
	return guest.Size{Width: s.rec.Width, Height: s.rec.Height}
}

// NoteScreen records the size that the screen has been found to have.
func (s *Session) NoteScreen(size guest.Size) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rec.Width, s.rec.Height = size.Width, size.Height
}

// CheckDisplay refuses a headless session.
func (s *Session) CheckDisplay() error {
	if rec := s.Record(); rec.Width == 0 {
		return proto.Errorf(proto.NoDisplay,
			"session %s has no display, since its image %q is headless; use the desktop image", s.id, rec.Image)
	}
	return nil
}

// hello tells a guest which machine it is.
func (s *Session) hello() guest.Hello {
	return guest.Hello{
		Hostname:       "carrel-" + s.id[:8],
		MachineID:      s.Record().MachineID,
		FixedAddresses: s.m.Host.FixedAddresses,
	}
}

func (s *Session) durability() instance.Durability {
	return instance.Durability(s.Record().IsDurable())
}

// Env is the environment of the session's programs. The placeholders of secrets are not part of the record's, which
// snapshots keep.
func (s *Session) Env() map[string]string {
	rec := s.Record()
	env := proto.Merge(rec.Env, nil)
	for _, grant := range rec.Secrets {
		if grant.Env != "" {
			env[grant.Env] = secrets.Placeholder(grant.Name)
		}
	}
	return env
}

// shareEnv gives the variables to the shells that the guest starts by itself, as in a terminal that was opened from the
// panel. Commands get them from the host.
func (s *Session) shareEnv(ctx context.Context, inst *instance.Instance) {
	s.Warn("giving login shells the session's variables", inst.Agent.SetEnv(ctx, s.Env()))
}

// Warn logs the failure of something that no caller is waiting for. It does nothing for nil, or if the session or the
// server has only ended first.
func (s *Session) Warn(doing string, err error) {
	if code := proto.CodeOf(err); err != nil && code != proto.NotFound && code != proto.Cancelled {
		s.m.Log.Warn(doing+" failed", "session", s.id, "error", err)
	}
}
