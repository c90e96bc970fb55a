package journal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/audit"
)

// On a node of a fleet, an entry's seq and an event's cursor are times, in microseconds. So they keep their order as a
// session moves, and one cursor does for the streams of all nodes.

// nodeHeartbeat is how far a stream that is being merged with others may hold them up.
const nodeHeartbeat = 200 * time.Millisecond

// next is the seq for a new entry. It is called with mu held.
func (j *Journal) next() int64 {
	if j.Node == "" {
		return j.seq + 1
	}
	j.seq = max(j.seq+1, time.Now().UnixMicro())
	return j.seq
}

// Now is a cursor that all later entries come after.
func (j *Journal) Now() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.next()
}

// After makes all later entries come after another node's Now, whatever the two clocks say.
func (j *Journal) After(seq int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.seq = max(j.seq, seq)
}

func (j *Journal) cursorOf(r row) int64 {
	if j.Node == "" {
		return r.N
	}
	return r.Seq + r.DurationNS/int64(time.Microsecond)
}

// position is the end of a tenant's chain, with its cursor, and a channel that is closed when it next grows.
func (j *Journal) position(tenant string) (head proto.AuditHead, cursor int64, grown <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	head, grown = j.tipLocked(tenant)
	if j.Node == "" {
		return head, head.N, grown
	}
	return head, j.next(), grown
}

// linkAt is the last link up to a cursor.
func (j *Journal) linkAt(ctx context.Context, head proto.AuditHead, cursor int64) (n int64, err error) {
	if j.Node == "" {
		if cursor > head.N {
			err = proto.Errorf(proto.Invalid, "the cursor %d is past the last event, %d", cursor, head.N)
		}
		return cursor, err
	}
	found := sort.Search(int(head.N-head.Start), func(i int) bool {
		links, failure := j.links(ctx, head.Tenant, "", head.Start+int64(i), head.Start+int64(i)+1)
		if failure != nil {
			err = failure
		}
		return len(links) > 0 && j.cursorOf(links[0]) > cursor
	})
	return head.Start + int64(found), err
}

// Tenants lists those that have a chain.
func (j *Journal) Tenants() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Sorted(maps.Keys(j.chains))
}

// Link is a record of a chain, with its entry as that then was.
type Link struct {
	Record proto.AuditRecord
	Entry  proto.Entry
}

// Since gives a bounded number of a tenant's links after one, and the chain's head. All have reached the disk, so no
// power cut can lead to other links in their places.
func (j *Journal) Since(ctx context.Context, tenant string, after int64) (links []Link, head proto.AuditHead, err error) {
	const most = 20 * linksAtOnce
	if head, err = j.Head(tenant); err != nil {
		return nil, head, err
	}
	for size := 0; len(links) < most && size < maxPageBytes; {
		page, err := j.links(ctx, tenant, "", after, head.N)
		if err != nil || len(page) == 0 {
			return links, head, err
		}
		for _, r := range page {
			record, badRecord := j.exported(r)
			entry, badEntry := j.entryOf(r)
			if err := cmp.Or(badRecord, badEntry); err != nil {
				return nil, head, err
			}
			links = append(links, Link{record, entry})
			after = r.N
			size += len(r.content) + len(r.result)
		}
	}
	return links, head, nil
}

// SignText signs with the heads' key, which all nodes share, for a node that is down.
func (j *Journal) SignText(text []byte) proto.Signed { return audit.Sign(j.key, text) }
