package auth

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
)

const (
	meterTick = 250 * time.Millisecond
	// ticksPerStore bounds what a crash takes off the counts.
	ticksPerStore = 4
)

// Charge counts a request against its session's budgets, if it is an action. One that is past them pauses the session.
func (c *Caller) Charge(r Request) error {
	if r.Op.Cost != ops.Metered || c.isServer() || c.Who.IsPerson() {
		return nil
	}
	subject := c.pipeline.Sessions.Subject(r.Session)
	if subject == nil {
		return nil
	}
	err := subject.Account.Act()
	if err != nil {
		subject.session.PauseForBudget()
	}
	return err
}

// KeepMetering counts running time, and pauses the sessions whose time or network has run out, until ctx ends.
func (p *Pipeline) KeepMetering(ctx context.Context) {
	ticker := time.NewTicker(meterTick)
	defer ticker.Stop()
	last := time.Now()
	for ticks := 1; ; ticks++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		passed := time.Since(last)
		last = last.Add(passed)
		for _, subject := range p.Sessions.Subjects() {
			subject.countRunning(passed)
		}
		if ticks%ticksPerStore == 0 {
			_ = p.Meters.Store(context.WithoutCancel(ctx)) // The counts still hold, and go with the next.
		}
	}
}

func (s *Subject) countRunning(passed time.Duration) {
	if !s.session.IsRunning() {
		return
	}
	s.Account.Ran(passed)
	if s.Account.Lapsed() != nil {
		s.session.PauseForBudget()
	}
}

// Reservation is the session's place in its family's and its tenant's budgets, with so much memory.
func (s *Subject) Reservation(memoryMB int) budget.Reservation {
	return budget.Reservation{Account: s.Account, Family: s.session.Record().FamilyID(), MemoryMB: memoryMB}
}

// CheckBudget fails once the session may run no more.
func (s *Subject) CheckBudget() error { return s.Account.Spent() }

// Reserve counts a VM that is about to start, if the budgets have room for it.
func (s *Subject) Reserve(memoryMB int) error {
	return s.pipeline.Meters.Take(s.Reservation(memoryMB), s.id)
}

// Occupy counts the memory that the session has now, whether or not there is room.
func (s *Subject) Occupy(memoryMB int) { s.pipeline.Meters.Keep(s.Reservation(memoryMB), s.id) }

// CountTimeAway counts the time for which the session's VM ran on with no server.
func (s *Subject) CountTimeAway() {
	if stored := s.pipeline.Meters.LastStored; !stored.IsZero() {
		s.Account.Ran(max(0, min(time.Since(stored), time.Since(s.session.Record().CreatedAt))))
	}
}

// Leave stops counting the session.
func (s *Subject) Leave() { s.pipeline.Meters.Leave(s.id) }
