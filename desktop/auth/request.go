package auth

import (
	"cmp"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Request is one thing that a caller asks for. All but its Op is optional.
type Request struct {
	Op *ops.Op
	// Session is the id of its target.
	Session string
	// Tenant is by default its session's, or else the caller's.
	Tenant string
	// Source is the snapshot whose state it would run.
	Source *snapshot.Manifest
	// Args go in the journal, and Facts to the policy.
	Args  journal.Args
	Facts policy.Facts
	// Implies is another operation that this request amounts to, in place of the one in its row.
	Implies *ops.Op
	// Text is what it gives the guest, which the journal has only if the policy says so. Viewers and a recording may
	// have it if Typed is set.
	Text  string
	Typed bool
	// Result is called after the work, for what the journal keeps of it.
	Result func() journal.Args
	// Refusal is set for one that this caller may not do, for a reason of its own.
	Refusal error
	// PartOfAllowed marks one that another, which has been authorized, entails.
	PartOfAllowed bool

	// policy and user are the session's own. They count if it is not registered here, as while it is being made.
	policy *policy.Policy
	user   guest.User
}

// Complete fills in a request's tenant, and what this node may lack of its session.
func (c *Caller) Complete(r Request) Request {
	p := c.pipeline
	// Without a session's key from the node that made it, the journal here would make another.
	if err := p.Sessions.FetchKey(p.Background.Context(), r.Session); err != nil && proto.CodeOf(err) != proto.NotFound {
		r.Session, r.Refusal = "", err
	}
	if r.Tenant == "" && r.Session != "" {
		holder, _ := p.Stores.Keys.Get(r.Session) // Without one it is the caller's.
		r.Tenant = holder.Tenant
	}
	r.Tenant = cmp.Or(r.Tenant, c.Tenant())
	// Any node of a fleet serves these, and the policy of the snapshot's session holds there too.
	if (r.Op == ops.Fork || r.Op == ops.SnapshotDelete) && r.policy == nil {
		owner, _, err := p.Sessions.LookUp(r.Session)
		r.policy = p.storedPolicy(owner.Record.Policy, "session", r.Session)
		r.Refusal = cmp.Or(r.Refusal, err)
	}
	return r
}

// madeByArg is in each entry of a link or a person's token that an agent made, and names that agent.
const madeByArg = "made_by"

// EntryOf is a complete request as the journal has it.
func (c *Caller) EntryOf(r Request) proto.Entry {
	entry := proto.Entry{
		Tenant: r.Tenant, Session: r.Session, Actor: c.Who.Name, Door: c.Door.name, Op: r.Op.Name, Args: r.Args,
	}
	if c.Who.MayTakeOver() && !c.Who.IsPerson() {
		entry.Args = proto.Merge(r.Args, journal.Args{madeByArg: c.Who.AgentBehind()})
	}
	return entry
}

// IsAgentsInput reports whether an entry is of the agent's keyboard or pointer.
func IsAgentsInput(entry proto.Entry) bool {
	byPerson := identity.IsPersonsName(entry.Actor) && entry.Args[madeByArg] == nil
	// The first release marked a person's input through VNC in this way.
	throughVNC := entry.Args["by"] != nil
	return ops.Named(entry.Op).Is(ops.Pointer) && !byPerson && !throughVNC
}
