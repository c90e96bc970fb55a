package desktop

import (
	"cmp"
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

// parent is what is known of a fork's source before it is captured.
type parent struct {
	tenant, session string
	hardware        vm.Hardware
	// terms have the family that the children join, and what a snapshot's session had used.
	terms  auth.Terms
	budget *proto.Budget
	// One of these is set: the snapshot, or a live session's meter.
	snapshot *snapshot.Manifest
	meter    *budget.Meter
	// capture gives what the children start with.
	capture func() (heritage, error)
}

// heritage is what the children of a fork start with.
type heritage struct {
	manifest *snapshot.Manifest
	// snapshot is the manifest's id if it is a stored snapshot's, and not a live session's state.
	snapshot string
	// hold is optional, and is released by the fork.
	hold    *snapshot.Hold
	access  access
	uploads map[string]int64
}

func (p parent) request() auth.Request {
	args := journal.Args{"snapshot": ""}
	if p.snapshot != nil {
		args["snapshot"] = p.snapshot.ID
	}
	return auth.Request{
		Op:      ops.Fork,
		Tenant:  p.tenant,
		Session: p.session,
		Source:  p.snapshot,
		Args:    args,
		Refusal: p.terms.Refusal,
	}
}

// Fork starts copies of the session as it is now, all or none.
func (h *Handle) Fork(ctx context.Context, request proto.Fork) ([]proto.Session, error) {
	if request.Egress != nil || request.Secrets != nil || request.Policy != "" || request.Budget != nil {
		return nil, proto.Errorf(proto.Invalid,
			"a session's forks have its egress, secrets, policy and budget; fork a snapshot to give others")
	}
	if earlier := h.auth.Earlier(ctx); earlier != nil {
		return h.describeMade(ctx, auth.MadeBy(*earlier))
	}
	s, rec := h.session, h.session.Record()
	capture := func() (from heritage, err error) {
		h.sharedClient().Release(ctx)
		err = s.WithLock(ctx, func(l session.Locked) (err error) {
			from.manifest, from.hold, err = l.CurrentState(ctx)
			from.access, from.uploads = accessOf(s), s.Gateway().Ledger()[egress.Uploads]
			return err
		})
		return from, err
	}
	return h.fork(ctx, request, parent{
		tenant: rec.Tenant, session: rec.ID, hardware: rec.Stacks.Hardware, terms: auth.Terms{Family: rec.FamilyID()},
		budget: rec.Budget, meter: h.subject().Account.Own, capture: capture,
	})
}

// ForkSnapshot starts copies of a snapshot, all or none.
func (c *Caller) ForkSnapshot(ctx context.Context, ref string, request proto.Fork) ([]proto.Session, error) {
	if earlier := c.auth.Earlier(ctx); earlier != nil {
		return c.describeMade(ctx, auth.MadeBy(*earlier))
	}
	if err := c.auth.RequireRights(ctx, auth.Request{Op: ops.Fork, Session: c.auth.Who.Session}); err != nil {
		return nil, err
	}
	m, hold, err := c.openSnapshot(ctx, c.snapshotQuery(ref, ""))
	if err != nil {
		return nil, err
	}
	defer hold.Release()
	from := parent{tenant: m.Owner(), session: m.Session, hardware: m.Hardware, snapshot: m}
	terms, err := c.auth.TermsFor(m, request.Access)
	if err != nil {
		return nil, c.auth.RefuseOr(ctx, from.request(), err)
	}
	granted, err := c.core.checkAccess(from.tenant, terms.Access, nil)
	if err != nil {
		return nil, c.auth.RefuseOr(ctx, from.request(), err)
	}
	from.terms, from.budget = terms, granted.budget
	from.capture = func() (heritage, error) { return heritage{manifest: m, snapshot: m.ID, access: granted}, nil }
	return c.fork(ctx, request, from)
}

func (c *Caller) fork(ctx context.Context, request proto.Fork, from parent) ([]proto.Session, error) {
	if err := request.Check(c.limits()); err != nil {
		return nil, err
	}
	children := make([]*session.Pending, request.Children())
	for i := range children {
		children[i] = c.core.Sessions.NewPending()
		from.terms.Family = cmp.Or(from.terms.Family, children[0].ID())
		c.assign(children[i], from.tenant, from.terms, from.budget)
		if from.meter != nil {
			SubjectOf(children[i].Session).Account.Own.CarryOn(from.meter)
		}
	}
	r := from.request()
	r.Args["children"], r.Args["clock"] = idsOf(children), request.Clock
	var made []proto.Session
	err := c.auth.Run(ctx, r, func() (err error) {
		made, err = c.startFamily(ctx, request, from, children)
		return err
	})
	if err != nil {
		abortAll(children)
		return nil, err
	}
	return made, nil
}

func abortAll(children []*session.Pending) {
	for _, child := range children {
		child.Abort()
	}
}

func idsOf(children []*session.Pending) (ids []string) {
	for _, child := range children {
		ids = append(ids, child.ID())
	}
	return ids
}

// startFamily finds room first, and only then captures the parent, so that the children are as fresh as they can be.
func (c *Caller) startFamily(
	ctx context.Context,
	request proto.Fork,
	from parent,
	children []*session.Pending,
) ([]proto.Session, error) {
	memoryMB := from.hardware.MemoryMB
	if err := c.reserveFamily(children, memoryMB, from.meter); err != nil {
		return nil, err
	}
	here, shares := c.divide(ctx, request, from, children)
	if err := c.core.Sessions.Admit(ctx, memoryMB, proto.Milliseconds(request.WaitMS), here...); err != nil {
		return nil, err
	}
	captured, err := from.capture()
	if err != nil {
		return nil, err
	}
	defer captured.hold.Release()

	// A failure here lets the others finish, so that none of their children comes after it has been withdrawn.
	var others errgroup.Group
	var madeElsewhere []proto.Session
	others.Go(func() (err error) {
		madeElsewhere, err = c.startShares(ctx, captured, shares)
		return err
	})
	err = c.startChildren(ctx, request, captured, here)
	err = cmp.Or(captured.manifest.WrapError(err), others.Wait())
	var made []proto.Session
	if err == nil {
		made, err = c.commitChildren(ctx, captured.manifest, here)
	}
	elsewhere := children[len(here):]
	if err != nil {
		c.core.seams.Directory.Withdraw(elsewhere)
		return nil, err
	}
	// These only held the others' room in the budgets.
	abortAll(elsewhere)
	return append(made, madeElsewhere...), nil
}

// reserveFamily counts children against their budgets. parentMeter is optional.
func (c *Caller) reserveFamily(children []*session.Pending, memoryMB int, parentMeter *budget.Meter) error {
	reservation := SubjectOf(children[0].Session).Reservation(memoryMB)
	reservation.Own = cmp.Or(parentMeter, reservation.Own)
	if err := reservation.Spent(); err != nil {
		return err
	}
	return c.core.Pipeline.Meters.Take(reservation, idsOf(children)...)
}

func (c *Caller) commitChildren(
	ctx context.Context, m *snapshot.Manifest, children []*session.Pending,
) (made []proto.Session, _ error) {
	if len(children) == 0 {
		return nil, nil
	}
	// Their parent may have been frozen while they started.
	if err := c.core.Pipeline.CheckSourceThawed(m); err != nil {
		return nil, err
	}
	if err := c.core.Sessions.Commit(ctx, children...); err != nil {
		return nil, err
	}
	for _, child := range children {
		made = append(made, c.handle(child.Session).Made())
	}
	return made, nil
}

func (c *Caller) startChildren(
	ctx context.Context,
	request proto.Fork,
	from heritage,
	children []*session.Pending,
) error {
	if len(children) == 0 {
		return nil
	}
	m := from.manifest
	request.Labels = proto.Merge(m.Labels, request.Labels)
	hasScreen := m.Start.Screen.Width > 0
	if err := cmp.Or(proto.CheckLabels(request.Labels), session.CheckRecordable(request.Record, hasScreen)); err != nil {
		return err
	}
	base, err := c.core.Host.PrepareLoad(ctx, m, len(children))
	if err != nil {
		return err
	}
	defer base.Release()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0) + 1)
	for _, child := range children {
		group.Go(func() error { return c.startChild(ctx, request, from, base, child) })
	}
	return group.Wait()
}

// startChild gives a child the entry of a create, in its own journal.
func (c *Caller) startChild(
	ctx context.Context,
	request proto.Fork,
	from heritage,
	base *snapshot.Base,
	child *session.Pending,
) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	m := from.manifest
	child.Edit(func(rec *state.Record) {
		rec.Labels = request.Labels
		rec.Record = request.Record
		rec.Durable = request.Durable
		rec.Lifetime = m.Lifetime
		rec.ForkedFrom, rec.FromSnapshot = m.Session, from.snapshot
	})
	if _, err := c.core.Stores.Keys.Enrol(child.Tenant(), child.ID(), request.Labels); err != nil {
		return err
	}
	SubjectOf(child.Session).Account.Own.SetLimit(from.access.budget)
	args := proto.Merge(from.access.args(), journal.Args{"forked_from": m.Session, "snapshot": m.ID})
	create := auth.Request{Op: ops.Create, Session: child.ID(), Args: args, PartOfAllowed: true}
	return c.auth.Run(ctx, create, func() error {
		if err := child.StartOn(ctx, m, base, m.DiskMB, request.Clock); err != nil {
			return err
		}
		child.InheritUploads(from.uploads)
		return from.access.grant(ctx, child)
	})
}

// describeMade describes the sessions that an earlier try at a request made.
func (c *Caller) describeMade(ctx context.Context, ids []string) (infos []proto.Session, _ error) {
	for _, id := range ids {
		h, err := c.Session(ctx, id)
		if err != nil {
			return nil, err
		}
		infos = append(infos, h.Made())
	}
	return infos, nil
}
