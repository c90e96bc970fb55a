package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/journal/idempotency"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/proto"
)

// A stored state is a paused session or a snapshot in the bucket: an objstore manifest that lists its layers, with
// stateMetadata. docs/design/formats.md lists what is where.
const (
	sessionFolder  = "sessions/"
	snapshotFolder = "snapshots/"
	// metadataPurpose is part of the encryption, and must not change.
	metadataPurpose = "parcel"
)

func stateName(session, manifest string) string { return sessionFolder + session + "/" + manifest }

// stateMetadata is sealed under the session's key. A snapshot's has only the manifest. Its JSON is a stored format.
type stateMetadata struct {
	Manifest *snapshot.Manifest  `json:"manifest"`
	Ledger   egress.Ledger       `json:"ledger,omitempty"`
	Spent    []idempotency.Spent `json:"spent,omitempty"`
	Frame    []byte              `json:"frame,omitempty"`
}

// storeState takes metadata whose manifest's layers are held, and the paths of more files by their names.
func (n *Node) storeState(ctx context.Context, name string, metadata stateMetadata, more map[string]string) error {
	stores, layers := n.core.Stores, metadata.Manifest.Layers()
	paths := proto.Merge(more, nil)
	for _, layer := range layers {
		paths[layer.ID] = stores.Layers.AtRest(layer)
	}
	data, _ := json.Marshal(metadata) // Its fields are plain.
	sealed, err := stores.Keys.Seal(metadata.Manifest.Session, metadataPurpose, data)
	if err != nil {
		return err
	}
	if err := stores.Layers.Encrypt(layers); err != nil {
		return err
	}
	return n.bucket.Store(ctx, name, paths, sealed)
}

// openState reads what a stored state lists, and none of its files.
func (n *Node) openState(
	ctx context.Context,
	name, session string,
) (_ objstore.Manifest, metadata stateMetadata, _ error) {
	listing, err := n.bucket.Open(ctx, name)
	if err == nil {
		err = n.fetchKey(ctx, session)
	}
	if proto.CodeOf(err) == proto.NotFound {
		return listing, metadata, proto.Errorf(proto.Damaged, "it is damaged: %v", err)
	}
	if err != nil {
		return listing, metadata, err
	}
	data, err := n.core.Stores.Keys.Unseal(session, metadataPurpose, listing.Metadata)
	if err != nil {
		return listing, metadata, err
	}
	if json.Unmarshal(data, &metadata) != nil || metadata.Manifest == nil {
		return listing, metadata, proto.Errorf(proto.Damaged, "it is damaged: the bucket's %s has no manifest", name)
	}
	return listing, metadata, nil
}

// fetchState puts a stored state in the catalogue, with its layers, and its other files at the paths that more has for
// them.
func (n *Node) fetchState(
	ctx context.Context,
	name, session string,
	more map[string]string,
) (*snapshot.Manifest, error) {
	listing, metadata, err := n.openState(ctx, name, session)
	if err != nil {
		return nil, err
	}
	catalogue, m := n.core.Stores.Catalogue, metadata.Manifest
	hold, err := n.fetchFiles(ctx, listing, m, more)
	defer hold.Release()
	if err != nil {
		return nil, err
	}
	if _, here := catalogue.Get(m.ID); here {
		return m, nil
	}
	return m, catalogue.Add(m)
}

// fetchFiles is fetchState without the catalogue. It returns a hold on the layers, even if it fails.
func (n *Node) fetchFiles(
	ctx context.Context, listing objstore.Manifest, m *snapshot.Manifest, more map[string]string,
) (*snapshot.Hold, error) {
	layers := n.core.Stores.Layers
	hold := layers.Hold(m.Layers()...)
	for file, path := range more {
		if listing.Files[file] != "" {
			_ = os.Remove(path) // It may be left from an earlier stay.
		}
	}
	paths := proto.Merge(more, nil)
	for _, layer := range m.Layers() {
		if !layers.Exists(layer.ID) {
			paths[layer.ID] = layers.AtRest(layer)
		}
	}
	return hold, n.bucket.FetchAll(ctx, listing, func(file string) string { return paths[file] })
}

// importMetadata gives a remote session what is kept beside its record.
func (n *Node) importMetadata(ctx context.Context, rec state.Record, metadata stateMetadata) error {
	db := n.core.Stores.DB
	if err := db.PutLedger(ctx, rec.ID, metadata.Ledger); err != nil {
		return err
	}
	if err := n.core.Pipeline.Replies.Import(ctx, rec.Tenant, rec.ID, metadata.Spent); err != nil {
		return err
	}
	if metadata.Frame == nil {
		return nil
	}
	return db.PutFrame(ctx, rec.ID, metadata.Frame)
}

func (n *Node) discardStates(ctx context.Context, session string) error {
	return n.bucket.Prune(ctx, objstore.ManifestFolder+stateName(session, ""), objstore.Everything)
}

// storeOwnState makes a held manifest what the session comes back from, should it be lost.
func (o *ownership) storeOwnState(ctx context.Context, l session.Locked, m *snapshot.Manifest) (err error) {
	n, id := o.node, l.ID()
	metadata := stateMetadata{Manifest: m, Ledger: l.Gateway().Ledger()}
	isIdempotent := func(op string) bool { return ops.Named(op).Is(ops.Idempotent) }
	if metadata.Spent, err = n.core.Pipeline.Replies.Export(ctx, id, isIdempotent); err != nil {
		return err
	}
	var recording map[string]string
	// A running session's recording is being written.
	if l.VM() == nil {
		metadata.Frame, _ = n.core.Stores.DB.Frame(ctx, id) // A headless one has none.
		recording = n.recordingFiles(id)
	}
	if err := n.storeState(ctx, stateName(id, m.ID), metadata, recording); err != nil {
		return err
	}
	// Whichever node has the session next can then give its journal whole.
	l.Warn("storing the journal", n.storeJournal(ctx))
	defer n.storeJournalSoon()
	return l.Save(func(rec *state.Record) { rec.StoredState = m.ID })
}

func (o *ownership) storePause(ctx context.Context, l session.Locked) error {
	m, hold, err := o.node.core.Stores.Catalogue.Open(l.Record().Pause)
	if err != nil {
		return err
	}
	defer hold.Release()
	return o.storeOwnState(ctx, l, m)
}

// FetchState leaves the session paused here.
func (o *ownership) FetchState(ctx context.Context, l session.Locked) error {
	n, rec := o.node, l.Record()
	if rec.Pause != "" || !rec.IsMovable() {
		return nil
	}
	if err := n.checkCanResume(rec); err != nil {
		return err
	}
	if err := o.Acquire(ctx, l); err != nil {
		return err
	}
	ctx, done := l.UntilInterrupted(ctx)
	defer done()
	m, err := n.fetchState(ctx, stateName(rec.ID, rec.StoredState), rec.ID, n.core.Stores.Recordings.Files(rec.ID))
	if err != nil {
		return fmt.Errorf("fetch the stored state of session %s: %w", rec.ID, err)
	}
	wasLost := rec.State == proto.Lost
	return l.Transition(state.Now(state.Recall, ""), func(rec *state.Record) {
		if wasLost {
			rec.Snapshot, rec.MemoryMB = m.Parent, m.Hardware.MemoryMB
		}
		rec.Stacks = snapshot.Stacks{Content: m.Content}
		rec.Pause, rec.PausedAt = m.ID, m.CreatedAt
	})
}

func (n *Node) checkCanResume(rec state.Record) error {
	machine := machineOf(rec.Stacks.Hardware)
	switch {
	case rec.StoredState == "":
		return proto.Errorf(proto.Conflict, "session %s is lost (%s), and was never paused or snapshotted; "+
			"restore it from another's snapshot, or delete it", rec.ID, rec.Reason)
	case !slices.Contains(n.machines(), machine):
		return proto.Errorf(proto.Unsupported,
			"session %s needs the machine %s, which no node that is ready provides", rec.ID, machine)
	case !n.open.Load():
		return errDraining
	}
	return nil
}
