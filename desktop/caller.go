package desktop

import (
	"cmp"
	"context"
	"strings"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

// Caller is someone whose credential has been checked. Front doors translate their protocol into its
// methods, and have no other way to a guest.
type Caller struct {
	svc  *Service
	who  identity.Identity
	door Door
	// only is the one tenant that it sees. It is empty for an operator who has named none.
	only string
	// asRoot gives the files that it makes to root.
	asRoot bool
}

// Credential is what a request says of who sent it.
type Credential struct {
	// Text is a bearer token, or with IsLink a link's credential.
	Text   string
	IsLink bool
	// Tenant is optional.
	Tenant string
}

// Authenticate checks a credential.
func (s *Service) Authenticate(ctx context.Context, door Door, given Credential) (*Caller, error) {
	who, err := s.identify(ctx, given)
	if err == nil {
		err = door.admit(who)
	}
	if err != nil {
		s.telemetry.Stranger()
		return nil, err
	}
	c := &Caller{svc: s, who: who, door: door, only: given.Tenant}
	if !who.IsOperator() {
		if c.only = who.Tenant; given.Tenant != "" && given.Tenant != who.Tenant {
			return nil, proto.Errorf(proto.Denied, "this credential is of tenant %s, and not of %s", who.Tenant, proto.Quote(given.Tenant))
		}
	} else if given.Tenant != "" {
		err = proto.CheckName("the tenant", given.Tenant)
	}
	return c, err
}

func (s *Service) identify(ctx context.Context, given Credential) (identity.Identity, error) {
	if given.IsLink {
		return s.keys.Links.Check(given.Text)
	}
	session := s.byID(identity.SessionOf(given.Text))
	if session == nil {
		return s.keys.Check(ctx, given.Text)
	}
	session.mu.Lock()
	defer session.mu.Unlock()
	return s.keys.CheckSession(given.Text, identity.OwnToken{
		Tenant: session.tenant, Generation: session.rec.TokenGeneration, Maker: session.rec.TokenMaker, Life: session.tokenLife,
	})
}

const (
	serverName = "carrel"
	guestName  = "guest"
)

// itself is the server as the actor of what it does unasked.
func (s *Service) itself() *Caller {
	return &Caller{svc: s, who: identity.Unbounded(serverName), door: doorServer}
}

func (c *Caller) isServer() bool { return c.door == doorServer }

// Identity is who the caller is.
func (c *Caller) Identity() identity.Identity { return c.who }

// Scope is the one tenant that the caller sees, or "" for all, and the one that it makes things in.
func (c *Caller) Scope() (sees, makes string) { return c.only, c.tenant() }

// tenant is the one that the caller makes things in.
func (c *Caller) tenant() string { return cmp.Or(c.only, proto.DefaultTenant) }

// sees takes "" for the default tenant, as what was stored before there were others has it.
func (c *Caller) sees(tenant string) bool {
	return c.only == "" || c.only == cmp.Or(tenant, proto.DefaultTenant)
}

// unlessOperator is the refusal of what only an operator may do.
func (c *Caller) unlessOperator(what string) error {
	if c.who.IsOperator() {
		return nil
	}
	return proto.Errorf(proto.Denied, "only the server's operator may %s", what)
}

// Handle is a caller's hold on one session.
type Handle struct {
	*Caller
	session *session
}

// Session finds a session by its id, its name, or the start of its id. To a caller, another tenant's does not exist.
func (c *Caller) Session(ctx context.Context, ref string) (*Handle, error) {
	session, err := c.find(ref)
	if own := c.who.Session; own != "" && ref != own && (err != nil || session.id != own) {
		return nil, c.allow(ctx, operation{session: own, kind: ops.Info, args: args{"session": clip(ref)}, refusal: c.errOtherSession()})
	} else if err != nil {
		return nil, err
	}
	return &Handle{c, session}, nil
}

func (c *Caller) errOtherSession() error {
	return proto.Errorf(proto.Denied, "this credential is for session %s alone", c.who.Session)
}

// idOf is the id of a session that may have been deleted, and is then known only by the whole of it.
func (c *Caller) idOf(ctx context.Context, ref string) (string, error) {
	h, err := c.Session(ctx, ref)
	if err == nil {
		return h.session.id, nil
	} else if proto.CodeOf(err) == proto.NotFound && !strings.Contains(ref, ":") {
		if err := c.svc.fleet.fetchKey(ctx, ref); err != nil && proto.CodeOf(err) != proto.NotFound {
			return "", err
		} else if holder, getErr := c.svc.ring.Get(ref); getErr == nil && c.sees(holder.Tenant) {
			return ref, nil
		}
	}
	return "", err
}

// idOrAny is idOf for a filter. With none, a caller who is bound to a session gets that one.
func (c *Caller) idOrAny(ctx context.Context, ref string) (string, error) {
	if ref == "" {
		return c.who.Session, nil
	}
	return c.idOf(ctx, ref)
}

// Info describes the session to one who has just been allowed an operation on it.
func (h *Handle) Info() proto.Session { return h.session.info() }

// Describe is Info as an operation of its own.
func (h *Handle) Describe(ctx context.Context) (proto.Session, error) {
	return h.Info(), h.look(ctx, ops.Info)
}

// Server describes the server.
func (c *Caller) Server(ctx context.Context) (proto.Server, error) {
	hardware, pool := c.svc.Driver.Hardware(proto.Shape{}), map[string]int{}
	if c.sees(proto.DefaultTenant) {
		pool = c.svc.pool.sizes()
	}
	return proto.Server{Version: proto.Version, Driver: hardware.Driver, Accel: hardware.Accel, Limits: c.svc.Config.Limits, Pool: pool},
		c.allow(ctx, operation{kind: ops.Server})
}
