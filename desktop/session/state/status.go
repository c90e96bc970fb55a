// Package state says how a session's state may change, and when it is due to change by itself. It does no I/O.
package state

import (
	"slices"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// Status is the part of a session's record that its lifecycle is about.
type Status struct {
	ID     string
	State  proto.State
	Reason string
	Frozen bool
	// Control has a Person during a takeover.
	Control proto.Control
	// Rebooting is set from the start of a reboot to its end, so that whoever finds it unfinished completes it.
	Rebooting bool
	Shutdown  proto.Shutdown
	// WakeOnUse is set on a session that was paused without being asked to, and Displaced on one that is
	// also to run again unasked.
	WakeOnUse, Displaced bool
	// OneShot marks a session that lasts for one command.
	OneShot bool

	IdleSeconds int
	ExpiresAt   *time.Time
	Lease       *proto.Lease
}

// Event is something that happens to a session. All but its kind is for only some kinds.
type Event struct {
	Kind   Kind
	At     time.Time
	Reason string
	// Person is whose takeover begins or ends. LoseControl with none ends anyone's.
	Person string
}

// Check says why an event cannot happen to a session, or is nil.
func Check(s Status, e Event) error {
	rule := rules[e.Kind]
	switch {
	case s.Frozen && rule.frozen == notFrozen:
		return ErrFrozen(s.ID)
	case !slices.Contains(rule.from, s.State), e.Kind == Wake && !s.WakesOnUse():
		return s.ErrNotRunning()
	case s.Control.Person == "":
		return nil
	case rule.takeover == notInTakeover, rule.takeover == ownTakeover && e.Person != "" && e.Person != s.Control.Person:
		return ErrInControl(s.Control)
	}
	return nil
}

// Apply returns the status after an event. If Check refuses that, the status is as it was.
func Apply(s Status, e Event) (Status, error) {
	if err := Check(s, e); err != nil {
		return s, err
	}
	rules[e.Kind].apply(&s, e)
	return s, nil
}

// ReasonShutDown is that of a session that was stopped in place of a pause, and is kept as a paused one is.
const ReasonShutDown = "it was paused without its memory"

// isPutAside reports whether the session is paused, with its memory or without.
func (s Status) isPutAside() bool {
	return s.State == proto.Paused || s.State == proto.Stopped && s.Reason == ReasonShutDown
}

// WakesOnUse reports whether an operation gets a session that has no VM running again.
func (s Status) WakesOnUse() bool {
	sleepsAtLeaseEnd := s.Lease != nil && s.Lease.Then == proto.LeaseSleep
	return s.Rebooting || s.State == proto.Paused && (s.WakeOnUse || s.IdleSeconds > 0 || sleepsAtLeaseEnd)
}

// NewLease is a lease that starts at a time.
func NewLease(seconds int, then proto.LeaseEnd, from time.Time) *proto.Lease {
	return &proto.Lease{Seconds: seconds, Then: then, Until: from.UTC().Add(time.Duration(seconds) * time.Second)}
}

// ErrNotRunning explains why a session has no VM, and how to give it one.
func (s Status) ErrNotRunning() error {
	conflict := func(format string, args ...any) error {
		return proto.Errorf(proto.Conflict, "session %s "+format, append([]any{s.ID}, args...)...)
	}
	switch s.State {
	case proto.Failed:
		return conflict("has failed (%s); restore it from a snapshot, or reboot it from its disk", s.Reason)
	case proto.Lost:
		return conflict("is lost (%s); resume it to go back to its last snapshot or pause", s.Reason)
	case proto.Stopped:
		return conflict("is stopped; resume it to boot it from its disk")
	case proto.Paused:
		return conflict("is paused; resume it first")
	}
	return conflict("is starting; try again")
}

// ErrFrozen is the refusal of what a frozen session may not do.
func ErrFrozen(id string) error {
	return proto.Errorf(proto.Frozen, "session %s is frozen; carrel thaw lets it run again", id)
}

// ErrInControl is the refusal of what must wait for a hand-back.
func ErrInControl(control proto.Control) error {
	return proto.Errorf(proto.HumanInControl,
		"a person (%s) has taken over this session; %s", control.Person, proto.HumanWaitAdvice)
}
