package desktop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

const maxSnapshotName = 128

// capture saves the session's VM with the session's settings. The caller holds life.
func (s *session) capture(ctx context.Context, options captureOptions) (*snapshot.Manifest, *snapshot.Hold, error) {
	if s.inst.stacks.Depth() >= snapshot.MaxDepth {
		s.warn("flattening", s.flatten(ctx, s.inst.stacks.Content, func(apply func() error) error { return apply() }))
	}
	options.persist = s.saveStacks
	m, hold, err := s.inst.capture(ctx, options)
	if err != nil {
		return nil, nil, err
	}
	rec := s.record()
	m.Session, m.Parent, m.Env, m.Labels, m.Lifetime, m.Start.Screen = s.id, rec.Snapshot, rec.Env, rec.Labels, rec.Lifetime, s.screen()
	m.Tenant, m.Addresses, m.Online = s.tenant, s.gateway.Ledger()[egress.Addresses], rec.Egress != nil
	return m, hold, nil
}

// present gives the session's state as it is now: a capture if it runs, and if it is paused what it would resume from.
func (s *session) present(ctx context.Context) (*snapshot.Manifest, *snapshot.Hold, error) {
	if s.record().State == proto.Paused {
		if err := s.recall(ctx); err != nil {
			return nil, nil, err
		}
	}
	rec := s.record()
	if s.inst != nil && s.halted() {
		return nil, nil, kube.ErrCutOff
	} else if s.inst != nil && rec.Frozen {
		return nil, nil, s.errFrozen() // A capture would end by continuing it.
	} else if s.inst != nil {
		defer s.tidySoon()
		s.set(func() { s.lastUsed = time.Now() })
		return s.capture(ctx, captureOptions{})
	} else if rec.State != proto.Paused {
		return nil, nil, s.notRunning()
	}
	paused, hold, err := s.svc.catalogue.Open(rec.Pause)
	if err != nil {
		return nil, nil, err
	}
	m := *paused
	m.ID, m.Pause, m.Parent, m.CreatedAt, m.Frozen = "", false, rec.Snapshot, time.Now().UTC(), 0
	return &m, hold, nil
}

// Snapshot saves the session as it is. Once this returns the snapshot survives the server's death, and unless it has opted out, a power cut.
func (h *Handle) Snapshot(ctx context.Context, request proto.CreateSnapshot) (proto.Snapshot, error) {
	if len(request.Name) > maxSnapshotName || strings.ContainsFunc(request.Name, unicode.IsControl) {
		return proto.Snapshot{}, proto.Errorf(proto.Invalid, "a snapshot's name must be at most %d bytes, with no control characters", maxSnapshotName)
	}
	if earlier := h.earlier(ctx); earlier != nil {
		return h.GetSnapshot(ctx, madeBy(*earlier)[0])
	}
	s, id := h.session, "sn"+snapshot.NewID(7)
	var entry snapshot.Entry
	take := func() error {
		if err := s.checkMayStore(ctx); err != nil {
			return err
		}
		m, hold, err := s.present(ctx)
		if err != nil {
			return err
		}
		defer hold.Release()
		m.ID, m.Name, entry.Manifest, entry.Durable = id, request.Name, m, s.svc.fleet != nil
		m.Terms = s.record().terms(s.account.Own.UsedHere())
		if err := s.storeSnapshot(ctx, m); err != nil {
			return err
		} else if err := s.svc.catalogue.Add(m); err != nil {
			return err
		}
		s.warn("recording the latest snapshot", s.saveLazily(func(rec *record) { rec.Snapshot = id }))
		s.prepareSpare(m, afterSnapshot)
		return nil
	}
	err := h.do(ctx, ops.Snapshot, args{"snapshot": id, "name": request.Name}, func() error {
		if err := s.locked(ctx, take); err != nil {
			return err
		}
		if entry.Durable || request.Durable != nil && !*request.Durable {
			return nil
		}
		entry.Durable = true
		return s.svc.syncSnapshot(id)
	})
	if err != nil {
		return proto.Snapshot{}, err
	}
	return describe(entry), nil
}

// syncSnapshot makes a new snapshot outlast a power cut, with the key that is in the database. If it cannot, the snapshot is removed.
func (s *Service) syncSnapshot(id string) error {
	if err := errors.Join(s.catalogue.Sync(id), s.db.Flush()); err != nil {
		return fmt.Errorf("the snapshot could not be synced, and is not kept: %w", errors.Join(err, s.catalogue.Remove(id)))
	}
	return nil
}

func describe(e snapshot.Entry) proto.Snapshot {
	method := "pages"
	if e.Whole {
		method = "whole"
	}
	return proto.Snapshot{
		ID: e.ID, Name: e.Name, Session: e.Session, Parent: e.Parent, Image: e.Image, Shape: e.Hardware.Shape, SizeBytes: e.OwnBytes,
		FrozenMS: float64(e.Frozen.Microseconds()) / 1000, Method: method, Durable: e.Durable, Error: proto.AsError(e.Err), CreatedAt: e.CreatedAt,
	}
}

// findSnapshot looks a snapshot up by its id, its name, or the start of its id. Where several have
// the name, the latest of the given session's wins.
func (c *Caller) findSnapshot(ctx context.Context, ref, session string) (snapshot.Entry, error) {
	s := c.svc
	if entry, ok, err := s.getSnapshot(ctx, ref); err != nil || ok && !entry.Pause && c.sees(entry.Tenant) {
		return entry, err
	}
	var named []snapshot.Entry
	matches, err := s.listSnapshots(ctx, c.only, "", func(e *snapshot.Entry) bool {
		return ref != "" && (e.Name == ref || strings.HasPrefix(e.ID, ref))
	})
	if err != nil {
		return snapshot.Entry{}, err
	}
	for _, entry := range slices.Backward(matches) {
		if entry.Name != ref || tenantOf(entry.Manifest) != c.tenant() {
			continue
		} else if entry.Session == session {
			return entry, nil
		}
		named = append(named, entry)
	}
	if matches = slices.DeleteFunc(matches, func(e snapshot.Entry) bool { return !strings.HasPrefix(e.ID, ref) }); named != nil {
		matches = named
	}
	switch len(matches) {
	case 0:
		return snapshot.Entry{}, proto.Errorf(proto.NotFound, "snapshot %s not found", proto.Quote(ref))
	case 1:
		return matches[0], nil
	}
	return snapshot.Entry{}, proto.Errorf(proto.Conflict, "%s could be any of %d snapshots; give a whole id", proto.Quote(ref), len(matches))
}

func tenantOf(m *snapshot.Manifest) string { return cmp.Or(m.Tenant, proto.DefaultTenant) }

func (c *Caller) openSnapshot(ctx context.Context, ref, session string) (*snapshot.Manifest, *snapshot.Hold, error) {
	entry, err := c.findSnapshot(ctx, ref, session)
	if err != nil {
		return nil, nil, err
	}
	return c.svc.openStored(ctx, entry.ID, entry.Session)
}

// GetSnapshot describes a snapshot.
func (c *Caller) GetSnapshot(ctx context.Context, ref string) (proto.Snapshot, error) {
	entry, err := c.findSnapshot(ctx, ref, c.who.Session)
	if err == nil {
		err = c.allow(ctx, operation{session: entry.Session, kind: ops.SnapshotList})
	}
	if err != nil {
		return proto.Snapshot{}, err
	}
	return describe(entry), nil
}

// Snapshots returns a page of the snapshots, or of those taken of one session, which may be gone.
func (c *Caller) Snapshots(ctx context.Context, ref string, page Page) (list proto.SnapshotList, err error) {
	session, unknown := c.idOrAny(ctx, ref)
	if unknown != nil && proto.CodeOf(unknown) != proto.NotFound {
		return list, unknown
	} else if err := c.allow(ctx, operation{session: session, kind: ops.SnapshotList}); err != nil {
		return list, err
	}
	entries, err := c.svc.listSnapshots(ctx, c.only, session, func(*snapshot.Entry) bool { return unknown == nil })
	if err != nil {
		return list, err
	}
	for _, entry := range entries {
		list.Snapshots = append(list.Snapshots, describe(entry))
	}
	list.Snapshots, list.Next, err = Paginate(list.Snapshots, page, func(s proto.Snapshot) (time.Time, string) { return s.CreatedAt, s.ID })
	return list, err
}

// DeleteSnapshot deletes a snapshot. Sessions and snapshots that descend from it keep what they need.
func (c *Caller) DeleteSnapshot(ctx context.Context, ref string) error {
	if err := c.requireRights(ctx, operation{session: c.who.Session, kind: ops.SnapshotDelete}); err != nil {
		return err
	}
	entry, err := c.findSnapshot(ctx, ref, c.who.Session)
	if err != nil {
		return err
	}
	return c.pass(ctx, operation{session: entry.Session, kind: ops.SnapshotDelete, args: args{"snapshot": entry.ID}}, func() error { return c.svc.removeSnapshot(ctx, entry.ID) })
}

// Restore takes the session back to a snapshot, whether it runs, is paused or has failed. Its id,
// settings and journal stay as they are.
func (h *Handle) Restore(ctx context.Context, request proto.Restore) error {
	if request.Snapshot == "" {
		return proto.Errorf(proto.Invalid, "say which snapshot to restore")
	}
	if err := cmp.Or(checkClock(request.Clock), h.svc.checkWait("wait_ms", request.WaitMS)); err != nil {
		return err
	}
	s := h.session
	if err := h.requireRights(ctx, h.op(ops.Restore, nil)); err != nil {
		return err
	}
	// Not even an operator takes one tenant's snapshot into another's session.
	within := *h.Caller
	within.only = s.tenant
	m, hold, err := within.openSnapshot(ctx, request.Snapshot, s.id)
	if err != nil {
		return err
	}
	defer hold.Release()
	op := h.op(ops.Restore, args{"snapshot": m.ID, "clock": request.Clock})
	op.source = m
	if h.who.Session != "" && m.Session != s.id {
		op.refusal = fmt.Errorf("%w, and that snapshot is another's", h.errOtherSession())
	}
	return h.pass(ctx, op, func() error { return s.locked(ctx, func() error { return s.restore(ctx, m, request) }) })
}

func (s *session) restore(ctx context.Context, m *snapshot.Manifest, request proto.Restore) error {
	how := swap{event: lifecycle.Restore, clock: request.Clock, wait: milliseconds(request.WaitMS), parent: m.ID}
	if m.Session != s.id {
		how.hello = s.hello()
	}
	if err := cmp.Or(s.svc.inherit(ctx, s.id, m.Session, m.CreatedAt), s.gateway.Adopt(m.Addresses)); err != nil {
		return err
	}
	if err := s.swapIn(ctx, m, how); err != nil {
		return blame(m, err)
	}
	if m.Session != s.id {
		s.shareEnv(ctx, s.inst)
	}
	s.forgetPresses()
	s.announce(proto.SocketRestored)
	s.prepareSpare(m, afterRestore)
	return nil
}
