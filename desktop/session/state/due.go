package state

import (
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// AbsenceLimit is how long a person who has no view of the screen open keeps control.
const AbsenceLimit = 5 * time.Minute

// Usage is what is known of a session beside its record.
type Usage struct {
	// LastUsed is when its last operation ended, or now while one is under way.
	LastUsed time.Time
	// CommandEnded is set once no one waits for a one-shot session's command.
	CommandEnded bool
	// PersonSeen is when whoever has control last had a view open. PersonLapsed means that their credential has ended.
	PersonSeen   time.Time
	PersonLapsed bool
}

// Due returns the next thing that the server is to do to a session unasked, and when. If several are due by now, it
// returns the gravest. What Check refuses is not due, so it waits for the thaw or the hand-back.
func Due(s Status, u Usage, now time.Time) (Event, time.Time) {
	var next Event
	for _, e := range timed(s, u, now) {
		if Check(s, e) != nil {
			continue
		}
		if !e.At.After(now) {
			return e, e.At
		}
		if next.Kind == None || e.At.Before(next.At) {
			next = e
		}
	}
	return next, next.At
}

// timed lists the events that have a time, gravest first.
func timed(s Status, u Usage, now time.Time) (events []Event) {
	add := func(kind Kind, at time.Time, reason string) {
		events = append(events, Event{Kind: kind, At: at, Reason: reason, Person: s.Control.Person})
	}
	if s.OneShot && u.CommandEnded {
		add(Expire, now, "one shot")
	}
	if s.ExpiresAt != nil {
		add(Expire, *s.ExpiresAt, "ttl")
	}
	if s.Lease != nil && s.Lease.Then == proto.LeaseDelete && !s.isPutAside() {
		add(Expire, s.Lease.Until, "lease")
	}
	if s.Rebooting {
		add(Reboot, now, "it was cut off")
	}
	if s.Lease != nil && s.Lease.Then != proto.LeaseDelete {
		add(LeaseEnd, s.Lease.Until, "lease")
	}
	if s.Control.Person != "" && u.PersonLapsed {
		add(LoseControl, now, "credential ended")
	}
	if s.Control.Person != "" {
		seen := u.PersonSeen
		if since := s.Control.Since; since != nil && since.After(seen) {
			seen = *since
		}
		add(LoseControl, seen.Add(AbsenceLimit), "absent")
	}
	if s.IdleSeconds > 0 {
		add(Idle, u.LastUsed.Add(time.Duration(s.IdleSeconds)*time.Second), "idle")
	}
	return events
}
