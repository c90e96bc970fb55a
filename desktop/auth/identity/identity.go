// Package identity says who a caller is, and what their credential allows: the administrator's token, a token
// made here, a session's own, one of an OIDC issuer's, or a signed link.
package identity

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

// AdminName is the actor who has the token in the state folder.
const AdminName = "admin"

// An actor's name starts with its kind.
const (
	agentPrefix   = "agent:"
	personPrefix  = "person:"
	sessionPrefix = "session:"
	linkPrefix    = "link:"
)

func actorName(name string, person bool) string {
	if person {
		return personPrefix + name
	}
	return agentPrefix + name
}

// Role is the kind of a link.
type Role string

// The roles.
const (
	// Watcher, Controller and Manager are the links to one session, of proto's three kinds of access.
	Watcher    Role = "watch"
	Controller Role = "control"
	Manager    Role = "manage"
	// SignedIn is signed in to the app, for every session of its maker's. Invited may become one.
	SignedIn Role = "operate"
	Invited  Role = "invited"
)

// Access is the role as the API names it.
func (r Role) Access() string {
	if r == Watcher {
		return string(proto.AccessView)
	}
	return string(r)
}

// Previewer is the role that may connect to one port of one session.
func Previewer(port int) Role { return Role("port-" + strconv.Itoa(port)) }

// Public is the role of whoever comes to any port of one session with no credential.
const Public Role = "port-any"

// IsPreviewer reports whether the role is a Previewer, or Public.
func (r Role) IsPreviewer() bool { return strings.HasPrefix(string(r), "port-") }

// Reaches reports whether a preview's role is for a port.
func (r Role) Reaches(port int) bool { return r == Public || r == Previewer(port) }

// Grant is whom a token stands for, and what it allows. Its JSON is a stored format.
type Grant struct {
	Actor string `json:"actor"`
	// Tenant is proto.EveryTenant for an operator.
	Tenant string  `json:"tenant"`
	Scopes ops.Set `json:"scopes"`
	// Token is the id of a stored token.
	Token string `json:"token,omitempty"`
	// Until is when the token expires, unless it is zero. Nothing that it makes lasts longer.
	Until time.Time `json:"until,omitzero"`
	// SignIn is optional. It is the id of the sign-in to the app through which the token's holder made a link.
	SignIn string `json:"sign_in,omitempty"`
}

var adminGrant = Grant{Actor: AdminName, Tenant: proto.EveryTenant, Scopes: ops.Set{ops.All}}

// Identity is a caller whose credential has been checked.
type Identity struct {
	// Name is the actor in the journal.
	Name string
	// Grant is a token's own, and for a link its maker's.
	Grant
	// Role is set for a link.
	Role Role
	// Browser is optional. It tells apart the people who have opened one link, and is only their own word.
	Browser string
	// Session and Expires bound it, unless they are zero.
	Session string
	Expires time.Time
	// Makers are the actors that it comes from, nearest first. The rules about each of them hold for it too.
	// The administrator, who can change any rule, is not listed.
	Makers []string
	// It is revoked when any of lives ends.
	lives []context.Context
}

// Unbounded is an actor that is part of the server.
func Unbounded(name string) Identity {
	return Identity{Name: name, Grant: Grant{Actor: name, Tenant: proto.EveryTenant, Scopes: ops.Set{ops.All}}}
}

// IsOperator reports whether it stands above the tenants.
func (who Identity) IsOperator() bool { return who.Tenant == proto.EveryTenant }

// MayTakeOver is true of the kinds of credential that are given to people: links, and people's tokens.
func (who Identity) MayTakeOver() bool { return IsPersonsName(who.Name) }

// Driver names the holder in a takeover.
func (who Identity) Driver() string {
	if who.Browser == "" {
		return who.Name
	}
	return who.Name + "/" + who.Browser
}

// linkOf finds the id of the link in an actor's or a driver's name.
func linkOf(name string) (id string, isLink bool) {
	name, _, _ = strings.Cut(name, "/")
	return strings.CutPrefix(name, linkPrefix)
}

// IsPerson reports whether the holder is taken to be a person, whose input is neither budgeted nor journalled.
// A credential that an agent made never is, since the agent may have kept it.
func (who Identity) IsPerson() bool { return who.MayTakeOver() && who.AgentBehind() == "" }

// AgentBehind is the nearest of the makers that is an agent, or "".
func (who Identity) AgentBehind() string {
	for _, maker := range who.Makers {
		if !IsPersonsName(maker) {
			return maker
		}
	}
	return ""
}

// AsMaker is what a credential that this one makes keeps of it.
func (who Identity) AsMaker() Grant {
	maker := who.Grant
	if who.Role == SignedIn {
		maker.SignIn = strings.TrimPrefix(who.Name, linkPrefix)
		maker.Until = who.Expires
	}
	return maker
}

// IsPersonsName reports whether an actor is a link, or has a person's token.
func IsPersonsName(name string) bool {
	return strings.HasPrefix(name, linkPrefix) || strings.HasPrefix(name, personPrefix)
}

// Principal tells callers apart. A link counts as its maker, who could otherwise pass for someone else by making one.
// The administrator could make any credential, so that would gain nothing.
func (who Identity) Principal() string {
	if who.Actor == AdminName {
		return who.Name
	}
	return who.Actor
}

// Lapsed says why a credential is no longer good, or is nil.
func (who Identity) Lapsed() error {
	if !who.Expires.IsZero() && !time.Now().Before(who.Expires) {
		return who.errExpired()
	}
	for _, life := range who.lives {
		if life.Err() != nil {
			return who.errRevoked()
		}
	}
	return nil
}

func (who Identity) errExpired() error {
	if who.Role == "" {
		return proto.Errorf(proto.Unauthorized, "the token has expired")
	}
	return proto.Errorf(proto.Unauthorized, "the link has expired; carrel view makes a new one")
}

func (who Identity) errRevoked() error {
	if who.Role == "" {
		return proto.Errorf(proto.Unauthorized, "the token has been revoked")
	}
	return ErrRevoked
}

// While returns a context that also ends when the identity lapses.
func (who Identity) While(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	var stops []func() bool
	if !who.Expires.IsZero() {
		stops = append(stops, time.AfterFunc(time.Until(who.Expires), func() { cancel(who.errExpired()) }).Stop)
	}
	for _, life := range who.lives {
		stops = append(stops, context.AfterFunc(life, func() { cancel(who.errRevoked()) }))
	}
	return ctx, func(cause error) {
		for _, stop := range stops {
			stop()
		}
		cancel(cause)
	}
}

var (
	// DefaultScopes are those of a token that was made with none named.
	DefaultScopes = scopesOf(ops.DefaultToken)
	// SessionScopes are the most that a token for one session has.
	SessionScopes = scopesOf(ops.SessionToken)
	// MakersScopes are those that it takes to be given a session's own token. That has the rest of SessionScopes only if
	// its maker does.
	MakersScopes = ops.Where(func(op *ops.Op) bool {
		return op.HeldBy(ops.SessionToken) && op != ops.DevTools && op != ops.Narrate
	})
)

func scopesOf(kind ops.Holders) ops.Set {
	return ops.Where(func(op *ops.Op) bool { return op.HeldBy(kind) })
}

// kind is what the table of operations calls a link of this role.
func (r Role) kind() ops.Holders {
	if r.IsPreviewer() {
		return ops.PreviewLink
	}
	return linkKinds[r]
}

var linkKinds = map[Role]ops.Holders{
	Watcher:    ops.ViewLink,
	Controller: ops.ControlLink,
	Manager:    ops.ManageLink,
	SignedIn:   ops.AppLink,
	Invited:    ops.Invitation,
}

// May reports whether the credential allows an operation.
func (who Identity) May(op *ops.Op) bool { return who.Check(op) == nil }

// Operations lists the names of all that it allows.
func (who Identity) Operations() []string {
	names := []string{}
	for _, op := range ops.Table() {
		if op.Group != "" && who.May(op) {
			names = append(names, op.Name)
		}
	}
	return names
}

// needsNoScope includes a person's way into the app and out again, since a sign-in allows no more than its token.
func (who Identity) needsNoScope(op *ops.Op) bool {
	signsIn := op == ops.Invite || op == ops.SignIn
	return op.HeldBy(ops.AnyToken) ||
		signsIn && strings.HasPrefix(who.Actor, personPrefix) ||
		op == ops.SignOut && who.Role == SignedIn
}

// Check says why the credential does not allow an operation, or is nil.
func (who Identity) Check(op *ops.Op) error {
	switch {
	case who.Role != "" && !op.HeldBy(who.Role.kind()):
		return proto.Errorf(proto.Denied, "a link with the right to %s does not allow %s", who.Role.Access(), op)
	case who.Scopes.Has(op.Name) || who.needsNoScope(op):
		return nil
	case who.Role != "":
		return proto.Errorf(proto.Denied, "the token that made this link does not allow %s", op)
	}
	return proto.Errorf(proto.Denied, "this token does not allow %s, which is in the scope %s", op, op.Group)
}
