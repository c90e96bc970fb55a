package kube

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Lists are in order of age, and the API server's are by name. It can, however, select by a number in a label, and
// passing over an object costs it a hundredth of sending one. So a page is read as a span of time that is known to
// have about a page of objects.

// madeLabel has when a session was made, in Unix microseconds. It is a stored format.
const madeLabel = Group + "/made"

// SetMadeAt gives an object its place in the order of age.
func (o *Object[S]) SetMadeAt(at time.Time) {
	if o.Labels == nil {
		o.Labels = map[string]string{}
	}
	o.Labels[madeLabel] = strconv.FormatInt(max(1, at.UnixMicro()), 10)
}

// MadeAt is in Unix microseconds, or 0 for an object that has no such label.
func (o *Object[S]) MadeAt() int64 {
	micros, _ := strconv.ParseInt(o.Labels[madeLabel], 10, 64)
	return micros
}

// Span is from one time up to just before another, in Unix microseconds. 0 leaves an end open. Only the zero Span has
// the objects that lack their time.
type Span struct{ From, To int64 }

func (s Span) selector() string {
	var terms []string
	if s.From > 0 {
		terms = append(terms, fmt.Sprint(madeLabel, ">", s.From-1))
	}
	if s.To > 0 {
		terms = append(terms, fmt.Sprint(madeLabel, "<", s.To))
	}
	return strings.Join(terms, ",")
}

// Steps are the times at which spans start. They only decide how much is read at once, so they may be out of date.
type Steps []int64

// NewSteps divides the times from one on. The first span has a page and a few more, and each of the rest four times as
// many as the last, for a page that takes only some of the objects. The times are in order.
func NewSteps(times []int64, since int64, pageSize int) Steps {
	const spare, growth = 8, 4
	first, _ := slices.BinarySearch(times, since)
	times = times[first:]
	steps := Steps{since}
	for count := pageSize + spare; count < len(times); count *= growth {
		steps = append(steps, times[count])
	}
	return steps
}

// ParseSteps undoes String. It gives none for other text.
func ParseSteps(text string) (steps Steps) {
	for field := range strings.FieldsSeq(text) {
		at, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return nil
		}
		steps = append(steps, at)
	}
	return steps
}

func (s Steps) String() string { return strings.Trim(fmt.Sprint([]int64(s)), "[]") }

// Spans have all the objects from a time on, each once, the oldest first. With no steps there is just the zero Span.
func (s Steps) Spans(since int64) []Span {
	if len(s) == 0 {
		return []Span{{}}
	}
	var spans []Span
	for _, at := range s {
		if at > since {
			spans = append(spans, Span{since, at})
			since = at
		}
	}
	return append(spans, Span{From: since})
}
