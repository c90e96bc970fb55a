package auth

import (
	"cmp"
	"context"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/proto"
)

// Caller is someone whose credential has been checked.
type Caller struct {
	pipeline *Pipeline
	Who      identity.Identity
	Door     Door
	// only is the one tenant that it sees. It is empty for an operator who has named none.
	only string
}

// Credential is what a request says of who sent it.
type Credential struct {
	// Text is a bearer token, or with IsLink a link's credential.
	Text   string
	IsLink bool
	// Tenant and Browser are optional.
	Tenant, Browser string
}

// Authenticate checks a credential.
func (p *Pipeline) Authenticate(ctx context.Context, door Door, given Credential) (*Caller, error) {
	who, err := p.identify(ctx, given)
	if err == nil {
		err = door.admit(who)
	}
	if err != nil {
		p.Telemetry.Stranger()
		return nil, err
	}
	only, err := tenantSeenBy(who, given.Tenant)
	if err != nil {
		return nil, err
	}
	return &Caller{pipeline: p, Who: who, Door: door, only: only}, nil
}

func (p *Pipeline) identify(ctx context.Context, given Credential) (identity.Identity, error) {
	if given.IsLink {
		who, err := p.Keys.Links.Check(given.Text)
		if err == nil && given.Browser != "" {
			who.Browser, err = given.Browser, proto.CheckName("the browser's name", given.Browser)
		}
		return who, err
	}
	if subject := p.Sessions.Subject(identity.SessionOf(given.Text)); subject != nil {
		return subject.checkToken(given.Text)
	}
	return p.Keys.Check(ctx, given.Text)
}

// tenantSeenBy checks the tenant that a request names, if any. An operator may choose one, and otherwise sees all.
func tenantSeenBy(who identity.Identity, named string) (string, error) {
	switch {
	case who.IsOperator() && named == "":
		return "", nil
	case who.IsOperator():
		return named, proto.CheckName("the tenant", named)
	case named != "" && named != who.Tenant:
		return "", proto.Errorf(proto.Denied,
			"this credential is of tenant %s, and not of %s", who.Tenant, proto.Quote(named))
	}
	return who.Tenant, nil
}

// Server is the caller of what the server does unasked. Nothing is denied to it, and all is journalled.
func (p *Pipeline) Server() *Caller { return p.ServerFor(proto.ServerActor) }

// ServerFor is Server for what another node has authorized. The journal names the actor who asked there.
func (p *Pipeline) ServerFor(actor string) *Caller {
	return &Caller{pipeline: p, Who: identity.Unbounded(actor), Door: doorServer}
}

// Delegation is a caller as one node of a fleet describes it to another, which is to do part of what it has been allowed.
type Delegation struct {
	Who  identity.Identity `json:"who"`
	Door string            `json:"door"`
	Only string            `json:"only"`
}

// Delegate describes the caller.
func (c *Caller) Delegate() Delegation { return Delegation{c.Who, c.Door.name, c.only} }

// Delegated is the caller that another node has described.
func (p *Pipeline) Delegated(d Delegation) *Caller {
	return &Caller{pipeline: p, Who: d.Who, Door: Door{name: d.Door}, only: d.Only}
}

func (c *Caller) isServer() bool { return c.Door == doorServer }

// OnlyTenant is the one tenant that the caller sees, or "" for all.
func (c *Caller) OnlyTenant() string { return c.only }

// Tenant is the one that the caller makes things in.
func (c *Caller) Tenant() string { return cmp.Or(c.only, proto.DefaultTenant) }

// Sees reports whether a tenant's things exist for the caller.
func (c *Caller) Sees(tenant string) bool { return c.only == "" || c.only == tenant }

// ConfinedTo is the same actor, who reaches no other session, and may do no more than that session's own token.
func (c *Caller) ConfinedTo(session string) *Caller {
	confined := *c
	confined.Who.Session = session
	confined.Who.Scopes = identity.SessionScopes.Within(c.Who.Scopes)
	return &confined
}

// UnlessOperator is the refusal of what only an operator may do, and nil for an operator.
func (c *Caller) UnlessOperator(what string) error {
	if c.Who.IsOperator() {
		return nil
	}
	return proto.Errorf(proto.Denied, "only the server's operator may %s", what)
}

// ErrOtherSession is the refusal of a credential that is for one session, and is used on another.
func (c *Caller) ErrOtherSession() error {
	return proto.Errorf(proto.Denied, "this credential is for session %s alone", c.Who.Session)
}
