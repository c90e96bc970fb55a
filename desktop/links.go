package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

const (
	defaultLink = 8 * time.Hour
	// An invitation goes in a URL and allows much, so it is brief and works once.
	invitationLife = 5 * time.Minute
)

// SignedLink is a link that has just been signed.
type SignedLink struct {
	ID, Text string
	Expires  time.Time
}

func (c *Caller) issue(ctx context.Context, op operation, role identity.Role, seconds int, check func() error) (credential SignedLink, err error) {
	seconds = cmp.Or(seconds, int(defaultLink.Seconds()))
	if err := checkRange("ttl_seconds", seconds, 1, int(identity.LongestLink.Seconds())); err != nil {
		return credential, err
	}
	credential.Expires = time.Unix(time.Now().Unix()+1+int64(seconds), 0).UTC()
	maker := c.who.AsMaker()
	if until := maker.Until; !until.IsZero() && until.Before(credential.Expires) {
		credential.Expires = until.Truncate(time.Second).UTC()
	}
	maker.Tenant = cmp.Or(c.only, maker.Tenant)
	op.args = merged(op.args, args{"role": role, "expires_at": credential.Expires})
	err = c.pass(ctx, op, func() error {
		if err = check(); err == nil {
			credential.ID, credential.Text, err = c.svc.keys.Links.Issue(op.session, role, credential.Expires, maker)
		}
		if err == nil {
			err = c.svc.shareLinks(ctx, op.session, credential.ID, false)
		}
		return err
	})
	return credential, err
}

func noCheck() error { return nil }

// Link signs a credential that opens the viewer on this session, and nothing else.
func (h *Handle) Link(ctx context.Context, request proto.CreateLink) (SignedLink, error) {
	access := cmp.Or(request.Access, map[bool]proto.LinkAccess{false: proto.AccessControl, true: proto.AccessView}[request.ViewOnly])
	role := map[proto.LinkAccess]identity.Role{proto.AccessView: identity.Watcher, proto.AccessControl: identity.Controller, proto.AccessManage: identity.Manager}[access]
	if role == "" || request.ViewOnly && role != identity.Watcher {
		return SignedLink{}, proto.Errorf(proto.Invalid, "access must be view, control or manage, and with view_only must be view; it is %s", proto.Quote(string(access)))
	}
	return h.issue(ctx, h.op(ops.Link, nil), role, request.TTLSeconds, h.session.checkDisplay)
}

// Links lists the session's links and previews.
func (h *Handle) Links(ctx context.Context) (proto.LinkList, error) {
	return proto.LinkList{Links: h.svc.keys.Links.Of(h.session.id)}, h.look(ctx, ops.Links)
}

// Revoke ends a link or a preview, and closes its sockets. With no id, it ends all of the session's.
func (h *Handle) Revoke(ctx context.Context, id string) error {
	return h.pass(ctx, h.op(ops.Revoke, args{"link": clip(id)}), func() error {
		return h.revoke(ctx, h.session.id, id, proto.EveryTenant)
	})
}

// revoke is revokeLinks for links that may be other people's.
func (c *Caller) revoke(ctx context.Context, session, id, tenant string) error {
	// One who may end any takeover can revoke even while the sessions cannot be listed.
	if !c.plainlyAllows(operation{kind: ops.TakeBack, session: session}) {
		if err := c.checkKeepsTakeovers(ctx, session, id, tenant); err != nil {
			return err
		}
	}
	return c.svc.revokeLinks(ctx, session, id, tenant)
}

// revokeLinks ends one of a session's links, or with no id all that were made in a tenant.
func (s *Service) revokeLinks(ctx context.Context, session, id, tenant string) (err error) {
	if id == "" {
		err = s.keys.Links.RevokeAll(ctx, session, tenant)
	} else {
		err = s.keys.Links.Revoke(ctx, session, id)
	}
	// One that is revoked here already may not be elsewhere, if an earlier try failed.
	return cmp.Or(s.shareLinks(ctx, session, id, false), err)
}

// Invite signs a credential that can be exchanged, once and soon, for a sign-in to the app.
func (c *Caller) Invite(ctx context.Context) (SignedLink, error) {
	return c.issue(ctx, operation{kind: ops.Invite}, identity.Invited, int(invitationLife.Seconds()), noCheck)
}

// SignIn exchanges the token or an invitation for a credential that opens every session in the app.
func (c *Caller) SignIn(ctx context.Context) (SignedLink, error) {
	return c.issue(ctx, operation{kind: ops.SignIn}, identity.SignedIn, 0, func() error {
		if c.who.Role != identity.Invited {
			return nil
		} else if c.svc.keys.Links.Revoke(ctx, "", c.who.Name) != nil {
			return identity.ErrRevoked
		}
		return c.svc.shareLinks(ctx, "", c.who.Name, true)
	})
}

// SignOut ends the caller's own sign-in. For a token, it ends every sign-in and invitation of its tenant.
func (c *Caller) SignOut(ctx context.Context) error {
	return c.pass(ctx, operation{kind: ops.SignOut}, func() error {
		if c.who.Role == "" {
			return c.revoke(ctx, "", "", cmp.Or(c.only, proto.EveryTenant))
		}
		return c.svc.revokeLinks(ctx, "", c.who.Name, "")
	})
}
