package desktop

import (
	"cmp"
	"context"
	"strconv"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

// JournalQuery selects entries. All is optional.
type JournalQuery struct {
	Page
	Outcome string
	// Last starts so many entries from the end, in place of After.
	Last int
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
	limit, badLimit := query.limit()
	after, badCursor := parseCursor(query.After, "an entry's seq", 0)
	if err = cmp.Or(c.allow(ctx, operation{session: id, kind: ops.Journal}), badLimit, badCursor, checkRange("last", query.Last, 0, 1000)); err == nil && query.Last > 0 {
		after, err = c.svc.journalBefore(ctx, id, query.Last)
	}
	if err != nil {
		return proto.Journal{}, err
	}
	return c.svc.journalPage(ctx, id, query.Outcome, after, limit)
}

// Events emits each entry of the caller's tenant, or of one session, as it begins and as it ends, until ctx ends
// or the policy comes to deny it. It starts after a cursor, or with none from now.
func (c *Caller) Events(ctx context.Context, ref, cursor string, emit func(proto.Event) error) error {
	id, err := c.idOrAny(ctx, ref)
	if err != nil {
		return err
	}
	op := c.placed(operation{session: id, kind: ops.Events})
	ctx, done := c.whileAllowed(ctx, op)
	defer done()
	// A session's own token ends with the session.
	if c.who.IsSessionsOwn() {
		s := c.svc.byID(c.who.Session)
		if s == nil {
			return identity.ErrUnknown
		}
		ctx, done = s.whileExists(ctx)
		defer done()
	}
	after, err := parseCursor(cursor, "an event's cursor", -1)
	if err := cmp.Or(c.allow(ctx, op), err); err != nil {
		return err
	}
	return c.svc.journal.Stream(ctx, op.tenant, id, after, emit)
}

// AuditHeads signs the head of each chain that the caller sees.
func (c *Caller) AuditHeads(ctx context.Context) (heads []proto.AuditHead, err error) {
	// Its own entry makes sure that there is one.
	err = c.pass(ctx, operation{kind: ops.Audit}, func() error {
		all, err := c.svc.journal.Heads()
		for _, head := range all {
			if c.sees(head.Tenant) {
				heads = append(heads, head)
			}
		}
		return err
	})
	return heads, err
}

// AuditExport emits each chain that the caller sees.
func (c *Caller) AuditExport(ctx context.Context, emit func(proto.AuditLine) error) error {
	ctx, done := c.whileAllowed(ctx, operation{kind: ops.Audit})
	defer done()
	heads, err := c.AuditHeads(ctx)
	for i := 0; i < len(heads) && err == nil; i++ {
		err = c.svc.journal.Export(ctx, heads[i].Tenant, emit)
	}
	return err
}
