package desktop

import (
	"context"
	"strings"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/journal/idempotency"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
)

// Caller is someone whose credential has been checked. Front doors translate their protocol into its methods, and have
// no other way to a guest.
type Caller struct {
	core *Core
	auth *auth.Caller
}

// Authenticate checks a credential.
func (s *Service) Authenticate(ctx context.Context, door auth.Door, given auth.Credential) (*Caller, error) {
	caller, err := s.core.Pipeline.Authenticate(ctx, door, given)
	if err != nil {
		return nil, err
	}
	return &Caller{s.core, caller}, nil
}

// Identity is who the caller is.
func (c *Caller) Identity() identity.Identity { return c.auth.Who }

// May reports whether the caller's credential allows an operation.
func (c *Caller) May(op *ops.Op) bool { return c.auth.Who.May(op) }

// Scope is the one tenant that the caller sees, or "" for all, and the one that it makes things in.
func (c *Caller) Scope() (sees, makes string) { return c.auth.OnlyTenant(), c.auth.Tenant() }

// InBackground runs work that outlives its request, until the server or the caller's credential ends. It reports false
// if the server is stopping.
func (c *Caller) InBackground(work func(context.Context)) bool {
	return c.core.Background.Go(func() {
		ctx, done := c.auth.Who.While(c.core.Background.Context())
		defer done(nil)
		work(ctx)
	})
}

func (c *Caller) limits() proto.Limits { return c.core.Config.Limits }

// Once calls serve, unless a request with the same idempotency key has run. See auth.Caller.Once.
func (c *Caller) Once(
	waiting, working context.Context, key string, request []byte, serve func(context.Context) idempotency.Reply,
) (*idempotency.Reply, error) {
	return c.auth.Once(waiting, working, key, request, serve)
}

// CancelRequest ends the caller's request with a key, which would otherwise outlast its connection.
func (c *Caller) CancelRequest(ctx context.Context, key string) error {
	return c.auth.CancelRequest(ctx, key)
}

// Handle is a caller's hold on one session.
type Handle struct {
	*Caller
	session *session.Session
	// asRoot gives the files that it makes to root.
	asRoot bool
}

func (c *Caller) handle(s *session.Session) *Handle { return &Handle{Caller: c, session: s} }

// Session finds a session by its id, its name, or the start of its id. To a caller, another tenant's does not exist.
func (c *Caller) Session(ctx context.Context, ref string) (*Handle, error) {
	found, err := c.core.Sessions.Find(ref, c.auth.OnlyTenant(), c.auth.Tenant())
	if own := c.auth.Who.Session; own != "" && ref != own && (err != nil || found.ID() != own) {
		args := journal.Args{"session": journal.Shorten(ref)}
		return nil, c.auth.Check(ctx, auth.Request{Op: ops.Info, Session: own, Args: args, Refusal: c.auth.ErrOtherSession()})
	}
	if err != nil {
		return nil, err
	}
	return c.handle(found), nil
}

// idOf is the id of a session that may have been deleted, and is then known only by the whole of it.
func (c *Caller) idOf(ctx context.Context, ref string) (string, error) {
	h, unknown := c.Session(ctx, ref)
	if unknown == nil {
		return h.session.ID(), nil
	}
	if proto.CodeOf(unknown) != proto.NotFound || strings.Contains(ref, ":") {
		return "", unknown
	}
	if err := c.core.seams.History.FetchKey(ctx, ref); err != nil && proto.CodeOf(err) != proto.NotFound {
		return "", err
	}
	if holder, err := c.core.Stores.Keys.Get(ref); err == nil && c.auth.Sees(holder.Tenant) {
		return ref, nil
	}
	return "", unknown
}

// idOrAny is idOf for a filter. With none, a caller who is bound to a session gets that one.
func (c *Caller) idOrAny(ctx context.Context, ref string) (string, error) {
	if ref == "" {
		return c.auth.Who.Session, nil
	}
	return c.idOf(ctx, ref)
}

func (h *Handle) subject() *auth.Subject { return SubjectOf(h.session) }

// request is for an operation on the session. args are optional.
func (h *Handle) request(op *ops.Op, args journal.Args) auth.Request {
	return h.subject().Request(op, args)
}

// run passes an operation on the session through the pipeline.
func (h *Handle) run(ctx context.Context, op *ops.Op, args journal.Args, work func() error) error {
	return h.auth.Run(ctx, h.request(op, args), work)
}

// change is run for work that needs the session's lock, and that a fleet must know of.
func (h *Handle) change(ctx context.Context, r auth.Request, work func(session.Locked) error) error {
	return h.auth.Run(ctx, r, func() error { return h.session.Change(ctx, work) })
}

// inGuest is run for work that needs the VM. It wakes a session that sleeps.
func (h *Handle) inGuest(ctx context.Context, r auth.Request, work func(*instance.Instance) error) error {
	return h.auth.Run(ctx, r, func() error {
		inst, done, err := h.session.Use(ctx)
		if err != nil {
			return err
		}
		defer done()
		return work(inst)
	})
}

// mayRead authorizes an operation that only reads the server's own records of the session.
func (h *Handle) mayRead(ctx context.Context, op *ops.Op) error {
	return h.auth.Check(ctx, h.request(op, nil))
}
