package desktop

import (
	"context"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

// Snapshot saves the session as it is. Once this returns the snapshot survives the server's death, and unless it has
// opted out, a power cut.
func (h *Handle) Snapshot(ctx context.Context, request proto.CreateSnapshot) (proto.Snapshot, error) {
	if err := request.Check(); err != nil {
		return proto.Snapshot{}, err
	}
	if earlier := h.auth.Earlier(ctx); earlier != nil {
		return h.GetSnapshot(ctx, auth.MadeBy(*earlier)[0])
	}
	id := "sn" + snapshot.NewID(7)
	var entry snapshot.Entry
	take := func(l session.Locked) (err error) {
		if err := h.checkMayStore(ctx); err != nil {
			return err
		}
		entry, err = l.Snapshot(ctx, id, request.Name, h.subject().Account.Own.UsedHere)
		return err
	}
	err := h.run(ctx, ops.Snapshot, journal.Args{"snapshot": id, "name": request.Name}, func() error {
		if err := h.session.WithLock(ctx, take); err != nil {
			return err
		}
		if optedOut := request.Durable != nil && !*request.Durable; optedOut || entry.Durable {
			return nil
		}
		entry.Durable = true
		return h.core.Stores.SyncSnapshot(id)
	})
	if err != nil {
		return proto.Snapshot{}, err
	}
	return entry.Describe(), nil
}

// snapshotQuery names a snapshot that the caller sees. session is optional: whose snapshot wins a name that is shared.
func (c *Caller) snapshotQuery(ref, session string) storage.SnapshotQuery {
	return storage.SnapshotQuery{Ref: ref, Sees: c.auth.OnlyTenant(), NamesIn: c.auth.Tenant(), Session: session}
}

func (c *Caller) findSnapshot(ctx context.Context, ref, session string) (snapshot.Entry, error) {
	return c.snapshotQuery(ref, session).Find(ctx, c.core.seams.Snapshots)
}

func (c *Caller) openSnapshot(
	ctx context.Context,
	query storage.SnapshotQuery,
) (*snapshot.Manifest, *snapshot.Hold, error) {
	entry, err := query.Find(ctx, c.core.seams.Snapshots)
	if err != nil {
		return nil, nil, err
	}
	return c.core.seams.Snapshots.Open(ctx, entry.ID, entry.Session)
}

// GetSnapshot describes a snapshot.
func (c *Caller) GetSnapshot(ctx context.Context, ref string) (proto.Snapshot, error) {
	entry, err := c.findSnapshot(ctx, ref, c.auth.Who.Session)
	if err != nil {
		return proto.Snapshot{}, err
	}
	if err := c.auth.Check(ctx, auth.Request{Op: ops.SnapshotList, Session: entry.Session}); err != nil {
		return proto.Snapshot{}, err
	}
	return entry.Describe(), nil
}

// Snapshots returns a page of the snapshots, or of those taken of one session, which may be gone.
func (c *Caller) Snapshots(ctx context.Context, ref string, page paging.Page) (list proto.SnapshotList, _ error) {
	id, unknown := c.idOrAny(ctx, ref)
	if unknown != nil && proto.CodeOf(unknown) != proto.NotFound {
		return list, unknown
	}
	if err := c.auth.Check(ctx, auth.Request{Op: ops.SnapshotList, Session: id}); err != nil {
		return list, err
	}
	keep := func(*snapshot.Entry) bool { return unknown == nil }
	entries, err := c.core.seams.Snapshots.List(ctx, c.auth.OnlyTenant(), id, keep)
	if err != nil {
		return list, err
	}
	var all []proto.Snapshot
	for _, entry := range entries {
		all = append(all, entry.Describe())
	}
	list.Snapshots, list.Next, err = paging.Cut(all, page, func(s proto.Snapshot) (time.Time, string) {
		return s.CreatedAt, s.ID
	})
	return list, err
}

// DeleteSnapshot deletes a snapshot. Sessions and snapshots that descend from it keep what they need.
func (c *Caller) DeleteSnapshot(ctx context.Context, ref string) error {
	if err := c.auth.RequireRights(ctx, auth.Request{Op: ops.SnapshotDelete, Session: c.auth.Who.Session}); err != nil {
		return err
	}
	entry, err := c.findSnapshot(ctx, ref, c.auth.Who.Session)
	if err != nil {
		return err
	}
	r := auth.Request{Op: ops.SnapshotDelete, Session: entry.Session, Args: journal.Args{"snapshot": entry.ID}}
	return c.auth.Run(ctx, r, func() error { return c.core.seams.Snapshots.Remove(ctx, entry.ID) })
}

// Restore takes the session back to a snapshot, whether it runs, is paused or has failed. Its id, settings and journal
// stay as they are.
func (h *Handle) Restore(ctx context.Context, request proto.Restore) error {
	if err := request.Check(h.limits()); err != nil {
		return err
	}
	if err := h.auth.RequireRights(ctx, h.request(ops.Restore, nil)); err != nil {
		return err
	}
	// Not even an operator takes one tenant's snapshot into another's session.
	s, tenant := h.session, h.session.Tenant()
	query := storage.SnapshotQuery{Ref: request.Snapshot, Sees: tenant, NamesIn: tenant, Session: s.ID()}
	m, hold, err := h.openSnapshot(ctx, query)
	if err != nil {
		return err
	}
	defer hold.Release()
	r := h.request(ops.Restore, journal.Args{"snapshot": m.ID, "clock": request.Clock})
	r.Source = m
	if h.auth.Who.Session != "" && m.Session != s.ID() {
		r.Refusal = fmt.Errorf("%w, and that snapshot is another's", h.auth.ErrOtherSession())
	}
	restore := func(l session.Locked) error {
		return l.Restore(ctx, m, request.Clock, proto.Milliseconds(request.WaitMS))
	}
	return h.auth.Run(ctx, r, func() error { return s.WithLock(ctx, restore) })
}
