package desktop

import (
	"cmp"
	"context"
	"fmt"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/kube"
)

// storeSnapshot puts a held snapshot in the bucket and on record. The caller holds life.
func (s *session) storeSnapshot(ctx context.Context, manifest *snapshot.Manifest) error {
	m := s.svc.fleet
	if m == nil {
		return nil
	}
	ctx, done := during(ctx, m.lease.Term())
	defer done()
	ctx, uninterrupted := s.untilInterrupted(ctx)
	defer uninterrupted()
	err := m.storeParcel(ctx, snapshotFolder+manifest.ID, sessionNote{Manifest: manifest}, nil)
	if err == nil && s.inst != nil {
		// The session has a parcel of its own, of the same blobs, so that deleting the snapshot takes nothing from it.
		own := *manifest
		own.ID, own.Pause, own.Name, own.Parent = newPauseID(), true, "", manifest.ID
		err = s.storeState(ctx, &own)
	}
	if err == nil {
		err = s.share(ctx)
	}
	if err == nil {
		described := *manifest
		described.Content, described.Devices, described.Env, described.Labels, described.Addresses = bare(manifest.Content), snapshot.Layer{}, nil, nil, nil
		_, err = m.Snapshots.Put(ctx, kube.Named(manifest.ID, kube.Snapshot{
			Node: m.name, Tenant: s.tenant, Session: s.id, MemoryMB: int64(manifest.Hardware.MemoryMB), Machine: machineOf(manifest.Hardware),
			Sealed: m.secret.Seal(manifest.ID, described),
		}))
	}
	if err != nil {
		return fmt.Errorf("the snapshot could not be stored, and is not kept: %w", cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (m *member) entryOf(o kube.Object[kube.Snapshot]) snapshot.Entry {
	entry := snapshot.Entry{Manifest: &snapshot.Manifest{ID: o.Name, Tenant: o.Spec.Tenant, Session: o.Spec.Session}, Durable: true}
	entry.Err = m.secret.Open(o.Name, o.Spec.Sealed, entry.Manifest)
	return entry
}

// fetchSnapshot gives this node a copy, unless it has one.
func (m *member) fetchSnapshot(ctx context.Context, id, session string) error {
	fetched := m.fetching.DoChan(id, func() (_ any, err error) {
		if _, here := m.svc.catalogue.Get(id); !here {
			_, err = m.fetchParcel(m.svc.ctx, snapshotFolder+id, session, nil)
		}
		return nil, err
	})
	select {
	case result := <-fetched:
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
