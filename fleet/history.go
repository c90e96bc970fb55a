package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/proto"
)

// history implements desktop.History. It merges the segments in the bucket with this node's own entries.
type history struct{ *Node }

func (h history) FetchKey(ctx context.Context, session string) error { return h.fetchKey(ctx, session) }

// isAllHere reports whether a session has only ever been on this node.
func (h history) isAllHere(id string) bool {
	s := h.core.Sessions.Get(id)
	return s != nil && !s.Owner().IsRemote() && s.Record().Epoch <= 1
}

func (h history) Page(
	ctx context.Context, session string, filter journal.Filter, after int64, limit int,
) (proto.Journal, error) {
	if h.isAllHere(session) {
		return h.core.Journal.Page(ctx, session, filter, after, limit)
	}
	page := proto.Journal{Entries: []proto.Entry{}}
	for len(page.Entries) < limit {
		entries, more, err := h.entriesAfter(ctx, session, after, limit)
		if err != nil {
			return proto.Journal{}, err
		}
		for _, entry := range entries {
			if len(page.Entries) == limit {
				more = true
				break
			}
			after = entry.Seq
			if filter.Keeps(entry) {
				page.Entries = append(page.Entries, entry)
			}
		}
		if !more {
			return page, nil
		}
	}
	page.Next = strconv.FormatInt(after, 10)
	return page, nil
}

// segmentsPerStep is how far a page that goes backwards reaches at a time, since segments are read forwards.
const segmentsPerStep = 16

func (h history) PageBack(
	ctx context.Context, session string, filter journal.Filter, before int64, limit int,
) (proto.Journal, error) {
	if h.isAllHere(session) {
		return h.core.Journal.PageBack(ctx, session, filter, before, limit)
	}
	segments, err := h.segments(ctx, session, 0)
	if err != nil {
		return proto.Journal{}, err
	}
	segments = slices.DeleteFunc(segments, func(s segment) bool { return s.last >= before })
	page := proto.Journal{Entries: []proto.Entry{}}
	for before > 1 && len(page.Entries) <= limit {
		segments = segments[:max(0, len(segments)-segmentsPerStep)]
		after := int64(0)
		if len(segments) > 0 {
			after = segments[len(segments)-1].last
		}
		earlier, err := h.lastBetween(ctx, session, filter, after, before, limit+1)
		if err != nil {
			return proto.Journal{}, err
		}
		page.Entries, before = append(earlier, page.Entries...), after+1
	}
	if extra := len(page.Entries) - limit; extra > 0 {
		page.Entries = page.Entries[extra:]
		page.Next = strconv.FormatInt(page.Entries[0].Seq, 10)
	}
	return page, nil
}

// lastBetween gives the last so many entries that lie between two seqs and pass a filter.
func (h history) lastBetween(
	ctx context.Context, session string, filter journal.Filter, after, before int64, count int,
) ([]proto.Entry, error) {
	kept := []proto.Entry{}
	for after < before {
		entries, more, err := h.entriesAfter(ctx, session, after, 1000)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			after = entry.Seq
			if entry.Seq < before && filter.Keeps(entry) {
				kept = append(kept, entry)
			}
		}
		kept = kept[max(0, len(kept)-count):]
		if !more {
			break
		}
	}
	return kept, nil
}

func (h history) Before(ctx context.Context, session string, count int) (int64, error) {
	if h.isAllHere(session) {
		return h.core.Journal.Before(ctx, session, count)
	}
	segments, err := h.segments(ctx, session, 0)
	if err != nil {
		return 0, err
	}
	// Each segment has an entry or the outcome of one, so the wanted ones are in the last few.
	after := int64(0)
	if skipped := len(segments) - 2*(count+1); skipped > 0 {
		after = segments[skipped-1].last
	}
	var seqs []int64
	for more := true; more; {
		var entries []proto.Entry
		if entries, more, err = h.entriesAfter(ctx, session, after, 1000); err != nil {
			return 0, err
		}
		for _, entry := range entries {
			after = entry.Seq
			seqs = append(seqs, entry.Seq)
		}
	}
	if len(seqs) <= count {
		return 0, nil
	}
	return seqs[len(seqs)-count-1], nil
}

type segment struct {
	name        string
	first, last int64
}

// segments lists those that have an entry after a seq, by their last.
func (h history) segments(ctx context.Context, session string, after int64) (segments []segment, _ error) {
	folder := journalFolder + session + "/"
	items, err := h.bucket.List(ctx, folder, fmt.Sprintf("%019d", after))
	for _, item := range items {
		found := segment{name: folder + item.Name}
		if _, err := fmt.Sscanf(item.Name, "%d-%d-", &found.last, &found.first); err == nil && found.last > after {
			segments = append(segments, found)
		}
	}
	return segments, err
}

// entriesAfter gives at least one entry if there are any, and about so many.
func (h history) entriesAfter(
	ctx context.Context,
	session string,
	after int64,
	count int,
) (_ []proto.Entry, more bool, _ error) {
	own, err := h.core.Journal.Page(ctx, session, journal.Filter{}, after, count)
	if err != nil {
		return nil, false, err
	}
	segments, err := h.segments(ctx, session, after)
	if err != nil {
		return nil, false, err
	}
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.first, b.first) })
	// Past upTo, there may be entries that have not been read.
	set, upTo := entrySet{}, int64(math.MaxInt64)
	if own.Next != "" {
		upTo, more = own.Entries[len(own.Entries)-1].Seq, true
	}
	for _, next := range segments {
		if next.first > upTo {
			break
		}
		stored, err := h.readSegment(ctx, session, next.name)
		if err != nil {
			return nil, false, err
		}
		set.addStored(stored, after)
		if len(set) > count {
			upTo, more = min(upTo, slices.Sorted(maps.Keys(set))[count-1]), true
		}
	}
	for _, entry := range own.Entries {
		if _, stored := set[entry.Seq]; !stored || !entry.Erased {
			set[entry.Seq] = entry
		}
	}
	return slices.DeleteFunc(set.inOrder(), func(e proto.Entry) bool { return e.Seq > upTo }), more, nil
}

// readSegment gives nothing for one that has been purged, or has expired.
func (n *Node) readSegment(ctx context.Context, session, name string) (entries []storedEntry, _ error) {
	data, err := n.bucket.Get(ctx, name)
	if err == nil {
		data, err = n.core.Stores.Keys.Unseal(session, segmentPurpose, data)
	}
	if proto.CodeOf(err) == proto.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(data, &entries)
	return entries, err
}

// addStored adds a segment's entries that come after a seq. An entry with its outcome takes the place of one without.
func (set entrySet) addStored(entries []storedEntry, after int64) {
	for _, entry := range entries {
		_, known := set[entry.Seq]
		isPending := entry.Outcome == proto.OutcomePending
		if entry.Seq <= after || known && isPending {
			continue
		}
		if isPending {
			// Its node has stored no outcome, and may never.
			entry.Outcome = string(proto.OutcomeUnknown)
		}
		set[entry.Seq] = entry.Entry
	}
}
