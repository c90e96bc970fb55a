package desktop

import (
	"context"
	"slices"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/proto"
)

// Journal returns a page of a session's entries. A deleted session is found by its whole id.
func (c *Caller) Journal(ctx context.Context, ref string, query journal.Query) (proto.Journal, error) {
	id, err := c.idOf(ctx, ref)
	if err != nil {
		return proto.Journal{}, err
	}
	if err := c.auth.Check(ctx, auth.Request{Op: ops.Journal, Session: id}); err != nil {
		return proto.Journal{}, err
	}
	return query.Read(ctx, c.core.seams.History, id)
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
	after, err := journal.ParseCursor(cursor, "an event's cursor", -1)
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
