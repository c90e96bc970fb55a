package desktop

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// A session's journal is in the bucket as segments: some entries in JSON, under the session's key. An entry that was pending when
// one was written is in a later one again.

const (
	journalFolder  = "journals/"
	segmentPurpose = "journal segment"
	// segmentName has the last seq first, so that a listing can start at a cursor. Then come the first seq and the node.
	segmentName = "%019d-%019d-%s"
	// journalDelay bounds what a node's death takes off the journals.
	journalDelay = 10 * time.Second
	// storedLinksFile, in the state folder, says how much of each tenant's chain has been stored.
	storedLinksFile = "journal-stored.json"
)

func (m *member) storeJournalSoon() {
	select {
	case m.journalDue <- struct{}{}:
	default:
	}
}

func (m *member) keepJournalStored() {
	ctx := m.svc.ctx
	for failing := false; ctx.Err() == nil; {
		select {
		case <-time.After(journalDelay):
		case <-m.journalDue:
			// The operation that asked has yet to write its outcome.
			time.Sleep(shareDelay)
		case <-ctx.Done():
			return
		}
		err := m.storeJournal(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			m.svc.Log.Warn("the journal is not being stored in the bucket", "error", err)
		}
		failing = err != nil
	}
}

// storeJournal writes all that the bucket lacked when it was called.
func (m *member) storeJournal(ctx context.Context) error {
	if err := acquire(ctx, m.storingJournal); err != nil {
		return err
	}
	defer func() { <-m.storingJournal }()
	path, stored, began := filepath.Join(m.svc.Config.Home, storedLinksFile), map[string]int64{}, time.Now()
	data, _ := os.ReadFile(path)
	_ = json.Unmarshal(data, &stored) // Then all is stored again, which does no harm.
	for _, tenant := range m.svc.journal.Tenants() {
		for more := true; more; {
			entries, last, err := m.svc.journal.Since(ctx, tenant, stored[tenant])
			if err != nil {
				return err
			} else if len(entries) == 0 {
				break
			}
			stored[tenant], more = last, entries[len(entries)-1].Time.Before(began)
			data, _ = json.Marshal(stored) // They are numbers.
			if err := m.storeSegments(ctx, entries); err != nil {
				return err
			} else if err := renameio.WriteFile(path, data, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *member) storeSegments(ctx context.Context, entries []proto.Entry) error {
	bySession := map[string]map[int64]proto.Entry{}
	for _, entry := range entries {
		if !kube.IsSessionID(entry.Session) || entry.Erased {
			continue
		} else if bySession[entry.Session] == nil {
			bySession[entry.Session] = map[int64]proto.Entry{}
		}
		bySession[entry.Session][entry.Seq] = entry
	}
	var writes errgroup.Group
	writes.SetLimit(8)
	for session, bySeq := range bySession {
		writes.Go(func() error {
			segment := inOrder(bySeq)
			data, _ := json.Marshal(segment) // They have just been decoded.
			sealed, err := m.svc.ring.Seal(session, segmentPurpose, data)
			if proto.CodeOf(err) == proto.NotFound {
				return nil // It has been purged.
			} else if err == nil && m.svc.byID(session) == nil {
				err = m.storeKey(ctx, session) // It may never have started.
			}
			if err != nil {
				return err
			}
			// The same entries, with their outcomes, must not take the place of a segment that has others between them.
			name := fmt.Sprintf(segmentName, segment[len(segment)-1].Seq, segment[0].Seq, fmt.Sprint(m.svc.journal.Now(), "-", m.name))
			return m.bucket.Put(ctx, journalFolder+session+"/"+name, sealed)
		})
	}
	return writes.Wait()
}

func inOrder(bySeq map[int64]proto.Entry) []proto.Entry {
	return slices.SortedFunc(maps.Values(bySeq), func(a, b proto.Entry) int { return cmp.Compare(a.Seq, b.Seq) })
}

// journalPage is a page of a session's entries, on whichever nodes they were made.
func (s *Service) journalPage(ctx context.Context, session, outcome string, after int64, limit int) (proto.Journal, error) {
	if !s.fleet.hasBeenElsewhere(session) {
		return s.journal.Page(ctx, session, outcome, after, limit)
	}
	page := proto.Journal{Entries: []proto.Entry{}}
	for len(page.Entries) < limit {
		entries, more, err := s.fleet.entriesAfter(ctx, session, after, limit)
		if page.Next = ""; err != nil {
			return page, err
		}
		for _, entry := range entries {
			if len(page.Entries) == limit {
				more = true
				break
			} else if after = entry.Seq; outcome == "" || entry.Outcome == outcome {
				page.Entries = append(page.Entries, entry)
			}
		}
		if !more {
			break
		}
		page.Next = strconv.FormatInt(after, 10)
	}
	return page, nil
}

// journalBefore is the seq after which a session has at most count entries.
func (s *Service) journalBefore(ctx context.Context, session string, count int) (int64, error) {
	if !s.fleet.hasBeenElsewhere(session) {
		return s.journal.Before(ctx, session, count)
	}
	segments, err := s.fleet.segments(ctx, session, 0)
	// Each segment has an entry or the outcome of one, so the wanted ones are in the last few.
	var seqs []int64
	after := int64(0)
	if skipped := len(segments) - 2*(count+1); skipped > 0 {
		after = segments[skipped-1].last
	}
	for more := true; more && err == nil; {
		var entries []proto.Entry
		entries, more, err = s.fleet.entriesAfter(ctx, session, after, 1000)
		for _, entry := range entries {
			after, seqs = entry.Seq, append(seqs, entry.Seq)
		}
	}
	if len(seqs) <= count {
		return 0, err
	}
	return seqs[len(seqs)-count-1], err
}

func (m *member) hasBeenElsewhere(session string) bool {
	if m == nil {
		return false
	}
	s := m.svc.byID(session)
	return s == nil || s.visiting.Load() || s.record().Epoch > 1
}

type segment struct {
	name        string
	first, last int64
}

// segments lists those that have an entry after a seq, by their last.
func (m *member) segments(ctx context.Context, session string, after int64) (segments []segment, _ error) {
	folder := journalFolder + session + "/"
	items, err := m.bucket.List(ctx, folder, fmt.Sprintf("%019d", after))
	for _, item := range items {
		found := segment{name: folder + item.Name}
		if _, err := fmt.Sscanf(item.Name, "%d-%d-", &found.last, &found.first); err == nil && found.last > after {
			segments = append(segments, found)
		}
	}
	return segments, err
}

// entriesAfter merges the stored entries with this node's own. It gives at least one if there are any, and about so many.
func (m *member) entriesAfter(ctx context.Context, session string, after int64, count int) (_ []proto.Entry, more bool, err error) {
	own, err := m.svc.journal.Page(ctx, session, "", after, count)
	if err != nil {
		return nil, false, err
	}
	segments, err := m.segments(ctx, session, after)
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.first, b.first) })
	// Past upTo, there may be entries that have not been read.
	bySeq, upTo := map[int64]proto.Entry{}, int64(1<<63-1)
	if own.Next != "" {
		upTo, more = own.Entries[len(own.Entries)-1].Seq, true
	}
	for i := 0; i < len(segments) && err == nil && segments[i].first <= upTo; i++ {
		if err = m.readSegment(ctx, session, segments[i].name, after, bySeq); len(bySeq) > count {
			upTo, more = min(upTo, slices.Sorted(maps.Keys(bySeq))[count-1]), true
		}
	}
	for _, entry := range own.Entries {
		if _, stored := bySeq[entry.Seq]; !stored || !entry.Erased {
			bySeq[entry.Seq] = entry
		}
	}
	return slices.DeleteFunc(inOrder(bySeq), func(e proto.Entry) bool { return e.Seq > upTo }), more, err
}

func (m *member) readSegment(ctx context.Context, session, name string, after int64, into map[int64]proto.Entry) error {
	data, err := m.bucket.Get(ctx, name)
	if err == nil {
		data, err = m.svc.ring.Unseal(session, segmentPurpose, data)
	}
	var entries []proto.Entry
	if proto.CodeOf(err) == proto.NotFound {
		return nil // It has been purged, or has expired.
	} else if err == nil {
		err = json.Unmarshal(data, &entries)
	}
	for _, entry := range entries {
		if _, known := into[entry.Seq]; entry.Seq <= after || known && entry.Outcome == proto.OutcomePending {
			continue
		} else if entry.Outcome == proto.OutcomePending {
			// Its node has stored no outcome, and may never.
			entry.Outcome = string(proto.OutcomeUnknown)
		}
		into[entry.Seq] = entry
	}
	return err
}
