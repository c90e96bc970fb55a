package session

import (
	"context"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/session/state"
)

// Commit makes sessions that have been started real, all or none.
func (m *Manager) Commit(ctx context.Context, sessions ...*Pending) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// No one may change a session before its timers and its watchers are set.
	locked := make([]Locked, len(sessions))
	for i, p := range sessions {
		locked[i], _ = p.tryLock() // No one else can reach it yet.
		defer locked[i].unlock()
		locked[i].beginLife()
	}
	if err := m.Directory.Add(ctx, sessions); err != nil {
		return err
	}
	if err := m.register(sessions); err != nil {
		m.Directory.Withdraw(sessions)
		return err
	}
	var clocks sync.WaitGroup
	for _, l := range locked {
		l.owner.Running(l)
		l.attachNetwork(l.inst)
		l.startTimers()
		if l.inst.Stacks.IsStock() {
			clocks.Go(func() { l.setStockClock(context.WithoutCancel(ctx), l.inst) })
		}
	}
	clocks.Wait()
	return nil
}

// beginLife starts a session's clocks, as it is committed.
func (l Locked) beginLife() {
	l.withFields(func() {
		l.name = l.rec.Name
		l.lastUsed = time.Now()
		l.rec.CreatedAt = time.Now().UTC()
		if l.rec.TTLSeconds > 0 {
			l.rec.ExpiresAt = new(l.rec.CreatedAt.Add(time.Duration(l.rec.TTLSeconds) * time.Second))
		}
	})
	l.holdLayers()
}

// register stores the records of new sessions, and then lists them.
func (m *Manager) register(sessions []*Pending) error {
	records := make([]state.Record, len(sessions))
	for i, p := range sessions {
		records[i] = p.Record()
	}
	err := m.reserveNames(sessions)
	if err == nil {
		err = m.putRecords(syncNow, records...)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range sessions {
		delete(m.registering, p.id)
		if err == nil {
			m.sessions[p.id] = p.Session
		}
	}
	return err
}

// reserveNames keeps the sessions' names for them while their records are written.
func (m *Manager) reserveNames(sessions []*Pending) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range sessions {
		if err := m.checkNameFree(p.tenant, p.name); err != nil {
			return err
		}
		m.registering[p.id] = p.Session
	}
	return nil
}
