package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
)

// Share is the children of a fork that another node is to start. The node that was asked has authorized them.
type Share struct {
	IDs     []string        `json:"ids"`
	Caller  auth.Delegation `json:"caller"`
	Request proto.Fork      `json:"request"`
	Tenant  string          `json:"tenant"`
	Family  string          `json:"family"`
	// Used is what each child's budget starts from.
	Used     proto.Budget     `json:"used"`
	Access   proto.Access     `json:"access"`
	Snapshot string           `json:"snapshot"`
	Uploads  map[string]int64 `json:"uploads"`
}

// divide leaves this server the first of a fork's children, and gives the rest to other nodes, by their names.
func (c *Caller) divide(
	ctx context.Context, request proto.Fork, from parent, children []*session.Pending,
) (here []*session.Pending, shares map[string]Share) {
	here, shares = children, map[string]Share{}
	for node, count := range c.core.seams.Forks.Divide(ctx, len(children), from.hardware) {
		theirs := here[len(here)-count:]
		here = here[:len(here)-count]
		shares[node] = Share{
			IDs:     idsOf(theirs),
			Caller:  c.auth.Delegate(),
			Request: request,
			Tenant:  from.tenant,
			Family:  from.terms.Family,
			Used:    SubjectOf(theirs[0].Session).Account.Own.UsedHere(),
		}
	}
	return here, shares
}

func (c *Caller) startShares(ctx context.Context, from heritage, shares map[string]Share) ([]proto.Session, error) {
	for node, share := range shares {
		share.Access, share.Snapshot, share.Uploads = from.access.stored(), from.snapshot, from.uploads
		shares[node] = share
	}
	return c.core.seams.Forks.StartShares(ctx, from.manifest, shares)
}

// StartShare starts another node's share of a fork from a held manifest, all or none.
func (c *Core) StartShare(ctx context.Context, m *snapshot.Manifest, share Share) (made []proto.Session, err error) {
	granted, err := c.restoreAccess(share.Tenant, share.Access)
	if err != nil {
		return nil, err
	}
	caller := &Caller{c, c.Pipeline.Delegated(share.Caller)}
	children := make([]*session.Pending, len(share.IDs))
	for i, id := range share.IDs {
		children[i] = c.Sessions.PendingWithID(id)
		caller.assign(children[i], share.Tenant, auth.Terms{Family: share.Family, Used: share.Used}, granted.budget)
	}
	defer func() {
		if err != nil {
			abortAll(children)
		}
	}()
	memoryMB := m.Hardware.MemoryMB
	if err := caller.reserveFamily(children, memoryMB, nil); err != nil {
		return nil, err
	}
	if err := c.Sessions.Admit(ctx, memoryMB, proto.Milliseconds(share.Request.WaitMS), children...); err != nil {
		return nil, err
	}
	from := heritage{manifest: m, snapshot: share.Snapshot, access: granted, uploads: share.Uploads}
	if err := caller.startChildren(ctx, share.Request, from, children); err != nil {
		return nil, m.WrapError(err)
	}
	return caller.commitChildren(ctx, m, children)
}
