package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// StoreSnapshot puts it in the bucket, and on record.
func (o *ownership) StoreSnapshot(ctx context.Context, l session.Locked, m *snapshot.Manifest) (stored bool, _ error) {
	ctx, done := o.whileTermLasts(ctx, l)
	defer done()
	if err := o.storeSnapshot(ctx, l, m); err != nil {
		return false, fmt.Errorf("the snapshot could not be stored, and is not kept: %w", cmp.Or(context.Cause(ctx), err))
	}
	return true, nil
}

func (o *ownership) storeSnapshot(ctx context.Context, l session.Locked, m *snapshot.Manifest) error {
	n := o.node
	if err := n.storeState(ctx, snapshotFolder+m.ID, stateMetadata{Manifest: m}, nil); err != nil {
		return err
	}
	if l.VM() != nil {
		// The session has a stored state of its own, of the same blobs, so that deleting the snapshot takes nothing from it.
		own := *m
		own.ID, own.Pause = session.NewPauseID(), true
		own.Name, own.Parent = "", m.ID
		if err := o.storeOwnState(ctx, l, &own); err != nil {
			return err
		}
	}
	if err := o.Publish(ctx, l); err != nil {
		return err
	}
	_, err := n.cluster.Snapshots.Put(ctx, kube.Named(m.ID, kube.Snapshot{
		Node:     n.name,
		Tenant:   l.Tenant(),
		Session:  l.ID(),
		MemoryMB: int64(m.Hardware.MemoryMB),
		Machine:  machineOf(m.Hardware),
		Sealed:   n.secret.Seal(m.ID, shareSnapshot(m)),
	}))
	return err
}

// snapshots implements storage.Snapshots.
type snapshots struct{ *Node }

// unseal gives the snapshot's id, tenant and session even if it fails.
func (s snapshots) unseal(o kube.Object[kube.Snapshot]) (sharedSnapshot, error) {
	shared := sharedSnapshot{Manifest: snapshot.Manifest{ID: o.Name, Tenant: o.Spec.Tenant, Session: o.Spec.Session}}
	err := s.secret.Open(o.Name, o.Spec.Sealed, &shared)
	return shared, err
}

func (s snapshots) entryOf(o kube.Object[kube.Snapshot]) snapshot.Entry {
	shared, err := s.unseal(o)
	return snapshot.Entry{Manifest: &shared.Manifest, Durable: true, Err: err}
}

func (s snapshots) Get(ctx context.Context, id string) (_ snapshot.Entry, found bool, _ error) {
	if !kube.IsSnapshotID(id) {
		return snapshot.Entry{}, false, nil
	}
	o, err := s.cluster.Snapshots.Get(ctx, id)
	if proto.CodeOf(err) == proto.NotFound {
		return snapshot.Entry{}, false, nil
	}
	if err != nil {
		return snapshot.Entry{}, false, err
	}
	return s.entryOf(o), true, nil
}

func (s snapshots) List(
	ctx context.Context,
	tenant, session string,
	keep func(*snapshot.Entry) bool,
) (entries []snapshot.Entry, _ error) {
	objects, err := s.cluster.Snapshots.List(ctx, kube.Where{"tenant": tenant, "session": session})
	for _, o := range objects {
		if entry := s.entryOf(o); keep(&entry) {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b snapshot.Entry) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return entries, err
}

func anySnapshot(*snapshot.Entry) bool { return true }

// Open first gives this node a copy, unless it has one.
func (s snapshots) Open(ctx context.Context, id, session string) (*snapshot.Manifest, *snapshot.Hold, error) {
	if err := s.fetch(ctx, id, session); err != nil {
		return nil, nil, fmt.Errorf("fetch snapshot %s: %w", id, err)
	}
	return s.core.Stores.Catalogue.Open(id)
}

// fetch goes on if the caller gives up, since others may be waiting for the same snapshot.
func (s snapshots) fetch(ctx context.Context, id, session string) error {
	fetched := s.fetching.DoChan(id, func() (any, error) {
		if _, here := s.core.Stores.Catalogue.Get(id); here {
			return nil, nil
		}
		return s.fetchState(s.ctx(), snapshotFolder+id, session, nil)
	})
	select {
	case result := <-fetched:
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s snapshots) Remove(ctx context.Context, id string) error {
	if err := s.cluster.Snapshots.Delete(ctx, id, ""); err != nil {
		return err
	}
	_ = s.bucket.Discard(ctx, snapshotFolder+id) // Or a sweep does.
	return s.core.Stores.Catalogue.Remove(id)
}

// Size counts a layer once, for as long as any of the snapshots lists it.
func (s snapshots) Size(ctx context.Context, tenant, session string) (bytes int64, _ error) {
	objects, err := s.cluster.Snapshots.List(ctx, kube.Where{"tenant": tenant, "session": session})
	all := make([]sharedSnapshot, len(objects))
	for i, o := range objects {
		all[i], _ = s.unseal(o) // A damaged one has no size that is known.
	}
	return sizeOfAll(all), err
}
