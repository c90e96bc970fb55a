package proto

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

// The Check methods here refuse what is wrong with a request whatever the server holds.

const (
	maxSnapshotName = 128
	maxHelpReason   = 2000
)

// Check refuses a create that no server with these limits could make.
func (r CreateSession) Check(limits Limits) error {
	if r.Image != "" && r.Snapshot != "" {
		return Errorf(Invalid, "give image or snapshot, not both")
	}
	if r.Clock == ClockKeep && r.Snapshot == "" {
		return Errorf(Invalid, "clock keep needs a snapshot to keep the time of")
	}
	if err := CheckName("name", r.Name); r.Name != "" && err != nil {
		return err
	}
	return cmp.Or(
		CheckEnv(r.Env),
		CheckLabels(r.Labels),
		CheckClock(r.Clock),
		CheckWait("wait_ms", r.WaitMS, limits),
		CheckRange("ttl_seconds", r.TTLSeconds, 0, MaxSeconds),
		CheckRange("idle_seconds", r.IdleSeconds, 0, MaxSeconds),
	)
}

// Children is how many sessions the fork is to make.
func (r Fork) Children() int {
	if r.Count == nil {
		return 1
	}
	return *r.Count
}

// Check refuses a fork that no server with these limits could make.
func (r Fork) Check(limits Limits) error {
	count := r.Children()
	if count > limits.ForkCount {
		return Errorf(TooLarge, "count %d is past the limit of %d children for one fork", count, limits.ForkCount)
	}
	return cmp.Or(
		CheckRange("count", count, 1, limits.ForkCount),
		CheckLabels(r.Labels),
		CheckClock(r.Clock),
		CheckWait("wait_ms", r.WaitMS, limits),
	)
}

// Check refuses a name that a list could not show.
func (r CreateSnapshot) Check() error {
	if len(r.Name) > maxSnapshotName || strings.ContainsFunc(r.Name, unicode.IsControl) {
		return Errorf(Invalid, "a snapshot's name must be at most %d bytes, with no control characters", maxSnapshotName)
	}
	return nil
}

// Check refuses a restore that names no snapshot, or has a bad clock or wait.
func (r Restore) Check(limits Limits) error {
	if r.Snapshot == "" {
		return Errorf(Invalid, "say which snapshot to restore")
	}
	return cmp.Or(CheckClock(r.Clock), CheckWait("wait_ms", r.WaitMS, limits))
}

// Check refuses a bad name or path, and a hazard that is not known.
func (r WriteVolume) Check() error {
	if err := cmp.Or(CheckName("a volume's name", r.Name), CheckPath("path", r.Path)); err != nil {
		return err
	}
	hazards := []string{HazardExecutable, HazardGitHooks, HazardLinks}
	for _, kept := range r.Keep {
		if !slices.Contains(hazards, kept) {
			return Errorf(Invalid, "keep takes %s, and not %s", strings.Join(hazards, ", "), Quote(kept))
		}
	}
	return nil
}

// Check refuses too long a reason or wait.
func (r AskForHelp) Check(limits Limits) error {
	if len(r.Reason) > maxHelpReason {
		return Errorf(TooLarge, "the reason is past the limit of %d bytes", maxHelpReason)
	}
	return CheckWait("wait_ms", r.WaitMS, limits)
}

// Check refuses a purge that does not choose its sessions in exactly one way.
func (r Purge) Check() error {
	if (r.Session == "") == (len(r.Labels) == 0) || slices.Contains(r.Labels, "") {
		return Errorf(Invalid, "say what to purge: session or labels, and not both")
	}
	return nil
}

// CheckLease refuses a time for which a session cannot be leased.
func CheckLease(seconds int) error { return CheckRange("timeout", seconds, 0, MaxSeconds) }
