package journal

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

// AskEntry is the operation of the entry for a wait for approval.
const AskEntry = "ask"

// mostInPage bounds a page, and how far from the end a query may start.
const mostInPage = 1000

// Pages reads sessions' entries, wherever they are kept.
type Pages interface {
	// Page gives the entries after a seq, and PageBack those just before one.
	Page(ctx context.Context, session string, filter Filter, after int64, limit int) (proto.Journal, error)
	PageBack(ctx context.Context, session string, filter Filter, before int64, limit int) (proto.Journal, error)
	// Before is the seq after which a session has at most count entries.
	Before(ctx context.Context, session string, count int) (int64, error)
}

// Query selects entries. All is optional.
type Query struct {
	paging.Page
	Outcome string
	// Last starts so many entries from the end, in place of After.
	Last int
	// Before is a seq, or "end". With it, pages go backwards.
	Before string
	// Ops and Without are names of operations and of their groups.
	Ops, Without []string
}

// Read checks the query, and gives its page of a session's entries.
func (q Query) Read(ctx context.Context, pages Pages, session string) (proto.Journal, error) {
	size, badSize := q.Size()
	after, badCursor := ParseCursor(q.After, "an entry's seq", 0)
	filter, badFilter := q.filter()
	err := cmp.Or(badSize, badCursor, badFilter, proto.CheckRange("last", q.Last, 0, mostInPage))
	if err != nil {
		return proto.Journal{}, err
	}
	if q.Before != "" {
		before, err := q.end()
		if err != nil {
			return proto.Journal{}, err
		}
		return pages.PageBack(ctx, session, filter, before, size)
	}
	if q.Last > 0 {
		if after, err = pages.Before(ctx, session, q.Last); err != nil {
			return proto.Journal{}, err
		}
	}
	return pages.Page(ctx, session, filter, after, size)
}

func (q Query) filter() (Filter, error) {
	only, badOps := journalledOps(q.Ops)
	without, badWithout := journalledOps(q.Without)
	return Filter{Outcome: q.Outcome, Ops: only, Without: without}, cmp.Or(badOps, badWithout)
}

// journalledOps is the operations that some names stand for. The journal also has some that no caller can ask for.
func journalledOps(names []string) (all []string, _ error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if ops.Named(name) != nil || name == AskEntry {
			all = append(all, name)
			continue
		}
		members, err := ops.Members(name)
		if err != nil {
			return nil, proto.Errorf(proto.Invalid, "%v", err)
		}
		all = append(all, members...)
	}
	return all, nil
}

// end is the seq before which a page that goes backwards lies.
func (q Query) end() (int64, error) {
	if q.After != "" || q.Last != 0 {
		return 0, proto.Errorf(proto.Invalid, "before goes with neither after nor last")
	}
	if q.Before == "end" {
		return math.MaxInt64, nil
	}
	seq, err := strconv.ParseUint(q.Before, 10, 63)
	if err != nil {
		return 0, proto.Errorf(proto.Invalid, "before must be an entry's seq, or end, not %s", proto.Quote(q.Before))
	}
	return int64(seq), nil
}

// ParseCursor reads the number that a page or a stream starts after. what names it in an error.
func ParseCursor(text, what string, otherwise int64) (int64, error) {
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, proto.Errorf(proto.Invalid, "after must be %s, not %s", what, proto.Quote(text))
	}
	return int64(n), nil
}

// Each visits all of a session's entries, oldest first, up to the first error.
func Each(ctx context.Context, pages Pages, session string, visit func(proto.Entry) error) error {
	for after, more := int64(0), true; more; {
		page, err := pages.Page(ctx, session, Filter{}, after, mostInPage)
		if err != nil {
			return err
		}
		for _, entry := range page.Entries {
			after = entry.Seq
			if err := visit(entry); err != nil {
				return err
			}
		}
		more = page.Next != ""
	}
	return nil
}
