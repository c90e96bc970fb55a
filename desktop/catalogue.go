package desktop

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// The snapshots that exist are those in the catalogue. In a fleet they are those on record, whose entries list no
// layers, and the catalogue has this node's copies.

func (s *Service) getSnapshot(ctx context.Context, id string) (_ snapshot.Entry, found bool, _ error) {
	if s.fleet == nil {
		entry, found := s.catalogue.Get(id)
		return entry, found, nil
	} else if !kube.IsSnapshotID(id) {
		return snapshot.Entry{}, false, nil
	}
	o, err := s.fleet.Snapshots.Get(ctx, id)
	if proto.CodeOf(err) == proto.NotFound {
		return snapshot.Entry{}, false, nil
	}
	return s.fleet.entryOf(o), err == nil, err
}

// listSnapshots gives those that keep accepts, oldest first. tenant and session are optional.
func (s *Service) listSnapshots(ctx context.Context, tenant, session string, keep func(*snapshot.Entry) bool) (entries []snapshot.Entry, _ error) {
	if s.fleet == nil {
		return s.catalogue.List(func(e *snapshot.Entry) bool {
			return !e.Pause && (tenant == "" || tenantOf(e.Manifest) == tenant) && (session == "" || e.Session == session) && keep(e)
		}), nil
	}
	objects, err := s.fleet.Snapshots.List(ctx, kube.Where{"tenant": tenant, "session": session})
	for _, o := range objects {
		if entry := s.fleet.entryOf(o); keep(&entry) {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b snapshot.Entry) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return entries, err
}

// openStored returns a snapshot of a session's, with a hold on its layers.
func (s *Service) openStored(ctx context.Context, id, session string) (*snapshot.Manifest, *snapshot.Hold, error) {
	if s.fleet != nil {
		if err := s.fleet.fetchSnapshot(ctx, id, session); err != nil {
			return nil, nil, fmt.Errorf("fetch snapshot %s: %w", id, err)
		}
	}
	return s.catalogue.Open(id)
}

func (s *Service) removeSnapshot(ctx context.Context, id string) error {
	if m := s.fleet; m != nil {
		if err := m.Snapshots.Delete(ctx, id, ""); err != nil {
			return err
		}
		_ = m.bucket.Discard(ctx, snapshotFolder+id) // Or a sweep does.
	}
	return s.catalogue.Remove(id)
}
