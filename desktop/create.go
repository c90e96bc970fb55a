package desktop

import (
	"context"
	"errors"
	"fmt"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// Create starts a session from an image or a snapshot, and returns it ready for use.
func (c *Caller) Create(ctx context.Context, request proto.CreateSession) (*Handle, error) {
	return c.create(ctx, creation{CreateSession: request})
}

// creation is a request to create, and what checking it has found.
type creation struct {
	proto.CreateSession
	oneShot bool
	from    session.Origin
	terms   auth.Terms
	access  access
	mounts  []mount
}

func (c *Caller) create(ctx context.Context, cr creation) (_ *Handle, err error) {
	if earlier := c.auth.Earlier(ctx); earlier != nil {
		return c.Session(ctx, earlier.Session)
	}
	if err := cr.Check(c.limits()); err != nil {
		return nil, err
	}
	if err := c.auth.RequireRights(ctx, auth.Request{Op: ops.Create}); err != nil {
		return nil, err
	}
	if cr.from, err = c.originOf(ctx, cr.CreateSession); err != nil {
		return nil, err
	}
	r := cr.request()
	if err := c.checkWhatItIsGiven(&cr); err != nil {
		return nil, c.auth.RefuseOr(ctx, r, err)
	}
	r.Args, r.Refusal = proto.Merge(cr.access.args(), r.Args), cr.terms.Refusal

	// A warm VM has its id already, and the journal entry must name it. None is spent on a request that may be refused.
	var pending *session.Pending
	if c.auth.IsAllowed(r) {
		pending = c.core.Sessions.TakeWarm(cr.from)
	}
	if pending == nil {
		pending = c.core.Sessions.NewPending()
	}
	c.assign(pending, cr.from.Tenant, cr.terms, cr.access.budget)
	r.Session = pending.ID()
	if _, err := c.core.Stores.Keys.Enrol(cr.from.Tenant, pending.ID(), cr.Labels); err != nil {
		pending.Abort()
		return nil, storage.ExplainFullDisk(err)
	}
	if err := c.auth.Run(ctx, r, func() error { return c.startSession(ctx, pending, cr) }); err != nil {
		pending.Abort()
		return nil, fmt.Errorf("start session: %w", err)
	}
	h := c.handle(pending.Session)
	if err := h.awaitReady(ctx, cr.from.Image); err != nil {
		return nil, errors.Join(err, h.session.Delete(context.WithoutCancel(ctx), func() error { return nil }))
	}
	return h, nil
}

// awaitReady runs an image's command for that, if it has one. It comes after the commit, which gives the network.
func (h *Handle) awaitReady(ctx context.Context, image images.Image) error {
	const limitMS = 10 * 60 * 1000
	if image.Ready == nil {
		return nil
	}
	ready := proto.Exec{Argv: image.Ready, User: image.EntrypointAs, Env: image.EntrypointEnv, TimeoutMS: new(limitMS)}
	result, err := h.Exec(ctx, ready)
	if err == nil && result.ExitCode != 0 {
		err = proto.Errorf(proto.Timeout, "the ready command of image %s did not succeed in 10 minutes", image.Name)
	}
	return err
}

func (c *Caller) originOf(ctx context.Context, r proto.CreateSession) (from session.Origin, err error) {
	if r.Snapshot == "" {
		from, err = c.core.Sessions.OriginOfImage(c.auth.Tenant(), r)
	} else {
		var entry snapshot.Entry
		if entry, err = c.findSnapshot(ctx, r.Snapshot, ""); err == nil {
			from, err = c.core.Sessions.OriginOfSnapshot(entry, r)
		}
	}
	if err == nil && r.Entrypoint && len(from.Image.Entrypoint) == 0 {
		err = proto.Errorf(proto.Invalid,
			"entrypoint needs an imported image that has an ENTRYPOINT or a CMD, and not a snapshot")
	}
	return from, err
}

func (cr creation) request() auth.Request {
	args := journal.Args{
		"image":       cr.from.ImageName,
		"snapshot":    cr.from.SnapshotID(),
		"name":        cr.Name,
		"cpus":        cr.from.CPUs(),
		"memory_mb":   cr.from.MemoryMB(),
		"env_lengths": journal.Lengths(cr.Env),
		"labels":      cr.Labels,
		"record":      cr.Record,
	}
	if cr.oneShot {
		args["one_shot"] = true
	}
	facts := policy.Facts{Image: cr.from.ImageName}
	return auth.Request{Op: ops.Create, Tenant: cr.from.Tenant, Source: cr.from.Snapshot, Args: args, Facts: facts}
}

// checkWhatItIsGiven checks the name, the access and the volumes. Its errors may tell what the tenant has.
func (c *Caller) checkWhatItIsGiven(cr *creation) (err error) {
	tenant := cr.from.Tenant
	if err := c.core.Sessions.CheckNameFree(tenant, cr.Name); err != nil {
		return err
	}
	if cr.terms, err = c.auth.TermsFor(cr.from.Snapshot, cr.Access); err != nil {
		return err
	}
	if cr.access, err = c.core.checkAccess(tenant, cr.terms.Access, cr.Env); err != nil {
		return err
	}
	cr.mounts, err = c.core.checkMounts(tenant, cr.Volumes...)
	return err
}

// assign gives a pending session its tenant, its budget, and the caller as the maker of its token.
func (c *Caller) assign(pending *session.Pending, tenant string, terms auth.Terms, limit *proto.Budget) {
	pending.Edit(func(rec *state.Record) { rec.TokenMaker = c.auth.AsTokenMaker() })
	pending.Assign(tenant, terms.Family)
	meter := SubjectOf(pending.Session).Account.Own
	meter.SetLimit(limit)
	meter.SetUsedHere(terms.Used)
}

// reserve counts a pending session's VM against its budgets.
func reserve(pending *session.Pending, memoryMB int) error {
	subject := SubjectOf(pending.Session)
	if err := subject.CheckBudget(); err != nil {
		return err
	}
	return subject.Reserve(memoryMB)
}

// startSession is the work of a create that has been allowed.
func (c *Caller) startSession(ctx context.Context, pending *session.Pending, cr creation) error {
	if err := reserve(pending, cr.from.MemoryMB()); err != nil {
		return err
	}
	if err := c.inheritImage(ctx, pending, cr.from.Image); err != nil {
		return err
	}
	pending.Edit(func(rec *state.Record) {
		rec.Durable = cr.Durable
		if cr.oneShot {
			rec.Durable = new(false)
		}
	})
	if err := pending.Start(ctx, cr.from, proto.Milliseconds(cr.WaitMS)); err != nil {
		return err
	}
	pending.Edit(func(rec *state.Record) {
		rec.Name = cr.Name
		rec.FromSnapshot = cr.from.SnapshotID()
		rec.Labels = cr.Labels
		rec.Lifetime = cr.Lifetime
		rec.OneShot, rec.Record = cr.oneShot, cr.Record
		rec.Env = proto.Merge(rec.Env, cr.Env)
	})
	if err := c.furnish(ctx, pending, cr); err != nil {
		return err
	}
	// Its source may have been frozen while it started.
	if err := c.core.Pipeline.CheckSourceThawed(cr.from.Snapshot); err != nil {
		return err
	}
	return c.core.Sessions.Commit(ctx, pending)
}

// inheritImage notes that a session takes on the data of the session that its image was saved from, if it was.
func (c *Caller) inheritImage(ctx context.Context, pending *session.Pending, image images.Image) error {
	if image.Source == nil {
		return nil
	}
	if err := pending.Inherit(ctx, image.Source.Session, image.Source.At); err != nil {
		return err
	}
	// A purge removes an image before it looks for descendants, so one that has missed this one is noticed here.
	_, err := c.core.Library.For(pending.Tenant()).Get(image.Name)
	return err
}

// furnish gives a started session its access, variables, volumes and entry point. So none is ever seen without them.
func (c *Caller) furnish(ctx context.Context, pending *session.Pending, cr creation) error {
	if err := cr.access.grant(ctx, pending); err != nil {
		return err
	}
	if len(cr.Env) > 0 {
		if err := pending.CheckEnv(); err != nil {
			return err
		}
	}
	if len(cr.Env)+len(cr.access.grants) > 0 {
		pending.ShareEnv(ctx)
	}
	h := c.handle(pending.Session)
	for _, m := range cr.mounts {
		m.path = h.Resolve(m.path)
		if err := c.auth.Run(ctx, h.attachRequest(m), func() error { return h.attach(ctx, pending.VM(), m) }); err != nil {
			return err
		}
	}
	if !cr.Entrypoint && cr.from.Image.Ready == nil {
		return nil
	}
	return h.startEntrypoint(ctx, cr.from.Image)
}
