package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/proto"
)

const (
	meterTick = 250 * time.Millisecond
	// ticksPerStore bounds what a crash takes off the counts.
	ticksPerStore = 4
)

// join puts a session that is not yet registered in its tenant, and in a family of forks, or with none in its own.
func (s *session) join(tenant, family string, limit *proto.Budget) {
	s.tenant, s.rec.Tenant, s.rec.Family = tenant, tenant, family
	s.account = s.svc.meters.Account(tenant, s.id)
	s.account.Own.SetLimit(limit)
}

func (s *session) seat(memoryMB int) budget.Reservation {
	return budget.Reservation{Account: s.account, Family: cmp.Or(s.record().Family, s.id), MemoryMB: memoryMB}
}

// keepSeat has the session take up the room that it does now.
func (s *session) keepSeat() {
	memoryMB := 0
	if s.slot != nil {
		memoryMB = s.slot.MemoryMB
	}
	s.svc.meters.Keep(s.seat(memoryMB), s.id)
}

// checkMayRun says why the session may not have a new VM, or is nil.
func (s *session) checkMayRun() error {
	if s.isFrozen() {
		return s.errFrozen()
	}
	return s.account.Spent()
}

// charge counts an action against its budgets.
func (c *Caller) charge(op operation) error {
	s := c.svc.byID(op.session)
	if s == nil || op.kind.Cost != ops.Metered || c.isServer() || c.who.IsPerson() {
		return nil
	}
	err := s.account.Act()
	if err != nil {
		s.stopSpending()
	}
	return err
}

// stopSpending pauses the session in the background. It wakes on use once its budget allows.
func (s *session) stopSpending() {
	if !s.overBudget.CompareAndSwap(false, true) {
		return
	}
	s.svc.spawn(func() {
		ctx := s.svc.ctx
		err := s.locked(ctx, func() error {
			spent := s.account.Spent()
			if spent == nil || s.inst == nil {
				return nil
			}
			return s.sleep(ctx, spent.Error())
		})
		if s.warn("pausing at the end of a budget", err); err != nil {
			s.after("budget", retryDelay, func() { s.overBudget.Store(false) })
		} else {
			s.overBudget.Store(false)
		}
	})
}

// keepMetering counts running time, and stops the sessions whose time or network has run out.
func (s *Service) keepMetering() {
	ticker := time.NewTicker(meterTick)
	defer ticker.Stop()
	for last, ticks := time.Now(), 1; ; ticks++ {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		passed := time.Since(last)
		last = last.Add(passed)
		for _, session := range s.all() {
			var runs bool
			if session.set(func() { runs = session.inst != nil && !session.rec.Frozen }); runs {
				if session.account.Ran(passed); session.account.Lapsed() != nil {
					session.stopSpending()
				}
			}
		}
		if ticks%ticksPerStore == 0 {
			s.fleet.countOthers()
			_ = s.meters.Store(context.WithoutCancel(s.ctx)) // The counts still hold, and go with the next.
		}
	}
}

// storedHere is the size of the snapshots of a tenant, or of one session in it. A layer counts once, and a template's not at all.
func (s *Service) storedHere(tenant, session string) (bytes int64) {
	seen := map[string]bool{}
	for _, entry := range s.catalogue.List(func(e *snapshot.Entry) bool {
		return !e.Pause && tenantOf(e.Manifest) == tenant && (session == "" || e.Session == session)
	}) {
		for _, layer := range entry.Layers() {
			if layer.Key != "" && !seen[layer.ID] {
				seen[layer.ID], bytes = true, bytes+layer.Size
			}
		}
	}
	return bytes
}

// stored is the size of the snapshots and volumes of a tenant, or of one session in it.
func (s *Service) stored(ctx context.Context, tenant, session string) (bytes int64, err error) {
	if s.fleet == nil {
		bytes = s.storedHere(tenant, session)
	} else {
		bytes, err = s.fleet.storedSnapshots(ctx, tenant, session)
	}
	return bytes + s.volumeBytes(tenant, session), err
}

func (s *Service) volumeBytes(tenant, session string) (bytes int64) {
	for _, v := range s.volumes.List(func(v *volume.Version) bool { return v.Tenant == tenant && (session == "" || v.Session == session) }) {
		bytes += v.SizeBytes
	}
	return bytes
}

func (s *session) checkMayStore(ctx context.Context) error {
	return s.account.Store(func() (int64, error) { return s.svc.stored(ctx, s.tenant, s.id) }, func() (int64, error) { return s.svc.stored(ctx, s.tenant, "") })
}

func (s *Service) usage(ctx context.Context, m *budget.Meter, tenant, family, session string) (_ proto.Usage, err error) {
	used, taken := m.Used(), s.meters.Taken(s.meters.Tenant(tenant), family)
	if used.StorageBytes, err = s.stored(ctx, tenant, session); err == nil && s.fleet != nil {
		taken, err = s.fleet.taken(ctx, tenant, family)
	}
	used.Sessions, used.MemoryMB = taken.Sessions, taken.MemoryMB
	return proto.Usage{Used: used, Budget: m.Limit()}, err
}

// Usage is what the session has used of its budget.
func (h *Handle) Usage(ctx context.Context) (proto.Usage, error) {
	s := h.session
	if err := h.look(ctx, ops.Usage); err != nil {
		return proto.Usage{}, err
	}
	return h.svc.usage(ctx, s.account.Own, s.tenant, s.seat(0).Family, s.id)
}

// TenantUsage is what the caller's tenant has used of its budget.
func (c *Caller) TenantUsage(ctx context.Context) (proto.Usage, error) {
	if err := c.allow(ctx, operation{kind: ops.Usage}); err != nil {
		return proto.Usage{}, err
	}
	return c.svc.usage(ctx, c.svc.meters.Tenant(c.tenant()), c.tenant(), "", "")
}

func orNone(b proto.Budget) *proto.Budget {
	if b == (proto.Budget{}) {
		return nil
	}
	return &b
}

// SetBudget replaces the session's budget.
func (h *Handle) SetBudget(ctx context.Context, limit proto.Budget) error {
	if err := budget.Check(limit); err != nil {
		return err
	}
	s := h.session
	return h.change(ctx, ops.BudgetSet, fieldsOf(limit), func() error {
		err := s.save(func(rec *record) { rec.Budget = orNone(limit) })
		if err == nil {
			s.account.Own.SetLimit(&limit)
		}
		return err
	})
}

// SetTenantBudget replaces the budget of the tenant that an operator has named.
func (c *Caller) SetTenantBudget(ctx context.Context, limit proto.Budget) error {
	if err := budget.Check(limit); err != nil {
		return err
	}
	return c.pass(ctx, operation{kind: ops.BudgetSet, args: fieldsOf(limit), refusal: c.unlessOperator("set a tenant's budget")}, func() error {
		return c.svc.changeTenant(ctx, c.tenant(), func(rec *tenantRecord) { rec.Budget = orNone(limit) })
	})
}

// ResetTenantUsage starts a new period for the tenant that an operator has named. The journal keeps what it had used.
func (c *Caller) ResetTenantUsage(ctx context.Context) error {
	meter := c.svc.meters.Tenant(c.tenant())
	return c.pass(ctx, operation{kind: ops.UsageReset, args: fieldsOf(meter.Used()), refusal: c.unlessOperator("reset a tenant's usage")}, func() error {
		if c.svc.fleet != nil {
			return c.svc.changeTenant(ctx, c.tenant(), func(rec *tenantRecord) { rec.Period++ })
		}
		meter.Reset()
		return c.svc.meters.Store(context.WithoutCancel(ctx))
	})
}
