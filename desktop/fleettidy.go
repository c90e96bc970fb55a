package desktop

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/journal/idempotency"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/fleet/objstore"
)

const (
	tidiesASweep = 12
	// orphanSweeps is for how many sweeps a parcel may go unnamed. That is far longer than between storing one and putting it on record.
	orphanSweeps = 24
)

func (m *member) sweepPause() time.Duration {
	return time.Duration(m.svc.Config.Fleet.SweepSeconds) * time.Second
}

// keepTidy drops this node's copies of deleted snapshots. The first node by name that is up also tidies what they all share.
func (m *member) keepTidy() {
	ctx := m.svc.ctx
	for round := 0; ; round++ {
		err := m.dropCopies(ctx)
		if m.isFirst() && round%tidiesASweep == 1 {
			err = errors.Join(err, m.endOrphans(ctx), m.register.Expire(ctx), m.sweep(ctx))
		}
		if err != nil && ctx.Err() == nil {
			m.svc.Log.Warn("what the fleet no longer needs could not all be removed", "error", err)
		}
		select {
		case <-time.After(m.sweepPause() / tidiesASweep):
		case <-ctx.Done():
			return
		}
	}
}

func (m *member) isFirst() bool {
	up := m.roster.Up()
	return len(up) > 0 && up[0].Name == m.name
}

// onRecord has the ids of all snapshots, and of the sessions that they are of.
func (m *member) onRecord(ctx context.Context) (map[string]bool, error) {
	objects, err := m.Snapshots.List(ctx, nil)
	ids := map[string]bool{}
	for _, o := range objects {
		ids[o.Name], ids[o.Spec.Session] = true, true
	}
	return ids, err
}

func (m *member) dropCopies(ctx context.Context) error {
	// A copy is made after its object, so these are listed first.
	copies := m.svc.catalogue.List(func(e *snapshot.Entry) bool { return !e.Pause })
	if len(copies) == 0 {
		return nil
	}
	kept, err := m.onRecord(ctx)
	for i := 0; i < len(copies) && err == nil; i++ {
		if !kept[copies[i].ID] {
			err = m.svc.catalogue.Remove(copies[i].ID)
		}
	}
	return err
}

// endOrphans deletes the sessions whose time ran out while their node was down.
func (m *member) endOrphans(ctx context.Context) error {
	due, err := m.visitOrphans(ctx, "", func(rec record) bool {
		return !rec.Frozen && (rec.OneShot && rec.Node != m.name || rec.ExpiresAt != nil && time.Now().After(*rec.ExpiresAt))
	})
	for _, s := range due {
		s.set(func() { s.commandEnded = true }) // Whoever waited for a one-shot did so on that node.
		if next := s.dueNow(); next.Kind == lifecycle.Expire {
			s.warn("ending a session whose node is down", s.carryOut(ctx, next))
		}
	}
	return err
}

// sweep removes from the bucket whatever nothing names, or has outlived its retention.
func (m *member) sweep(ctx context.Context) error {
	svc := m.svc
	snapshots, noSnapshots := m.onRecord(ctx)
	sessions, noSessions := m.Sessions.List(ctx, nil)
	all, noImages := svc.library.All()
	if err := errors.Join(noSnapshots, noSessions, noImages); err != nil {
		return err
	}
	live, named, wrote, templates := map[string]bool{}, map[string]bool{}, map[string]bool{}, []string{}
	for _, o := range sessions {
		shared, err := m.describeObject(o)
		if err != nil {
			return err
		}
		live[o.Name], named[sessionParcel(o.Name, shared.Record.Parcel)] = true, true
	}
	for _, image := range all {
		templates = append(templates, m.imageParcel(filepath.Join(svc.templates.dir, image.Key())))
		for _, path := range svc.filesOf(image) {
			named[m.imageParcel(path)] = true
		}
	}
	for _, v := range svc.volumes.List(func(*volume.Version) bool { return true }) {
		named[volumeFolder+v.File], wrote[v.Session] = true, true
	}
	err := m.bucket.Prune(ctx, objstore.ManifestFolder, func(item objstore.Item) bool {
		id, isSnapshot := strings.CutPrefix(item.Name, snapshotFolder)
		isTemplate := slices.ContainsFunc(templates, func(prefix string) bool { return strings.HasPrefix(item.Name, prefix) })
		return objstore.OlderThan(orphanSweeps*m.sweepPause())(item) && !named[item.Name] && (!isSnapshot || !snapshots[id]) && !isTemplate
	})
	needsKey := func(session string) bool { return snapshots[session] || wrote[session] }
	return errors.Join(err, m.bucket.Prune(ctx, requestFolder, objstore.OlderThan(idempotency.Life)), m.expireJournals(ctx, live, needsKey), m.bucket.Sweep(ctx))
}
