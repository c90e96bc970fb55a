package desktop

import (
	"cmp"
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
)

// Fork starts copies of the session as it is now, all or none.
func (h *Handle) Fork(ctx context.Context, request proto.Fork) ([]proto.Session, error) {
	s := h.session
	if request.Egress != nil || request.Secrets != nil || request.Policy != "" || request.Budget != nil {
		return nil, proto.Errorf(proto.Invalid, "a session's forks have its egress, secrets, policy and budget; fork a snapshot to give others")
	}
	rec := s.record()
	stock := stock{tenant: s.tenant, session: s.id, family: cmp.Or(rec.Family, s.id), memoryMB: rec.MemoryMB, budget: rec.Budget, used: s.account.Own}
	return h.fork(ctx, request, stock, func() (from parentage, err error) {
		s.httpHands.Release(ctx)
		err = s.locked(ctx, func() error {
			from.manifest, from.hold, err = s.present(ctx)
			from.access, from.uploads = s.access(), s.gateway.Ledger()[egress.Uploads]
			return err
		})
		return from, err
	})
}

// stock is what is known of a fork's parent before it is captured.
type stock struct {
	tenant, session string
	memoryMB        int
	// The rest is optional.
	snapshot *snapshot.Manifest
	family   string
	budget   *proto.Budget
	// used is a live parent's meter, and spent what a snapshot's session had used.
	used  *budget.Meter
	spent proto.Budget
	// refusal is set if the caller may not give the children what it has asked for.
	refusal error
}

func (parent stock) op() operation {
	op := operation{
		kind: ops.Fork, tenant: parent.tenant, session: parent.session, args: args{"snapshot": ""},
		source: parent.snapshot, refusal: parent.refusal,
	}
	if parent.snapshot != nil {
		op.args["snapshot"] = parent.snapshot.ID
	}
	return op
}

// parentage is what the children of a fork start with.
type parentage struct {
	manifest *snapshot.Manifest
	// hold is optional, and is released by the fork.
	hold    *snapshot.Hold
	access  access
	uploads map[string]int64
}

// ForkSnapshot starts copies of a snapshot, all or none.
func (c *Caller) ForkSnapshot(ctx context.Context, ref string, request proto.Fork) ([]proto.Session, error) {
	if earlier := c.earlier(ctx); earlier != nil {
		return c.describeMade(ctx, madeBy(*earlier))
	}
	if err := c.requireRights(ctx, operation{kind: ops.Fork, session: c.who.Session}); err != nil {
		return nil, err
	}
	m, hold, err := c.openSnapshot(ctx, ref, "")
	if err != nil {
		return nil, err
	}
	defer hold.Release()
	parent := stock{tenant: tenantOf(m), session: m.Session, snapshot: m, memoryMB: m.Hardware.MemoryMB}
	granted, err := c.termsFor(parent.tenant, m, request.Access, nil)
	if err != nil {
		return nil, c.refuseOr(ctx, parent.op(), err)
	}
	parent.family, parent.budget, parent.spent, parent.refusal = granted.family, granted.budget, granted.used, granted.refusal
	return c.fork(ctx, request, parent, func() (parentage, error) { return parentage{manifest: m, access: granted.access}, nil })
}

// fork finds room first, and only then calls source, so that the children are as fresh as they can be.
func (c *Caller) fork(ctx context.Context, request proto.Fork, parent stock, source func() (parentage, error)) ([]proto.Session, error) {
	if earlier := c.earlier(ctx); earlier != nil {
		return c.describeMade(ctx, madeBy(*earlier))
	}
	count, limit := *cmp.Or(request.Count, new(1)), c.svc.Config.Limits.ForkCount
	if count > limit {
		return nil, proto.Errorf(proto.TooLarge, "count %d is past the limit of %d children for one fork", count, limit)
	}
	if err := cmp.Or(checkRange("count", count, 1, limit), checkLabels(request.Labels), checkClock(request.Clock), c.svc.checkWait("wait_ms", request.WaitMS)); err != nil {
		return nil, err
	}
	children, ids := make([]*session, count), make([]string, count)
	for i := range children {
		children[i] = c.svc.unstarted()
		ids[i] = children[i].id
		children[i].rec.TokenMaker = new(c.who.AsMaker())
		children[i].join(parent.tenant, cmp.Or(parent.family, ids[0]), parent.budget)
		children[i].account.Own.SetUsedHere(parent.spent)
		if parent.used != nil {
			children[i].account.Own.CarryOn(parent.used)
		}
	}
	op := parent.op()
	op.args["children"], op.args["clock"] = ids, request.Clock
	err := c.pass(ctx, op, func() error {
		seat := children[0].seat(parent.memoryMB)
		seat.Own = cmp.Or(parent.used, seat.Own)
		if err := seat.Spent(); err != nil {
			return err
		} else if err := c.svc.meters.Take(seat, ids...); err != nil {
			return err
		}
		slots, err := c.svc.gate.Admit(ctx, count, parent.memoryMB, milliseconds(request.WaitMS))
		if err != nil {
			return err
		}
		for i, child := range children {
			child.slot = slots[i]
		}
		from, err := source()
		if err != nil {
			return err
		}
		defer from.hold.Release()
		if err := c.startChildren(ctx, children, from, request); err != nil {
			return blame(from.manifest, err)
		}
		// Their parent may have been frozen while they started.
		if err := c.svc.checkSourceThawed(operation{source: from.manifest}); err != nil {
			return err
		}
		return c.svc.register(ctx, children...)
	})
	infos := make([]proto.Session, count)
	for i, child := range children {
		if infos[i] = (&Handle{c, child}).Made(); err != nil {
			child.abandon()
		}
	}
	if err != nil {
		return nil, err
	}
	return infos, nil
}

func (c *Caller) describeMade(ctx context.Context, ids []string) (infos []proto.Session, err error) {
	for _, id := range ids {
		h, err := c.Session(ctx, id)
		if err != nil {
			return nil, err
		}
		infos = append(infos, h.Made())
	}
	return infos, nil
}

func (c *Caller) startChildren(ctx context.Context, children []*session, from parentage, request proto.Fork) error {
	m := from.manifest
	labels := merged(m.Labels, request.Labels)
	if err := cmp.Or(checkLabels(labels), checkRecord(request.Record, m.Start.Screen.Width > 0)); err != nil {
		return err
	}
	base, err := c.svc.prepareLoad(ctx, m, len(children))
	if err != nil {
		return err
	}
	defer base.Release()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0) + 1)
	for _, child := range children {
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			child.rec.Labels, child.rec.Lifetime, child.rec.ForkedFrom, child.rec.Record = labels, m.Lifetime, m.Session, request.Record
			child.rec.Durable = request.Durable
			if _, err := c.svc.ring.Enrol(child.tenant, child.id, labels); err != nil {
				return err
			}
			child.account.Own.SetLimit(from.access.budget)
			op := operation{session: child.id, kind: ops.Create, args: merged(from.access.args(), args{"forked_from": m.Session, "snapshot": m.ID}), partOfAllowed: true}
			return c.pass(ctx, op, func() error {
				if err := child.startOn(ctx, m, base, m.DiskMB, request.Clock); err != nil {
					return err
				}
				child.inherited[egress.Uploads] = from.uploads
				return child.grant(ctx, from.access)
			})
		})
	}
	return group.Wait()
}
