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

	"github.com/carrel-vm/carrel/desktop/journal"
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
	if err := n.clearLeft(ctx); err != nil {
		return err
	}
	progress, began := n.readProgress(), time.Now()
	for _, tenant := range n.core.Journal.Tenants() {
		for more := true; more; {
			links, head, err := n.core.Journal.Since(ctx, tenant, progress.Chains[tenant])
			if err != nil {
				return err
			}
			if len(links) == 0 {
				break
			}
			if err := n.storeLinks(ctx, head, links); err != nil {
				return err
			}
			last := links[len(links)-1].Record
			progress.Chains[tenant] = last.N
			data, _ := json.Marshal(progress) // They are numbers.
			if err := renameio.WriteFile(filepath.Join(n.core.Config.Home, progressFile), data, 0o600); err != nil {
				return err
			}
			more = last.Time.Before(began)
		}
	}
	return nil
}

// journalProgress is what progressFile has. Its JSON is a stored format.
type journalProgress struct {
	// Chains has each tenant's last link that is in the bucket.
	Chains map[string]int64 `json:"chains"`
}

func (n *Node) readProgress() journalProgress {
	progress := journalProgress{Chains: map[string]int64{}}
	data, _ := os.ReadFile(filepath.Join(n.core.Config.Home, progressFile))
	_ = json.Unmarshal(data, &progress) // Then all is stored again, which does no harm.
	return progress
}

// storedEntry is an entry in a segment. Its JSON is a stored format.
type storedEntry struct {
	proto.Entry
	// Contents has those of its audit records, by their digests. Here they are erased with the rest of the session's.
	Contents map[string]json.RawMessage `json:"contents,omitempty"`
}

// entrySet has entries by their seq.
type entrySet map[int64]proto.Entry

func (set entrySet) inOrder() []proto.Entry {
	return slices.SortedFunc(maps.Values(set), func(a, b proto.Entry) int { return cmp.Compare(a.Seq, b.Seq) })
}

// storeSegments writes one for each session that the links are of, and returns their names by session.
func (n *Node) storeSegments(ctx context.Context, links []journal.Link) (names map[string]string, _ error) {
	const atOnce = 8
	bySession := map[string]map[int64]storedEntry{}
	for _, link := range links {
		entry := link.Entry
		if !kube.IsSessionID(entry.Session) || entry.Erased {
			continue
		}
		if bySession[entry.Session] == nil {
			bySession[entry.Session] = map[int64]storedEntry{}
		}
		contents := proto.Merge(bySession[entry.Session][entry.Seq].Contents, nil)
		if link.Record.Content != nil {
			contents[link.Record.Digest] = link.Record.Content
		}
		bySession[entry.Session][entry.Seq] = storedEntry{entry, contents}
	}
	names = map[string]string{}
	var writes errgroup.Group
	writes.SetLimit(atOnce)
	for session, set := range bySession {
		entries := slices.SortedFunc(maps.Values(set), func(a, b storedEntry) int { return cmp.Compare(a.Seq, b.Seq) })
		// The same entries, with their outcomes, must not take the place of a segment that has others between them.
		unique := fmt.Sprint(n.core.Journal.Now(), "-", n.name)
		name := journalFolder + session + "/" + fmt.Sprintf(segmentName, entries[len(entries)-1].Seq, entries[0].Seq, unique)
		names[session] = name
		writes.Go(func() error { return n.storeSegment(ctx, session, name, entries) })
	}
	return names, writes.Wait()
}

func (n *Node) storeSegment(ctx context.Context, session, name string, entries []storedEntry) error {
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
	return n.bucket.Put(ctx, name, sealed)
}
