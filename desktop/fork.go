package desktop

import (
	"cmp"
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/snapshot"
	"github.com/carrel-vm/carrel/proto"
)

// Fork starts copies of the session as it is now, all or none.
func (h *Handle) Fork(ctx context.Context, request proto.Fork) ([]proto.Session, error) {
	s := h.session
	if request.Egress != nil || request.Secrets != nil {
		return nil, proto.Errorf(proto.Invalid, "a session's forks have its egress and secrets; fork a snapshot to give others")
	}
	return h.fork(ctx, request, s.id, "", s.record().MemoryMB, func() (from parentage, err error) {
		s.httpHands.Release(ctx)
		err = s.locked(ctx, func() error {
			from.manifest, from.hold, err = s.present(ctx)
			from.access, from.uploads = s.access(), s.gateway.Ledger()[egress.Uploads]
			return err
		})
		return from, err
	})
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
	m, hold, err := c.svc.openSnapshot(ref, "")
	if err != nil {
		return nil, err
	}
	defer hold.Release()
	granted, err := c.svc.checkAccess(request.Access, nil)
	if err != nil {
		return nil, err
	}
	return c.fork(ctx, request, m.Session, m.ID, m.Hardware.MemoryMB, func() (parentage, error) { return parentage{manifest: m, access: granted}, nil })
}

// fork finds room first, and only then calls source, so that the children are as fresh as they can be.
func (c *Caller) fork(ctx context.Context, request proto.Fork, parent, snapshotID string, memoryMB int,
	source func() (parentage, error),
) ([]proto.Session, error) {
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
	}
	err := c.pass(operation{session: parent, name: "fork", args: args{"children": ids, "snapshot": snapshotID, "clock": request.Clock}}, func() error {
		slots, err := c.svc.gate.Admit(ctx, count, memoryMB, milliseconds(request.WaitMS))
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
		return c.svc.register(ctx, children...)
	})
	infos := make([]proto.Session, count)
	for i, child := range children {
		if infos[i] = child.info(); err != nil {
			child.abandon()
		}
	}
	if err != nil {
		return nil, err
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
			op := operation{session: child.id, name: "create", args: args{"forked_from": m.Session, "snapshot": m.ID, "allow": from.access.rules.Source, "secrets": from.access.grants}, partOfAllowed: true}
			return c.pass(op, func() error {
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
