package desktop

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// session is one desktop or sandbox, through all its VMs.
//
// It has four locks, taken in this order: input for a batch of actions, life for a change of its
// state or its layers, storing for a write of its record, and mu for its fields.
type session struct {
	svc *Service
	// id, name, tenant and account do not change once the session is registered.
	id, name, tenant string
	account          budget.Account
	policy           atomic.Pointer[policy.Policy]
	// overBudget is set while it is being paused for that.
	overBudget atomic.Bool
	// controlUntold is set from a takeover or a hand-back until the guest has been told.
	controlUntold atomic.Bool
	// connecting has the guest's connections that await approval.
	connecting  singleflight.Group
	input, life chan struct{}
	// gateway is set before the session is registered, and starts with the inherited ledger.
	gateway   *egress.Gateway
	inherited egress.Ledger
	shared    sharedScreen
	// lastSettled is the screen of the last whole screenshot that waited for it to settle.
	lastSettled atomic.Pointer[capture.Fingerprint]
	// alive ends when the session is deleted.
	alive context.Context
	end   context.CancelFunc
	// here ends before that, if it leaves for another node.
	here  context.Context
	leave context.CancelCauseFunc
	// visiting is set while it is another node's. moving is optional, and is closed once a drain has done with it.
	visiting atomic.Bool
	moving   atomic.Pointer[chan struct{}]

	// killed is set once a delete has ended the VM without waiting for the life lock.
	killed atomic.Bool

	storing sync.Mutex
	// removed is set, under storing, once the record has left the database.
	removed bool

	// These belong to the holder of life.
	tenure
	hold         *snapshot.Hold
	slot         *capacity.Slot
	spare        *spare
	stopRecorder func()
	// retiring counts the replaced and the spare VMs that have not yet ended.
	retiring sync.WaitGroup

	mu   sync.Mutex
	rec  record
	inst *instance
	gone bool
	// calls is optional. It ends with here, or when a drain sends the requests under way back to their gateways.
	calls    context.Context
	endCalls context.CancelCauseFunc
	// swapping makes operations wait, because the VM is about to go.
	swapping bool
	tidying  bool
	longWork longWork
	// commandEnded is set once no one waits for a one-shot session's command.
	commandEnded bool
	// commandSeen is when an idle session was last found to be running a command, if it has not been found to have none since.
	commandSeen time.Time
	// active counts the operations under way, and lastUsed is when the last one ended.
	active      int
	lastUsed    time.Time
	subscribers map[chan string]struct{}
	timers      map[string]*time.Timer
	held        map[guest.Event]map[*Hands]struct{}
	httpHands   *Hands
	underWay    map[*interruptible]struct{}
	clip        *clipping
	// tokenLife ends when its own token is replaced.
	tokenLife context.Context
	endToken  context.CancelFunc
	// watchers counts the open views, by actor. personSeen is when whoever has control last had one.
	watchers   map[string]int
	personSeen time.Time
}

func (s *Service) newSession(rec record) *session {
	session := &session{
		svc: s, id: rec.ID, name: rec.Name, rec: rec, input: make(chan struct{}, 1), life: make(chan struct{}, 1), lastUsed: time.Now(),
		subscribers: map[chan string]struct{}{}, timers: map[string]*time.Timer{}, held: map[guest.Event]map[*Hands]struct{}{},
		underWay: map[*interruptible]struct{}{}, watchers: map[string]int{},
	}
	session.alive, session.end = context.WithCancel(context.Background())
	session.here, session.leave = context.WithCancelCause(context.Background())
	session.tokenLife, session.endToken = context.WithCancel(context.Background())
	session.longWork.ctx, session.longWork.cancel = context.WithCancelCause(context.Background())
	session.httpHands = &Hands{handle: &Handle{s.itself(), session}}
	return session
}

// set runs change under mu.
func (s *session) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *session) record() record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rec
}

// currentVM is the session's VM now, or nil.
func (s *session) currentVM() *instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inst
}

func (s *session) info() proto.Session {
	info := s.record().Session
	info.Labels, info.Held = maps.Collect(maps.All(info.Labels)), s.svc.desk.Count(s.tenant, s.id)
	return info
}

func (s *session) screen() guest.Size {
	rec := s.record()
	return guest.Size{Width: rec.Width, Height: rec.Height}
}

func (s *session) checkDisplay() error {
	if rec := s.record(); rec.Width == 0 {
		return proto.Errorf(proto.NoDisplay, "session %s has no display, since its image %q is headless; use the desktop image", s.id, rec.Image)
	}
	return nil
}

// noteScreen records the size that the screen has been found to have.
func (s *session) noteScreen(size guest.Size) {
	if s.screen() != size {
		s.set(func() { s.rec.Width, s.rec.Height = size.Width, size.Height })
	}
}

// hello tells a guest which machine it is.
func (s *session) hello() guest.Hello {
	return guest.Hello{Hostname: "carrel-" + s.id[:8], MachineID: s.record().MachineID}
}

// use returns the session's VM for an operation, which counts as activity until done is called.
func (s *session) use(ctx context.Context) (inst *instance, done func(), err error) {
	inst, done, err = s.enter(ctx, func() error { return s.wake(ctx) })
	if err != nil {
		return nil, nil, err
	}
	if err := s.syncClipboard(ctx, inst); err != nil {
		done()
		return nil, nil, err
	}
	return inst, done, nil
}

// enter waits out a change of VM. If there is then none, it calls otherwise with the life lock held.
func (s *session) enter(ctx context.Context, otherwise func() error) (inst *instance, done func(), err error) {
	take := func(evenIfSwapping bool) {
		s.set(func() {
			if s.inst != nil && (evenIfSwapping || !s.swapping && !s.inst.hasEnded()) {
				inst = s.inst
				s.active++
			}
		})
	}
	if take(false); inst == nil {
		err = s.locked(ctx, func() error {
			s.noticeEnd()
			if s.inst == nil {
				if err := otherwise(); err != nil {
					return err
				}
			}
			take(true)
			return nil
		})
	}
	return inst, func() { s.set(func() { s.active, s.lastUsed = s.active-1, time.Now() }) }, err
}

// notRunning explains why a session has no VM.
func (s *session) notRunning() error { return s.status().ErrNotRunning() }

// claimIfUnused makes later operations wait for the life lock, unless one is under way or has ended after since.
func (s *session) claimIfUnused(since time.Time) (claimed bool) {
	s.set(func() {
		claimed = s.inst != nil && s.active == 0 && !s.lastUsed.After(since)
		s.swapping = claimed
	})
	return claimed
}

// subscribe delivers the session's events. The channel is closed when the session is deleted.
func (s *session) subscribe() (events <-chan string, stop func()) {
	subscriber := make(chan string, 64)
	s.set(func() {
		if s.gone {
			close(subscriber)
		} else {
			s.subscribers[subscriber] = struct{}{}
		}
	})
	return subscriber, func() { s.set(func() { delete(s.subscribers, subscriber) }) }
}

// announce drops the event for a subscriber that has stopped reading.
func (s *session) announce(event string) {
	s.set(func() {
		for subscriber := range s.subscribers {
			select {
			case subscriber <- event:
			default:
			}
		}
	})
}

// Changes delivers the session's changes of state, as proto's Socket events, until stop is called.
// The channel is closed when the session is deleted.
func (h *Handle) Changes(ctx context.Context) (events <-chan string, stop func(), err error) {
	if err = h.look(ctx, ops.Info); err == nil {
		events, stop = h.session.subscribe()
	}
	return events, stop, err
}

// after runs work in the background once the time has passed, in place of any earlier work of that name.
func (s *session) after(name string, d time.Duration, work func()) {
	s.set(func() { s.setTimer(name, d, work) })
}

// setTimer is after, for one who holds mu.
func (s *session) setTimer(name string, d time.Duration, work func()) {
	if timer := s.timers[name]; timer != nil {
		timer.Stop()
	}
	if !s.gone {
		s.timers[name] = time.AfterFunc(d, func() { s.svc.spawn(work) })
	}
}

// warn logs the failure of something that no caller is waiting for.
func (s *session) warn(doing string, err error) {
	if code := proto.CodeOf(err); err != nil && code != proto.NotFound && code != proto.Cancelled {
		s.svc.Log.Warn(doing+" failed", "session", s.id, "error", err)
	}
}
