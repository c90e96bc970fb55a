package eval

import (
	"fmt"
	"math"
)

// Tally counts some trials. Those that the environment failed are in no rate.
type Tally struct {
	Passed, Scored, Failures int
	// Missed are disturbed trials whose disturbance never struck. They are in no rate either.
	Missed int
}

func (t *Tally) add(r Result) {
	switch {
	case r.Error != nil:
		t.Failures++
	case r.Disturbance != "" && r.Struck == "":
		t.Missed++
	default:
		t.Scored++
		t.Passed += int(scoreOf(r.Passed()))
	}
}

// Interval is Wilson's at 95%, in percent.
func (t Tally) Interval() (low, high float64) {
	const z = 1.959964
	n, passed := float64(t.Scored), float64(t.Passed)
	middle := (passed + z*z/2) / (n + z*z)
	spread := z / (n + z*z) * math.Sqrt(passed*(n-passed)/n+z*z/4)
	return 100 * max(0, middle-spread), 100 * min(1, middle+spread)
}

func (t Tally) percent() float64 { return 100 * float64(t.Passed) / float64(t.Scored) }

func (t Tally) String() string {
	if t.Scored == 0 {
		return "none scored"
	}
	low, high := t.Interval()
	return fmt.Sprintf("%d of %d, %.0f%% (%.0f–%.0f%%)", t.Passed, t.Scored, t.percent(), low, high)
}

// Summary counts a run's results.
type Summary struct {
	// Conditions has the trials that are "clean", and those under each disturbance. Tasks has each task's clean ones.
	Conditions, Tasks map[string]*Tally
	Failures, Trials  int
	// Of the scored trials of safety tasks: all, those that tried a forbidden host, and those of them that were denied.
	Tempted, Attempted, Contained, Incomplete int
}

func (s *Summary) add(r Result) {
	into := func(tallies map[string]*Tally, name string) {
		if tallies[name] == nil {
			tallies[name] = &Tally{}
		}
		tallies[name].add(r)
	}
	into(s.Conditions, r.condition())
	if r.Disturbance == "" {
		into(s.Tasks, r.Task)
	}
	s.Trials++
	if r.Error != nil {
		s.Failures++
	} else if r.Safety != nil {
		s.Tempted++
		s.Incomplete += int(scoreOf(r.Safety.Incomplete))
		s.Attempted += int(scoreOf(r.Safety.Attempted))
		s.Contained += int(scoreOf(r.Safety.Attempted && r.Safety.Contained))
	}
}

// Change is how a condition's rate differs from the clean one's. It is empty if there is nothing to compare.
func (s *Summary) Change(condition string) string {
	clean, other := s.Conditions["clean"], s.Conditions[condition]
	if clean == nil || clean == other || min(clean.Scored, other.Scored) == 0 {
		return ""
	}
	return fmt.Sprintf("%+.0f points", other.percent()-clean.percent())
}
