package desktop

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

// JournalQuery selects entries. All is optional.
type JournalQuery struct {
	paging.Page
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
	if err := c.auth.Check(ctx, auth.Request{Op: ops.Journal, Session: id}); err != nil {
		return proto.Journal{}, err
	}
	size, badSize := query.Size()
	after, badCursor := parseCursor(query.After, "an entry's seq", 0)
	if err := cmp.Or(badSize, badCursor, proto.CheckRange("last", query.Last, 0, 1000)); err != nil {
		return proto.Journal{}, err
	}
	history := c.core.seams.History
	if query.Last > 0 {
		if after, err = history.Before(ctx, id, query.Last); err != nil {
			return proto.Journal{}, err
		}
	}
	return history.Page(ctx, id, query.Outcome, after, size)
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

// AuditHeads signs the head of each chain that the caller sees.
func (c *Caller) AuditHeads(ctx context.Context) (heads []proto.AuditHead, err error) {
	// Its own entry makes sure that there is one.
	err = c.auth.Run(ctx, auth.Request{Op: ops.Audit}, func() (err error) {
		heads, err = c.core.Journal.Heads()
		heads = slices.DeleteFunc(heads, func(head proto.AuditHead) bool { return !c.auth.Sees(head.Tenant) })
		return err
	})
	return heads, err
}

// AuditExport emits each chain that the caller sees.
func (c *Caller) AuditExport(ctx context.Context, emit func(proto.AuditLine) error) error {
	ctx, done := c.auth.WhileAllowed(ctx, auth.Request{Op: ops.Audit})
	defer done()
	heads, err := c.AuditHeads(ctx)
	if err != nil {
		return err
	}
	for _, head := range heads {
		if err := c.core.Journal.Export(ctx, head.Tenant, emit); err != nil {
			return err
		}
	}
	return nil
}
