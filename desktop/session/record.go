package session

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
)

const recordPurpose = "record"

// syncing says whether a change to a durable session's record must outlast the host's power at once.
type syncing bool

const syncNow, syncLater syncing = true, false

// Check says why an event cannot happen to the session now, or is nil.
func (s *Session) Check(kind state.Kind) error { return state.Check(s.Status(), state.Now(kind, "")) }

// Transition puts an event on record, with whatever also changes, and sets the session's timer anew. also is optional.
func (l Locked) Transition(e state.Event, also func(*state.Record)) error {
	err := l.update(syncNow, func(rec *state.Record) error {
		if err := rec.Apply(e); err != nil {
			return err
		}
		if also != nil {
			also(rec)
		}
		return nil
	})
	if err != nil {
		return err
	}
	l.schedule()
	return nil
}

// Save changes the record in a way that is no event of the lifecycle's. change is called twice.
func (l Locked) Save(change func(*state.Record)) error { return l.save(syncNow, change) }

// Amend is Save for one who does not hold the lock.
func (s *Session) Amend(ctx context.Context, change func(*state.Record)) error {
	return s.WithLock(ctx, func(l Locked) error { return l.Save(change) })
}

func (l Locked) save(sync syncing, change func(*state.Record)) error {
	return l.update(sync, func(rec *state.Record) error {
		change(rec)
		return nil
	})
}

// saveStacks records the layers that the VM has now. A power cut may undo a change of memory alone without loss.
func (l Locked) saveStacks() error {
	stacks, sync := l.inst.Stacks, syncNow
	if slices.Equal(snapshot.IDs(stacks.BootLayers()), snapshot.IDs(l.Record().Stacks.BootLayers())) {
		sync = syncLater
	}
	return l.save(sync, func(rec *state.Record) { rec.Stacks = stacks })
}

// update stores a change, and only then lets go of the layers that the record no longer names.
func (l Locked) update(sync syncing, change func(*state.Record) error) error {
	if err := l.owner.Acquire(l.m.ctx(), l); err != nil {
		return err
	}
	if err := l.store(sync, change); err != nil {
		return err
	}
	l.holdLayers()
	l.owner.Changed()
	return nil
}

// store changes the record: in the database, and then, if that worked, here. So change is called twice.
func (s *Session) store(sync syncing, change func(*state.Record) error) error {
	s.storing.Lock()
	defer s.storing.Unlock()
	if s.removed {
		return s.ErrGone()
	}
	rec := s.Record()
	if err := change(&rec); err != nil {
		return err
	}
	if err := s.m.putRecords(sync, rec); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return change(&s.rec)
}

// holdLayers holds those that the record names, and then lets go of those that it named before.
func (l Locked) holdLayers() {
	old, rec := l.hold, l.Record()
	hold := l.m.Stores.Layers.Hold
	if rec.State == proto.Paused || rec.State == proto.Stopped {
		hold = l.m.Stores.Layers.Keep
	}
	l.hold = hold(rec.Stacks.AllLayers()...)
	old.Release()
}

func (s *Session) removeRecord() error {
	s.storing.Lock()
	defer s.storing.Unlock()
	if err := s.m.Stores.DB.DeleteSession(context.Background(), s.id); err != nil {
		return err
	}
	s.removed = true
	return nil
}

// putRecords stores records, all or none. A durable session's disk is synced before the record that names it.
func (m *Manager) putRecords(sync syncing, records ...state.Record) (err error) {
	var layers []snapshot.Layer
	rows, flush := make([]database.Record, len(records)), false
	for i, rec := range records {
		if rows[i], err = m.seal(rec); err != nil {
			return err
		}
		if sync == syncNow && (rec.IsDurable() || rec.Frozen) {
			flush = true
		}
		// A session that does not run has either been synced, or may have lost a layer and must still be recorded.
		if sync == syncNow && rec.IsDurable() && rec.State == proto.Running {
			layers = append(layers, rec.Stacks.BootLayers()...)
		}
	}
	if err := m.Stores.Layers.Sync(layers); err != nil {
		return fmt.Errorf("sync the session's disk: %w", err)
	}
	if err := m.Stores.DB.PutSessions(context.Background(), rows...); err != nil {
		return err
	}
	if !flush {
		return nil
	}
	// The change has been made, and the caller must go on as if it had.
	if err := m.Stores.DB.Flush(); err != nil {
		m.Log.Error("the database could not be synced", "error", err)
	}
	return nil
}

// seal is the record as it is stored.
func (m *Manager) seal(rec state.Record) (database.Record, error) {
	data, err := json.Marshal(rec)
	if err != nil {
		return database.Record{}, err
	}
	sealed, err := m.Stores.Keys.Seal(rec.ID, recordPurpose, data)
	return database.Record{ID: rec.ID, Data: sealed}, err
}

func (m *Manager) readRecords(ctx context.Context) ([]state.Record, error) {
	rows, err := m.Stores.DB.Sessions(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the sessions: %w", err)
	}
	records := make([]state.Record, len(rows))
	for i, row := range rows {
		data, err := m.Stores.Keys.Unseal(row.ID, recordPurpose, row.Data)
		if err == nil {
			err = json.Unmarshal(data, &records[i])
		}
		if err != nil {
			return nil, fmt.Errorf("read session %s: %w", row.ID, err)
		}
	}
	return records, nil
}
