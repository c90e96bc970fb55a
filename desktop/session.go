package desktop

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/carrel-vm/carrel/capture"
	"github.com/carrel-vm/carrel/desktop/budget"
	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/ops"
	"github.com/carrel-vm/carrel/desktop/policy"
	"github.com/carrel-vm/carrel/desktop/snapshot"
	"github.com/carrel-vm/carrel/desktop/store"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// record is what the database keeps of a session. Its JSON is a stored format.
type record struct {
	proto.Session
	Env       map[string]string `json:"env,omitempty"`
	MachineID string            `json:"machine_id"`
	Stacks    stacks            `json:"stacks"`
	// VM names the folder of a running session's VM.
	VM string `json:"vm,omitempty"`
	// Pause is the manifest of a paused session.
	Pause string `json:"pause,omitempty"`
	// WakeOnUse is set on a session that was paused without being asked to.
	WakeOnUse bool `json:"wake_on_use,omitempty"`
	// Clock is how the guest's clock was last set: to the host's time, or kept as it was in a snapshot.
	Clock string `json:"clock,omitempty"`
	// OneShot marks a session that lasts for one command.
	OneShot bool `json:"one_shot,omitempty"`
	// Family is the first session of those that it is a fork of.
	Family string `json:"family,omitempty"`
	authority

	// The rest is for a fleet. Epoch is that of its object.
	Epoch int64 `json:"epoch,omitempty"`
	// Parcel is the manifest of its latest pause or snapshot in the bucket. If it is paused and has no Pause, that is its only copy.
	Parcel string `json:"parcel,omitempty"`
	// PausedAt is the time of its latest pause, for the nodes that do not have that manifest.
	PausedAt time.Time `json:"paused_at,omitzero"`
	// Displaced is set on a session that a fence or a drain has paused, and that is to run again unasked.
	Displaced bool `json:"displaced,omitempty"`
}

func (r record) isDurable() bool { return r.Durable == nil || *r.Durable }

const recordPurpose = "record"

// sealed is the record as it is stored.
func (s *Service) sealed(rec record) (store.Record, error) {
	data, err := json.Marshal(rec)
	if err == nil {
		data, err = s.ring.Seal(rec.ID, recordPurpose, data)
	}
	return store.Record{ID: rec.ID, Data: data}, err
}

// session is one desktop or sandbox, through all its VMs.
//
// It has three locks, taken in this order: input for a batch of actions, life for a change of its
// state or its layers, and mu for its fields.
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
	lastSettled atomic.Pointer[capture.Print]
	// alive ends when the session is deleted.
	alive context.Context
	end   context.CancelFunc
	// here ends before that, if it leaves for another node.
	here  context.Context
	leave context.CancelCauseFunc
	// visiting is set while it is another node's. moving is optional, and is closed once a drain has done with it.
	visiting atomic.Bool
	moving   atomic.Pointer[chan struct{}]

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
	// active counts the operations under way, and lastUsed is when the last one ended.
	active      int
	lastUsed    time.Time
	subscribers map[chan string]struct{}
	timers      map[string]*time.Timer
	held        map[guest.Event]map[*Hands]struct{}
	httpHands   *Hands
	underWay    map[*interruptible]struct{}
	lasting     map[*lasting]struct{}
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
		underWay: map[*interruptible]struct{}{}, lasting: map[*lasting]struct{}{}, watchers: map[string]int{},
	}
	session.alive, session.end = context.WithCancel(context.Background())
	session.here, session.leave = context.WithCancelCause(context.Background())
	session.tokenLife, session.endToken = context.WithCancel(context.Background())
	session.httpHands = &Hands{handle: &Handle{s.itself(), session}}
	return session
}

func acquire(ctx context.Context, lock chan struct{}) error {
	select {
	case lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// lock takes the life lock of a session that still exists.
func (s *session) lock(ctx context.Context) error {
	if err := acquire(ctx, s.life); err != nil {
		return err
	}
	if s.gone {
		s.unlock()
		return s.errDeleted()
	}
	return nil
}

func (s *session) errDeleted() error {
	if s.here.Err() != nil {
		return errTaken
	}
	return proto.Errorf(proto.NotFound, "session %s has been deleted", s.id)
}

func (s *session) unlock() {
	s.set(func() { s.swapping = false })
	<-s.life
}

// locked runs work under the life lock.
func (s *session) locked(ctx context.Context, work func() error) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	return work()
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

// save changes the record: in the database, and then, if that worked, here. The caller holds life.
func (s *session) save(change func(*record)) error {
	if err := s.take(s.svc.ctx); err != nil {
		return err
	}
	rec := s.record()
	change(&rec)
	stored, err := s.svc.sealed(rec)
	if err == nil {
		err = s.svc.db.PutSessions(context.Background(), stored)
	}
	if err != nil {
		return err
	}
	s.set(func() { change(&s.rec) })
	s.holdRecord()
	s.shareSoon()
	return nil
}

func (s *session) holdRecord() {
	old, rec, hold := s.hold, s.record(), s.svc.layers.Hold
	if rec.State == proto.Paused {
		hold = s.svc.layers.Keep
	}
	s.hold = hold(rec.Stacks.layers()...)
	old.Release()
}

// saveStacks records the layers that the VM has now.
func (s *session) saveStacks() error {
	return s.save(func(rec *record) { rec.Stacks = s.inst.stacks })
}

// runOn sets what a record says of the VM that it runs on.
func (r *record) runOn(i *instance, screen guest.Size) {
	c := i.stacks.Content
	r.markRunning()
	r.Stacks, r.VM, r.Width, r.Height = i.stacks, i.name, screen.Width, screen.Height
	r.Image, r.Accel, r.CPUs, r.MemoryMB, r.DiskMB = c.Image, c.Hardware.Accel, c.Hardware.CPUs, c.Hardware.MemoryMB, c.DiskMB
}

func (r *record) markRunning() {
	if (r.State == proto.Paused || r.State == proto.Lost) && r.Lease != nil {
		r.Lease = newLease(r.Lease.Seconds, r.Lease.Then)
	}
	r.State, r.Reason, r.Pause, r.WakeOnUse, r.Displaced = proto.Running, "", "", false, false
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
			if s.inst != nil && (evenIfSwapping || !s.swapping) {
				inst = s.inst
				s.active++
			}
		})
	}
	if take(false); inst == nil {
		err = s.locked(ctx, func() error {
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
func (s *session) notRunning() error {
	if rec := s.record(); rec.State == proto.Failed {
		return proto.Errorf(proto.Conflict, "session %s has failed (%s); restore it from a snapshot, or reboot it from its disk", s.id, rec.Reason)
	} else if rec.State == proto.Lost {
		return proto.Errorf(proto.Conflict, "session %s is lost (%s); resume it to go back to its last snapshot or pause", s.id, rec.Reason)
	}
	return proto.Errorf(proto.Conflict, "session %s is paused; resume it first", s.id)
}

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
	s.set(func() {
		if timer := s.timers[name]; timer != nil {
			timer.Stop()
		}
		if !s.gone {
			s.timers[name] = time.AfterFunc(d, func() { s.svc.spawn(work) })
		}
	})
}

// warn logs the failure of something that no caller is waiting for.
func (s *session) warn(doing string, err error) {
	if code := proto.CodeOf(err); err != nil && code != proto.NotFound && code != proto.Cancelled {
		s.svc.Log.Warn(doing+" failed", "session", s.id, "error", err)
	}
}
