package desktop

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// record is what the database keeps of a session. Its JSON is a stored format.
type record struct {
	proto.Session
	Env       map[string]string `json:"env,omitempty"`
	MachineID string            `json:"machine_id"`
	Stacks    stacks            `json:"stacks"`
	// VM names the folder of a running session's VM.
	VM string `json:"vm,omitempty"`
	// Pause is the manifest of a paused session.
	Pause string `json:"pause,omitempty"`
	// WakeOnUse is set on a session that was paused without being asked to.
	WakeOnUse bool `json:"wake_on_use,omitempty"`
	// Clock is how the guest's clock was last set: to the host's time, or kept as it was in a snapshot.
	Clock string `json:"clock,omitempty"`
	// OneShot marks a session that lasts for one command.
	OneShot bool `json:"one_shot,omitempty"`
	// Family is the first session of those that it is a fork of.
	Family string `json:"family,omitempty"`
	authority

	// The rest is for a fleet. Epoch is that of its object.
	Epoch int64 `json:"epoch,omitempty"`
	// Parcel is the manifest of its latest pause or snapshot in the bucket. If it is paused and has no Pause, that is its only copy.
	Parcel string `json:"parcel,omitempty"`
	// PausedAt is the time of its latest pause, for the nodes that do not have that manifest.
	PausedAt time.Time `json:"paused_at,omitzero"`
	// Displaced is set on a session that a fence or a drain has paused, and that is to run again unasked.
	Displaced bool `json:"displaced,omitempty"`
}

func (r record) isDurable() bool { return r.Durable == nil || *r.Durable }

const recordPurpose = "record"

// sealed is the record as it is stored.
func (s *Service) sealed(rec record) (database.Record, error) {
	data, err := json.Marshal(rec)
	if err == nil {
		data, err = s.ring.Seal(rec.ID, recordPurpose, data)
	}
	return database.Record{ID: rec.ID, Data: data}, err
}

// status is the part of the record that package lifecycle decides on.
func (r record) status() lifecycle.Status {
	status := lifecycle.Status{
		ID: r.ID, State: r.State, Reason: r.Reason, Frozen: r.Frozen, Rebooting: r.Rebooting, Shutdown: r.Shutdown,
		WakeOnUse: r.WakeOnUse, Displaced: r.Displaced, OneShot: r.OneShot,
		IdleSeconds: r.IdleSeconds, ExpiresAt: r.ExpiresAt, Lease: r.Lease,
	}
	if r.Control != nil {
		status.Control = *r.Control
	}
	return status
}

// apply makes the record what it is after an event. It is the only place that changes a session's state.
func (r *record) apply(e lifecycle.Event) error {
	status, err := lifecycle.Apply(r.status(), e)
	if err != nil {
		return err
	}
	r.State, r.Reason, r.Frozen, r.Rebooting, r.Shutdown = status.State, status.Reason, status.Frozen, status.Rebooting, status.Shutdown
	r.WakeOnUse, r.Displaced, r.OneShot, r.Lease = status.WakeOnUse, status.Displaced, status.OneShot, status.Lease
	r.setControl(status.Control)
	return nil
}

func (r *record) setControl(control proto.Control) {
	r.Control = nil
	if control != (proto.Control{}) {
		r.Control = &control
	}
}

// event is one of a kind that happens now.
func event(kind lifecycle.Kind, reason string) lifecycle.Event {
	return lifecycle.Event{Kind: kind, At: time.Now(), Reason: reason}
}

// runOn sets what a record says of the VM that it runs on.
func (r *record) runOn(i *instance, screen guest.Size) {
	c := i.stacks.Content
	r.State, r.Pause = proto.Running, ""
	r.Stacks, r.VM, r.Width, r.Height = i.stacks, i.name, screen.Width, screen.Height
	r.Image, r.Accel, r.CPUs, r.MemoryMB, r.DiskMB = c.Image, c.Hardware.Accel, c.Hardware.CPUs, c.Hardware.MemoryMB, c.DiskMB
}

func (s *session) status() lifecycle.Status { return s.record().status() }

// check says why an event cannot happen to the session now, or is nil.
func (s *session) check(kind lifecycle.Kind) error {
	return lifecycle.Check(s.status(), event(kind, ""))
}

// transition puts an event on record, with whatever else has changed, and sets the session's timer anew. also is optional.
// The caller holds life.
func (s *session) transition(e lifecycle.Event, also func(*record)) error {
	err := s.update(syncNow, func(rec *record) error {
		if err := rec.apply(e); err != nil {
			return err
		}
		if also != nil {
			also(rec)
		}
		return nil
	})
	if err == nil {
		s.schedule()
	}
	return err
}

// save changes the record in a way that is no event of the lifecycle's. The caller holds life.
func (s *session) save(change func(*record)) error {
	return s.update(syncNow, func(rec *record) error { change(rec); return nil })
}

// saveLazily is save for a change that a power cut may undo without loss.
func (s *session) saveLazily(change func(*record)) error {
	return s.update(syncLater, func(rec *record) error { change(rec); return nil })
}

// saveStacks records the layers that the VM has now.
func (s *session) saveStacks() error {
	stacks, save := s.inst.stacks, s.save
	if slices.Equal(snapshot.IDs(stacks.diskLayers()), snapshot.IDs(s.record().Stacks.diskLayers())) {
		save = s.saveLazily
	}
	return save(func(rec *record) { rec.Stacks = stacks })
}

// syncing says whether a change to a durable session's record must outlast the host's power at once.
type syncing bool

const syncNow, syncLater syncing = true, false

// update stores a change, and only then lets go of the layers that the record no longer names. The caller holds life.
func (s *session) update(sync syncing, change func(*record) error) error {
	if err := s.take(s.svc.ctx); err != nil {
		return err
	}
	if err := s.store(sync, change); err != nil {
		return err
	}
	s.holdRecord()
	s.shareSoon()
	return nil
}

// store changes the record: in the database, and then, if that worked, here. So change is called twice.
func (s *session) store(sync syncing, change func(*record) error) error {
	s.storing.Lock()
	defer s.storing.Unlock()
	if s.removed {
		return s.errDeleted()
	}
	rec := s.record()
	if err := change(&rec); err != nil {
		return err
	}
	if err := s.svc.putRecords(sync, rec); err != nil {
		return err
	}
	var err error
	s.set(func() { err = change(&s.rec) })
	return err
}

// putRecords stores records, all or none. A durable session's disk is synced before the record that names it.
func (s *Service) putRecords(sync syncing, records ...record) error {
	var layers []snapshot.Layer
	rows, flush := make([]database.Record, len(records)), false
	for i, rec := range records {
		var err error
		if rows[i], err = s.sealed(rec); err != nil {
			return err
		}
		if sync == syncNow && (rec.isDurable() || rec.Frozen) {
			flush = true
		}
		// A session that does not run has either been synced, or may have lost a layer and must still be recorded.
		if sync == syncNow && rec.isDurable() && rec.State == proto.Running {
			layers = append(layers, rec.Stacks.diskLayers()...)
		}
	}
	if err := s.layers.Sync(layers); err != nil {
		return fmt.Errorf("sync the session's disk: %w", err)
	}
	if err := s.db.PutSessions(context.Background(), rows...); err != nil {
		return err
	}
	// The change has been made, and the caller must go on as if it had.
	if flush {
		if err := s.db.Flush(); err != nil {
			s.Log.Error("the database could not be synced", "error", err)
		}
	}
	return nil
}

func (s *session) holdRecord() {
	old, rec, hold := s.hold, s.record(), s.svc.layers.Hold
	if rec.State == proto.Paused || rec.State == proto.Stopped {
		hold = s.svc.layers.Keep
	}
	s.hold = hold(rec.Stacks.layers()...)
	old.Release()
}
