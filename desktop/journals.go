package desktop

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

// JournalQuery selects entries. All is optional.
type JournalQuery struct {
	paging.Page
	Outcome string
	// Last starts so many entries from the end, in place of After.
	Last int
	// Before is a seq, or "end". With it, pages go backwards.
	Before string
	// Ops and Without are names of operations and of their groups.
	Ops, Without []string
}

func (q JournalQuery) filter() (journal.Filter, error) {
	only, badOps := journalledOps(q.Ops)
	without, badWithout := journalledOps(q.Without)
	return journal.Filter{Outcome: q.Outcome, Ops: only, Without: without}, cmp.Or(badOps, badWithout)
}

// journalledOps is the operations that some names stand for. The journal also has some that no caller can ask for.
func journalledOps(names []string) (all []string, _ error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if ops.Named(name) != nil || name == auth.AskEntry {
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
func (q JournalQuery) end() (int64, error) {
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

func parseCursor(text, what string, otherwise int64) (int64, error) {
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, proto.Errorf(proto.Invalid, "after must be %s, not %s", what, proto.Quote(text))
	}
	return int64(n), nil
}

// Journal returns a page of a session's entries. A deleted session is found by its whole id.
func (c *Caller) Journal(ctx context.Context, ref string, query JournalQuery) (proto.Journal, error) {
	id, err := c.idOf(ctx, ref)
	if err != nil {
		return proto.Journal{}, err
	}
	if err := c.auth.Check(ctx, auth.Request{Op: ops.Journal, Session: id}); err != nil {
		return proto.Journal{}, err
	}
	size, badSize := query.Size()
	after, badCursor := parseCursor(query.After, "an entry's seq", 0)
	filter, badFilter := query.filter()
	if err := cmp.Or(badSize, badCursor, badFilter, proto.CheckRange("last", query.Last, 0, 1000)); err != nil {
		return proto.Journal{}, err
	}
	history := c.core.seams.History
	if query.Before != "" {
		before, err := query.end()
		if err != nil {
			return proto.Journal{}, err
		}
		return history.PageBack(ctx, id, filter, before, size)
	}
	if query.Last > 0 {
		if after, err = history.Before(ctx, id, query.Last); err != nil {
			return proto.Journal{}, err
		}
	}
	return history.Page(ctx, id, filter, after, size)
}

// Events emits each entry of the caller's tenant, or of one session, as it begins and as it ends, until ctx ends
// or the policy comes to deny it. It starts after a cursor, or with none from now.
func (c *Caller) Events(ctx context.Context, ref, cursor string, emit func(proto.Event) error) error {
	id, err := c.idOrAny(ctx, ref)
	if err != nil {
		return err
	}
	r := c.auth.Complete(auth.Request{Op: ops.Events, Session: id})
	ctx, done := c.auth.WhileAllowed(ctx, r)
	defer done()
	// A session's own token ends with the session.
	if who := c.auth.Who; who.IsSessionsOwn() {
		own := c.core.Sessions.Get(who.Session)
		if own == nil {
			return identity.ErrUnknown
		}
		ctx, done = own.WhileExists(ctx)
		defer done()
	}
	if err := c.auth.Check(ctx, r); err != nil {
		return err
	}
	after, err := parseCursor(cursor, "an event's cursor", -1)
	if err != nil {
		return err
	}
	return c.core.Journal.Stream(ctx, r.Tenant, id, after, emit)
}

// auditChains signs the head of each of this server's chains that the caller sees, and finds the stored ones.
func (c *Caller) auditChains(ctx context.Context) (heads []proto.AuditHead, stored []StoredChain, err error) {
	// Its own entry makes sure that there is one.
	err = c.auth.Run(ctx, auth.Request{Op: ops.Audit}, func() (err error) {
		if heads, err = c.core.Journal.Heads(); err != nil {
			return err
		}
		heads = slices.DeleteFunc(heads, func(head proto.AuditHead) bool { return !c.auth.Sees(head.Tenant) })
		stored, err = c.core.seams.Archive.Chains(ctx, c.auth.OnlyTenant())
		return err
	})
	return heads, stored, err
}

// AuditHeads gives the signed head of each chain that the caller sees.
func (c *Caller) AuditHeads(ctx context.Context) ([]proto.AuditHead, error) {
	heads, stored, err := c.auditChains(ctx)
	for _, chain := range stored {
		heads = append(heads, chain.Head())
	}
	return heads, err
}

// AuditExport emits each chain that the caller sees.
func (c *Caller) AuditExport(ctx context.Context, emit func(proto.AuditLine) error) error {
	ctx, done := c.auth.WhileAllowed(ctx, auth.Request{Op: ops.Audit})
	defer done()
	heads, stored, err := c.auditChains(ctx)
	if err != nil {
		return err
	}
	for _, head := range heads {
		if err := c.core.Journal.Export(ctx, head.Tenant, emit); err != nil {
			return err
		}
	}
	for _, chain := range stored {
		if err := chain.Export(ctx, emit); err != nil {
			return err
		}
	}
	return nil
}
