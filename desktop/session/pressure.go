package session

import (
	"context"
	"maps"
	"time"

	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/internal/background"
)

// roomPoll is how often a load that waits for memory looks again.
const roomPoll = 100 * time.Millisecond

// relievePressure pauses sessions as the host runs short of memory, so that its kernel never has to kill one.
func (m *Manager) relievePressure() {
	r := relief{m: m, brakes: map[*Session]*brake{}, failed: map[*Session]time.Time{}}
	defer r.releaseAll()
	for {
		pressure, next := m.Host.Gate.Pressure()
		r.step(pressure)
		if background.Sleep(m.ctx(), next) != nil {
			return
		}
	}
}

// relief is what relievePressure has under way.
type relief struct {
	m *Manager
	// brakes hold the sessions that stand still, and pausing the one that is being paused.
	brakes  map[*Session]*brake
	pausing *brake
	// failed has when a session's pause last failed.
	failed map[*Session]time.Time
}

func (r *relief) step(pressure capacity.Pressure) {
	r.forgetFinished()
	if pressure == capacity.Critical {
		for _, s := range r.m.pauseOrder(pressure) {
			r.brake(s)
		}
	} else {
		r.releaseAll()
	}
	if pressure == capacity.Calm || r.pausing != nil || r.m.dropKeptForSpeed() {
		return
	}
	for _, s := range r.m.pauseOrder(pressure) {
		if r.failed[s].IsZero() && r.brake(s) {
			r.pausing = r.brakes[s]
			delete(r.brakes, s)
			close(r.pausing.pause)
			return
		}
	}
}

func (r *relief) forgetFinished() {
	if r.pausing != nil && r.pausing.isDone() {
		if r.pausing.err != nil {
			r.failed[r.pausing.session] = time.Now()
		}
		r.pausing = nil
	}
	maps.DeleteFunc(r.brakes, func(_ *Session, b *brake) bool { return b.isDone() })
	maps.DeleteFunc(r.failed, func(_ *Session, at time.Time) bool { return time.Since(at) > RetryDelay })
}

// brake reports whether the session now stands still.
func (r *relief) brake(s *Session) bool {
	if r.brakes[s] != nil {
		return true
	}
	b := s.applyBrake()
	if b != nil {
		r.brakes[s] = b
	}
	return b != nil
}

func (r *relief) releaseAll() {
	for _, b := range r.brakes {
		close(b.release)
	}
	clear(r.brakes)
}

// Reclaim gives up something that is kept only for speed, to make room for a session. It reports whether there was any.
func (m *Manager) Reclaim() bool { return m.pool.evict() || m.dropSparesAndBases() }

// dropKeptForSpeed is Reclaim, and does not wait for a warm session that is starting.
func (m *Manager) dropKeptForSpeed() bool { return m.pool.discard(anyWarm) || m.dropSparesAndBases() }

// dropSparesAndBases ends the spares and standbys, frees the bases that no VM uses, and reports whether there were any.
func (m *Manager) dropSparesAndBases() bool {
	hadSpares := m.spares.dropAll()
	hadStandbys := m.Host.DropStandbys()
	hadBases := m.Stores.Bases.Trim()
	return hadSpares || hadStandbys || hadBases
}

// pauseOrder lists the running sessions that may be paused for room, in the order in which they are to be.
func (m *Manager) pauseOrder(pressure capacity.Pressure) []*Session {
	var candidates []capacity.Candidate[*Session]
	for _, s := range m.All() {
		s.mu.Lock()
		if s.inst != nil && !s.rec.Frozen {
			candidates = append(candidates, capacity.Candidate[*Session]{
				Session:  s,
				LastUsed: s.lastUsed,
				Busy:     s.active > 0,
				Held:     s.rec.Status().Control.Person != "",
			})
		}
		s.mu.Unlock()
	}
	return capacity.PauseOrder(candidates, pressure)
}

// freeSomeMemory gives up what is kept only for speed, or else pauses one session that no one is using. It reports
// whether it could.
func (m *Manager) freeSomeMemory() bool {
	if m.dropKeptForSpeed() {
		return true
	}
	for _, unused := range m.pauseOrder(capacity.Calm) {
		b := unused.applyBrake()
		if b == nil {
			continue
		}
		close(b.pause)
		<-b.done
		if b.err == nil {
			return true
		}
	}
	return false
}

// makeRoomToWake lets a session that is wanted now take the place of those that have been unused for longest.
func (m *Manager) makeRoomToWake(ctx context.Context) {
	for ctx.Err() == nil && !m.Host.Gate.HasToSpare(0) && m.freeSomeMemory() {
		continue
	}
}

// ReserveMemory finds room for saved memory that is about to be loaded, and keeps it until release is called.
func (m *Manager) ReserveMemory(ctx context.Context, bytes int64) (release func(), err error) {
	for deadline := time.Now().Add(wakeWait); ; {
		release, hopeless, err := m.Host.Gate.Reserve(bytes)
		if err == nil || hopeless {
			return release, err
		}
		if ctx.Err() == nil && m.freeSomeMemory() {
			continue
		}
		if time.Now().After(deadline) {
			return nil, err
		}
		if err := background.Sleep(ctx, roomPoll); err != nil {
			return nil, err
		}
	}
}
