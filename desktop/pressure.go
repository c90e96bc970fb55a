package desktop

import (
	"context"
	"maps"
	"time"

	"github.com/carrel-vm/carrel/desktop/capacity"
)

const (
	reasonMemory = "the host was short of memory"
	// roomPoll is how often a load that waits for memory looks again.
	roomPoll = 100 * time.Millisecond
)

// keepRoom pauses sessions as the host runs short of memory, so that its kernel never has to kill one.
func (s *Service) keepRoom() {
	r := relief{svc: s, brakes: map[*session]*brake{}, failed: map[*session]time.Time{}}
	defer r.releaseAll()
	for {
		pressure, next := s.gate.Pressure()
		r.step(pressure)
		select {
		case <-time.After(next):
		case <-s.ctx.Done():
			return
		}
	}
}

// relief is what keepRoom has under way.
type relief struct {
	svc *Service
	// brakes hold the sessions that stand still, and pausing the one that is being paused.
	brakes  map[*session]*brake
	pausing *brake
	// failed has when a session's pause last failed.
	failed map[*session]time.Time
}

func (r *relief) step(pressure capacity.Pressure) {
	if r.pausing != nil && r.pausing.isDone() {
		if r.pausing.err != nil {
			r.failed[r.pausing.session] = time.Now()
		}
		r.pausing = nil
	}
	maps.DeleteFunc(r.brakes, func(_ *session, b *brake) bool { return b.isDone() })
	maps.DeleteFunc(r.failed, func(_ *session, at time.Time) bool { return time.Since(at) > retryDelay })
	if pressure == capacity.Critical {
		for _, s := range r.svc.pauseOrder(pressure) {
			r.brake(s)
		}
	} else {
		r.releaseAll()
	}
	if pressure == capacity.Calm || r.pausing != nil {
		return
	}
	if r.svc.dropKeptForSpeed() {
		return
	}
	for _, s := range r.svc.pauseOrder(pressure) {
		if r.failed[s].IsZero() && r.brake(s) {
			r.pausing = r.brakes[s]
			delete(r.brakes, s)
			close(r.pausing.pause)
			return
		}
	}
}

// brake reports whether the session now stands still.
func (r *relief) brake(s *session) bool {
	if r.brakes[s] == nil {
		if b := s.applyBrake(); b != nil {
			r.brakes[s] = b
		}
	}
	return r.brakes[s] != nil
}

func (r *relief) releaseAll() {
	for _, b := range r.brakes {
		close(b.release)
	}
	clear(r.brakes)
}

// dropKeptForSpeed gives up the pool or, once that is empty, the spares and bases. It reports whether there was any.
func (s *Service) dropKeptForSpeed() bool {
	return s.pool.discard(func(warm) bool { return true }) || s.dropSparesAndBases()
}

// dropSparesAndBases ends the spares, frees the bases that no VM uses, and reports whether there were any.
func (s *Service) dropSparesAndBases() bool {
	hadSpares := s.spares.dropAll()
	return s.bases.Trim() || hadSpares
}

// pauseOrder lists the running sessions that may be paused for room, in the order in which they are to be.
func (s *Service) pauseOrder(pressure capacity.Pressure) []*session {
	var candidates []capacity.Candidate[*session]
	for _, one := range s.all() {
		one.set(func() {
			if one.inst != nil && !one.rec.Frozen {
				candidates = append(candidates, capacity.Candidate[*session]{
					Session: one, LastUsed: one.lastUsed, Busy: one.active > 0, Held: one.rec.status().Control.Person != "",
				})
			}
		})
	}
	return capacity.PauseOrder(candidates, pressure)
}

// brake keeps a session's guest stopped, and holds its life lock, until it is told to pause it or to release it.
type brake struct {
	session              *session
	pause, release, done chan struct{}
	// err is that of the pause, once done is closed.
	err error
}

func (b *brake) isDone() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// applyBrake returns nil if the session has no VM, or is in the middle of a change.
func (s *session) applyBrake() *brake {
	if !s.tryLock() {
		return nil
	}
	b := &brake{session: s, pause: make(chan struct{}), release: make(chan struct{}), done: make(chan struct{})}
	if s.inst == nil || !s.svc.spawn(b.hold) {
		s.unlock()
		return nil
	}
	return b
}

func (b *brake) hold() {
	s, inst := b.session, b.session.inst
	defer close(b.done)
	defer s.unlock()
	ctx, done := s.untilInterrupted(s.svc.ctx)
	defer done()
	inst.braked = true
	defer func() { inst.braked = false }()
	s.warn("stopping a guest for want of memory", inst.machine.Stop(ctx))
	select {
	case <-b.pause:
		b.err = s.sleep(ctx, reasonMemory)
		s.warn("pausing for want of memory", b.err)
	case <-b.release:
	case <-ctx.Done():
	}
	s.warn("continuing a guest", s.continueVM(ctx))
}

// freeSomeMemory gives up what is kept only for speed, or else pauses one session that no one is using. It reports whether it could.
func (s *Service) freeSomeMemory() bool {
	if s.dropKeptForSpeed() {
		return true
	}
	for _, unused := range s.pauseOrder(capacity.Calm) {
		if b := unused.applyBrake(); b != nil {
			close(b.pause)
			if <-b.done; b.err == nil {
				return true
			}
		}
	}
	return false
}

// makeRoomToWake lets a session that is wanted now take the place of those that have been unused for longest.
func (s *Service) makeRoomToWake(ctx context.Context) {
	for ctx.Err() == nil && !s.gate.HasToSpare(0) && s.freeSomeMemory() {
		continue
	}
}

// reserveMemory finds room for saved memory that is about to be loaded, and keeps it until release is called.
func (s *Service) reserveMemory(ctx context.Context, bytes int64) (release func(), err error) {
	for deadline := time.Now().Add(wakeWait); ; {
		release, hopeless, err := s.gate.Reserve(bytes)
		if err == nil || hopeless {
			return release, err
		}
		if ctx.Err() == nil && s.freeSomeMemory() {
			continue
		}
		if time.Now().After(deadline) {
			return nil, err
		}
		select {
		case <-time.After(roomPoll):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
