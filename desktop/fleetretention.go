package desktop

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/proto"
)

// endMark is an empty object among a session's journal segments, from the first sweep that found the session gone until its key goes.
// Entries can come long after the end, as when its snapshot is deleted, and must not put off the erasure.
const endMark = "ended"

func isEndMark(item objstore.Item) bool { return item.Name == endMark }

// journalIsDue reports whether a session that is gone, and has these in its journal's folder, has been so for an age.
func journalIsDue(items []objstore.Item, age time.Duration) bool {
	silent := true
	for _, item := range items {
		if old := objstore.OlderThan(age)(item); !isEndMark(item) {
			silent = silent && old
		} else if old {
			return true
		}
	}
	return silent
}

// mayHave is false only of a session that is known to be on no node. A node's own notes cannot tell one that ended from one that left.
func (m *member) mayHave(ctx context.Context, session string) bool {
	if m == nil {
		return false
	}
	_, err := m.Sessions.Get(ctx, session)
	return proto.CodeOf(err) != proto.NotFound
}

// keepsJournal reports whether it is too soon to erase the entries of a session that is not on this node.
func (m *member) keepsJournal(ctx context.Context, session string) bool {
	if m == nil {
		return false
	} else if m.svc.byID(session) != nil || m.mayHave(ctx, session) {
		return true
	}
	items, err := m.bucket.List(ctx, journalFolder+session+"/", "")
	return err != nil || !journalIsDue(items, m.svc.Config.Retention.Journal.Duration())
}

// expireJournals removes from the bucket those that are due, and the keys that nothing else needs.
func (m *member) expireJournals(ctx context.Context, live map[string]bool, needsKey func(session string) bool) error {
	if m.svc.Config.Retention.Journal == "" {
		return nil
	}
	all, err := m.bucket.List(ctx, journalFolder, "")
	folders := map[string][]objstore.Item{}
	for _, item := range all {
		session, name, _ := strings.Cut(item.Name, "/")
		folders[session] = append(folders[session], objstore.Item{Name: name, Written: item.Written})
	}
	for session, items := range folders {
		if err != nil {
			break
		} else if !live[session] {
			err = m.expireJournal(ctx, session, items, needsKey(session))
		} else if slices.ContainsFunc(items, isEndMark) {
			// It was marked while it waited for its template.
			err = m.bucket.Delete(ctx, journalFolder+session+"/"+endMark)
		}
	}
	return err
}

// expireJournal is for a session that was not listed.
func (m *member) expireJournal(ctx context.Context, session string, items []objstore.Item, needsKey bool) error {
	folder, marked, due := journalFolder+session+"/", slices.ContainsFunc(items, isEndMark), journalIsDue(items, m.svc.Config.Retention.Journal.Duration())
	if marked && (!due || needsKey && len(items) == 1) {
		return nil
	} else if m.mayHave(ctx, session) {
		return nil // It has been made since.
	} else if !marked {
		if err := m.bucket.Put(ctx, folder+endMark, nil); err != nil || !due {
			return err
		}
	}
	if err := m.bucket.Prune(ctx, folder, func(item objstore.Item) bool { return !isEndMark(item) }); err != nil || needsKey {
		return err
	} else if err := m.bucket.Delete(ctx, keyFolder+session); err != nil {
		return err
	}
	return m.bucket.Delete(ctx, folder+endMark)
}
