package state

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Record is what the database keeps of a session. Its JSON is a stored format.
type Record struct {
	proto.Session
	Env       map[string]string `json:"env,omitempty"`
	MachineID string            `json:"machine_id"`
	Stacks    snapshot.Stacks   `json:"stacks"`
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
	// PreviewHost is optional. It replaces the Host header of previews.
	PreviewHost string `json:"preview_host,omitempty"`
	// Family is the first session of those that it is a fork of.
	Family string `json:"family,omitempty"`

	// These are kept for package auth, and nothing else reads them.

	// Approved are the questions of the policy's that have been answered for the whole session.
	Approved []string `json:"approved,omitempty"`
	// TokenGeneration counts how often its own token has been replaced.
	TokenGeneration int `json:"token_generation,omitempty"`
	// TokenMaker is whoever made the session, or last replaced its token. The first release did not record it.
	TokenMaker json.RawMessage `json:"token_maker,omitempty"`

	// These are for a fleet.

	// Epoch counts the nodes that have owned it, one after another.
	Epoch int64 `json:"epoch,omitempty"`
	// StoredState is the manifest of its latest pause or snapshot in the bucket. If it is paused and has no Pause, that
	// is its only copy.
	StoredState string `json:"parcel,omitempty"`
	// PausedAt is the time of its latest pause, for the nodes that do not have that manifest.
	PausedAt time.Time `json:"paused_at,omitzero"`
	// Displaced is set on a session that a fence or a drain has paused, and that is to run again unasked.
	Displaced bool `json:"displaced,omitempty"`
}

// Now is an event of a kind that happens now. Only some kinds have a reason.
func Now(kind Kind, reason string) Event {
	return Event{Kind: kind, At: time.Now(), Reason: reason}
}

// Status is the part of the record that Check, Apply and Due go by.
func (r Record) Status() Status {
	status := Status{
		ID:          r.ID,
		State:       r.State,
		Reason:      r.Reason,
		Frozen:      r.Frozen,
		Rebooting:   r.Rebooting,
		Shutdown:    r.Shutdown,
		WakeOnUse:   r.WakeOnUse,
		Displaced:   r.Displaced,
		OneShot:     r.OneShot,
		IdleSeconds: r.IdleSeconds,
		ExpiresAt:   r.ExpiresAt,
		Lease:       r.Lease,
	}
	if r.Control != nil {
		status.Control = *r.Control
	}
	return status
}

// Apply makes the record what it is after an event. If Check refuses the event, the record is as it was.
func (r *Record) Apply(e Event) error {
	status, err := Apply(r.Status(), e)
	if err != nil {
		return err
	}
	r.State = status.State
	r.Reason = status.Reason
	r.Frozen = status.Frozen
	r.Rebooting = status.Rebooting
	r.Shutdown = status.Shutdown
	r.WakeOnUse = status.WakeOnUse
	r.Displaced = status.Displaced
	r.OneShot = status.OneShot
	r.Lease = status.Lease
	r.SetControl(status.Control)
	return nil
}

// SetControl stores who is driving the session. The zero value, which means the agent, is stored as nothing.
func (r *Record) SetControl(control proto.Control) {
	r.Control = nil
	if control != (proto.Control{}) {
		r.Control = &control
	}
}

// RunOn records that the session runs on a VM with these layers and this screen.
func (r *Record) RunOn(vm string, stacks snapshot.Stacks, screen guest.Size) {
	r.State = proto.Running
	r.Pause = ""
	r.VM = vm
	r.Stacks = stacks
	r.Width, r.Height = screen.Width, screen.Height
	r.Image = stacks.Image
	r.Accel = stacks.Hardware.Accel
	r.CPUs = stacks.Hardware.CPUs
	r.MemoryMB = stacks.Hardware.MemoryMB
	r.DiskMB = stacks.DiskMB
}

// IsDurable reports whether the session's disk and record must outlast the host's power.
func (r Record) IsDurable() bool { return r.Durable == nil || *r.Durable }

// IsMovable reports whether any node of a fleet could take the session: it is lost, or its pause is in the bucket.
func (r Record) IsMovable() bool {
	return r.State == proto.Lost || r.State == proto.Paused && (r.Pause == "" || r.Pause == r.StoredState)
}

// FamilyID is shared by a session and its forks, which have one budget of sessions and memory.
func (r Record) FamilyID() string { return cmp.Or(r.Family, r.ID) }

// User is whom the guest runs commands as, and so where relative paths lead.
func (r Record) User() guest.User {
	if user := r.Stacks.Start.User; user != nil {
		return *user
	}
	return guest.User{}
}

// Terms are the session's policy and budget, as a snapshot keeps them.
func (r Record) Terms(used proto.Budget) *snapshot.Terms {
	return &snapshot.Terms{Policy: r.Policy, Budget: r.Budget, Used: used, Family: r.FamilyID()}
}
