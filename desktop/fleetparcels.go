package desktop

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/journal/idempotency"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/keyring"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/proto"
)

// docs/fleet.md lists what is where in the bucket.
const (
	sessionFolder  = "sessions/"
	snapshotFolder = "snapshots/"
	notePurpose    = "parcel"
)

func sessionParcel(session, manifest string) string { return sessionFolder + session + "/" + manifest }

// sessionNote is the note on a session's or a snapshot's parcel, under the session's key. A snapshot's has only the manifest. Its JSON is a stored format.
type sessionNote struct {
	Manifest *snapshot.Manifest  `json:"manifest"`
	Ledger   egress.Ledger       `json:"ledger,omitempty"`
	Spent    []idempotency.Spent `json:"spent,omitempty"`
	Frame    []byte              `json:"frame,omitempty"`
}

// storeParcel takes a manifest whose layers are held, and more files by their names.
func (m *member) storeParcel(ctx context.Context, name string, note sessionNote, more map[string]string) error {
	svc, layers, paths := m.svc, note.Manifest.Layers(), merged(more, nil)
	for _, layer := range layers {
		paths[layer.ID] = svc.layers.AtRest(layer)
	}
	data, _ := json.Marshal(note) // Its fields are plain.
	sealed, err := svc.ring.Seal(note.Manifest.Session, notePurpose, data)
	if err = cmp.Or(err, svc.layers.Encrypt(layers)); err != nil {
		return err
	}
	return m.bucket.Store(ctx, name, paths, sealed)
}

func (m *member) openParcel(ctx context.Context, name, session string, note *sessionNote) (objstore.Manifest, error) {
	parcel, err := m.bucket.Open(ctx, name)
	if err == nil {
		err = m.fetchKey(ctx, session)
	}
	if proto.CodeOf(err) == proto.NotFound {
		return parcel, proto.Errorf(proto.Damaged, "it is damaged: %v", err)
	} else if err != nil {
		return parcel, err
	}
	data, err := m.svc.ring.Unseal(session, notePurpose, parcel.Metadata)
	if err == nil && (!keyring.IsSealed(parcel.Metadata) || json.Unmarshal(data, note) != nil || note.Manifest == nil) {
		err = proto.Errorf(proto.Damaged, "it is damaged: the bucket's %s has no manifest", name)
	}
	return parcel, err
}

// fetchParcel puts a parcel's manifest in the catalogue, with its layers, and its other files at the paths that more has for them.
func (m *member) fetchParcel(ctx context.Context, name, session string, more map[string]string) (*snapshot.Manifest, error) {
	svc := m.svc
	var note sessionNote
	parcel, err := m.openParcel(ctx, name, session, &note)
	if err != nil {
		return nil, err
	}
	hold, paths := svc.layers.Hold(note.Manifest.Layers()...), merged(more, nil)
	defer hold.Release()
	for file, path := range more {
		if parcel.Files[file] != "" {
			_ = os.Remove(path) // It may be left from an earlier stay.
		}
	}
	for _, layer := range note.Manifest.Layers() {
		if !svc.layers.Exists(layer.ID) {
			paths[layer.ID] = svc.layers.AtRest(layer)
		}
	}
	if err := m.bucket.FetchAll(ctx, parcel, func(file string) string { return paths[file] }); err != nil {
		return nil, err
	}
	if _, here := svc.catalogue.Get(note.Manifest.ID); here {
		return note.Manifest, nil
	}
	return note.Manifest, svc.catalogue.Add(note.Manifest)
}

// storeState makes a held manifest what the session comes back from, should it be lost. The caller holds life.
func (s *session) storeState(ctx context.Context, m *snapshot.Manifest) (err error) {
	svc, note, more := s.svc, sessionNote{Manifest: m, Ledger: s.gateway.Ledger()}, map[string]string{}
	idempotent := func(op string) bool { return ops.Named(op).Is(ops.Idempotent) }
	if note.Spent, err = svc.replies.Export(ctx, s.id, idempotent); err != nil {
		return err
	}
	// A running session's recording is being written.
	if s.inst == nil {
		note.Frame, _ = svc.db.Frame(ctx, s.id) // A headless one has none.
		for name, path := range svc.recordings.Files(s.id) {
			if _, err := os.Stat(path); err == nil {
				more[name] = path
			}
		}
	}
	if err := svc.fleet.storeParcel(ctx, sessionParcel(s.id, m.ID), note, more); err != nil {
		return err
	}
	// Whichever node has the session next can then give its journal whole.
	s.warn("storing the journal", svc.fleet.storeJournal(ctx))
	defer svc.fleet.storeJournalSoon()
	return s.save(func(rec *record) { rec.Parcel = m.ID })
}

func (s *session) storePause(ctx context.Context) error {
	m, hold, err := s.svc.catalogue.Open(s.record().Pause)
	if err != nil {
		return err
	}
	defer hold.Release()
	return s.storeState(ctx, m)
}

// unpackNote gives a visitor what is kept beside its record.
func (m *member) unpackNote(ctx context.Context, rec record, note sessionNote) error {
	db := m.svc.db
	err := errors.Join(db.PutLedger(ctx, rec.ID, note.Ledger), m.svc.replies.Import(ctx, rec.Tenant, rec.ID, note.Spent))
	if note.Frame != nil {
		err = errors.Join(err, db.PutFrame(ctx, rec.ID, note.Frame))
	}
	return err
}

// recall gives this node the stored state of a session that is lost, or was paused on another. It is then paused here. The caller holds life.
func (s *session) recall(ctx context.Context) error {
	m, rec := s.svc.fleet, s.record()
	if m == nil || rec.Pause != "" || !rec.movable() {
		return nil
	} else if rec.Parcel == "" {
		return proto.Errorf(proto.Conflict, "session %s is lost (%s), and was never paused or snapshotted; restore it from another's snapshot, or delete it", s.id, rec.Reason)
	} else if !slices.Contains(m.machines(), machineOf(rec.Stacks.Hardware)) {
		return proto.Errorf(proto.Unsupported, "session %s needs the machine %s, which no node that is ready provides", s.id, machineOf(rec.Stacks.Hardware))
	} else if !m.open.Load() {
		return errDraining
	} else if err := s.take(ctx); err != nil {
		return err
	}
	ctx, done := s.untilInterrupted(ctx)
	defer done()
	manifest, err := m.fetchParcel(ctx, sessionParcel(s.id, rec.Parcel), s.id, s.svc.recordings.Files(s.id))
	if err != nil {
		return fmt.Errorf("fetch the stored state of session %s: %w", s.id, err)
	}
	wasLost := rec.State == proto.Lost
	return s.transition(event(lifecycle.Recall, ""), func(rec *record) {
		if wasLost {
			rec.Snapshot, rec.MemoryMB = manifest.Parent, manifest.Hardware.MemoryMB
		}
		rec.Stacks, rec.Pause, rec.PausedAt = stacks{Content: manifest.Content}, manifest.ID, manifest.CreatedAt
	})
}

func (m *member) discardParcels(ctx context.Context, session string) error {
	return m.bucket.Prune(ctx, objstore.ManifestFolder+sessionParcel(session, ""), objstore.Everything)
}
