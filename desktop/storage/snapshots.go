package storage

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
)

// Snapshots are the snapshots that exist. On a server that runs alone, they are those in its catalogue. In a fleet they
// are those on record, whose entries list no layers, and the catalogue has one node's copies.
type Snapshots interface {
	// Get takes a whole id. It may also find a paused session's state, whose entry has Pause set.
	Get(ctx context.Context, id string) (_ snapshot.Entry, found bool, _ error)
	// List gives those that keep accepts, oldest first. tenant and session are optional.
	List(ctx context.Context, tenant, session string, keep func(*snapshot.Entry) bool) ([]snapshot.Entry, error)
	// Open returns a snapshot of a session's, with a hold on its layers.
	Open(ctx context.Context, id, session string) (*snapshot.Manifest, *snapshot.Hold, error)
	Remove(ctx context.Context, id string) error
	// Size is what the snapshots of a tenant take up, or with a session what that one's do.
	Size(ctx context.Context, tenant, session string) (bytes int64, _ error)
}

// LocalSnapshots are those in a catalogue.
type LocalSnapshots struct{ Catalogue *snapshot.Catalogue }

// Get implements Snapshots.
func (l LocalSnapshots) Get(_ context.Context, id string) (snapshot.Entry, bool, error) {
	entry, found := l.Catalogue.Get(id)
	return entry, found, nil
}

// List implements Snapshots.
func (l LocalSnapshots) List(
	_ context.Context, tenant, session string, keep func(*snapshot.Entry) bool,
) ([]snapshot.Entry, error) {
	return l.Catalogue.List(func(e *snapshot.Entry) bool { return isOf(e, tenant, session) && keep(e) }), nil
}

func isOf(e *snapshot.Entry, tenant, session string) bool {
	return !e.Pause && (tenant == "" || e.Owner() == tenant) && (session == "" || e.Session == session)
}

// Open implements Snapshots.
func (l LocalSnapshots) Open(_ context.Context, id, _ string) (*snapshot.Manifest, *snapshot.Hold, error) {
	return l.Catalogue.Open(id)
}

// Remove implements Snapshots.
func (l LocalSnapshots) Remove(_ context.Context, id string) error { return l.Catalogue.Remove(id) }

// Size implements Snapshots. A layer counts once, and a template's not at all.
func (l LocalSnapshots) Size(_ context.Context, tenant, session string) (bytes int64, _ error) {
	sizes := map[string]int64{}
	for _, entry := range l.Catalogue.List(func(e *snapshot.Entry) bool { return isOf(e, tenant, session) }) {
		maps.Copy(sizes, entry.PrivateSizes())
	}
	for _, size := range sizes {
		bytes += size
	}
	return bytes, nil
}

// SnapshotQuery names one snapshot as a caller would.
type SnapshotQuery struct {
	// Ref is its id, its name, or the start of its id.
	Ref string
	// Sees is the tenant to look in, or "" for all. A name is looked for only in NamesIn.
	Sees, NamesIn string
	// Session is optional. Where several snapshots have the name, the latest of this session's wins.
	Session string
}

// Find returns the one snapshot that the query means.
func (q SnapshotQuery) Find(ctx context.Context, among Snapshots) (snapshot.Entry, error) {
	entry, found, err := among.Get(ctx, q.Ref)
	if err != nil || found && isOf(&entry, q.Sees, "") {
		return entry, err
	}
	hasPrefix := func(e *snapshot.Entry) bool { return strings.HasPrefix(e.ID, q.Ref) }
	candidates, err := among.List(ctx, q.Sees, "", func(e *snapshot.Entry) bool {
		return q.Ref != "" && (e.Name == q.Ref || hasPrefix(e))
	})
	if err != nil {
		return snapshot.Entry{}, err
	}
	var byName, byID []snapshot.Entry
	for _, entry := range slices.Backward(candidates) {
		isNamed := entry.Name == q.Ref && entry.Owner() == q.NamesIn
		switch {
		case isNamed && entry.Session == q.Session:
			return entry, nil
		case isNamed:
			byName = append(byName, entry)
		case hasPrefix(&entry):
			byID = append(byID, entry)
		}
	}
	matches := byName
	if matches == nil {
		matches = byID
	}
	switch len(matches) {
	case 0:
		return snapshot.Entry{}, proto.Errorf(proto.NotFound, "snapshot %s not found", proto.Quote(q.Ref))
	case 1:
		return matches[0], nil
	}
	return snapshot.Entry{}, proto.Errorf(proto.Conflict,
		"%s could be any of %d snapshots; give a whole id", proto.Quote(q.Ref), len(matches))
}
