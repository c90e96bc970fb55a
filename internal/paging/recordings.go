package paging

import (
	"maps"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// CutRecordings cuts a page from some lists. A recording that is in several counts once, as it was last written.
func CutRecordings(page Page, lists ...[]proto.Recording) (_ []proto.Recording, next string, _ error) {
	latest := map[string]proto.Recording{}
	for _, r := range slices.Concat(lists...) {
		if known, isKnown := latest[r.Session]; !isKnown || r.UpdatedAt.After(known.UpdatedAt) {
			latest[r.Session] = r
		}
	}
	return Cut(slices.Collect(maps.Values(latest)), page, func(r proto.Recording) (time.Time, string) {
		return r.StartedAt, r.Session
	})
}
