package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// A session's journal is in the bucket as segments: some entries in JSON, under the session's key. An entry that was
// pending when one was written is in a later one again.
const (
	journalFolder = "journals/"
	// segmentPurpose is part of the encryption, and must not change.
	segmentPurpose = "journal segment"
	// segmentName has the last seq first, so that a listing can start at a cursor. Then come the first seq and the node.
	segmentName = "%019d-%019d-%s"
	// journalDelay bounds what a node's death takes off the journals.
	journalDelay = 10 * time.Second
	// progressFile, in the state folder, says how much of each tenant's chain has been stored.
	progressFile = "journal-stored.json"
)

func (n *Node) storeJournalSoon() {
	select {
	case n.journalDue <- struct{}{}:
	default:
	}
}

func (n *Node) keepJournalStored() {
	ctx := n.ctx()
	for failing := false; ; {
		select {
		case <-time.After(journalDelay):
		case <-n.journalDue:
			// The operation that asked has yet to write its outcome.
			_ = background.Sleep(ctx, publishDelay)
		case <-ctx.Done():
			return
		}
		err := n.storeJournal(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			n.core.Log.Warn("the journal is not being stored in the bucket", "error", err)
		}
		failing = err != nil
	}
}

// storeJournal writes all that the bucket lacked when it was called.
func (n *Node) storeJournal(ctx context.Context) error {
	if err := n.storingJournal.Acquire(ctx); err != nil {
		return err
	}
	defer n.storingJournal.Release()
	path, began := filepath.Join(n.core.Config.Home, progressFile), time.Now()
	progress := map[string]int64{}
	data, _ := os.ReadFile(path)
	_ = json.Unmarshal(data, &progress) // Then all is stored again, which does no harm.
	for _, tenant := range n.core.Journal.Tenants() {
		for more := true; more; {
			entries, last, err := n.core.Journal.Since(ctx, tenant, progress[tenant])
			if err != nil {
				return err
			}
			if len(entries) == 0 {
				break
			}
			if err := n.storeSegments(ctx, entries); err != nil {
				return err
			}
			progress[tenant] = last
			data, _ = json.Marshal(progress) // They are numbers.
			if err := renameio.WriteFile(path, data, 0o600); err != nil {
				return err
			}
			more = entries[len(entries)-1].Time.Before(began)
		}
	}
	return nil
}

// entrySet has entries by their seq.
type entrySet map[int64]proto.Entry

func (set entrySet) inOrder() []proto.Entry {
	return slices.SortedFunc(maps.Values(set), func(a, b proto.Entry) int { return cmp.Compare(a.Seq, b.Seq) })
}

// storeSegments writes one for each session that the entries are of.
func (n *Node) storeSegments(ctx context.Context, entries []proto.Entry) error {
	const atOnce = 8
	bySession := map[string]entrySet{}
	for _, entry := range entries {
		if !kube.IsSessionID(entry.Session) || entry.Erased {
			continue
		}
		if bySession[entry.Session] == nil {
			bySession[entry.Session] = entrySet{}
		}
		bySession[entry.Session][entry.Seq] = entry
	}
	var writes errgroup.Group
	writes.SetLimit(atOnce)
	for session, set := range bySession {
		writes.Go(func() error { return n.storeSegment(ctx, session, set.inOrder()) })
	}
	return writes.Wait()
}

func (n *Node) storeSegment(ctx context.Context, session string, entries []proto.Entry) error {
	data, _ := json.Marshal(entries) // They have just been decoded.
	sealed, err := n.core.Stores.Keys.Seal(session, segmentPurpose, data)
	if proto.CodeOf(err) == proto.NotFound {
		return nil // It has been purged.
	}
	if err != nil {
		return err
	}
	// One that is not registered may never have started, and then its key has not been stored.
	if n.core.Sessions.Get(session) == nil {
		if err := n.storeKey(ctx, session); err != nil {
			return err
		}
	}
	// The same entries, with their outcomes, must not take the place of a segment that has others between them.
	unique := fmt.Sprint(n.core.Journal.Now(), "-", n.name)
	name := fmt.Sprintf(segmentName, entries[len(entries)-1].Seq, entries[0].Seq, unique)
	return n.bucket.Put(ctx, journalFolder+session+"/"+name, sealed)
}
