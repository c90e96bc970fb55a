package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

const (
	defaultLinkLife = 8 * time.Hour
	// An invitation goes in a URL and allows much, so it is brief and works once.
	invitationLife = 5 * time.Minute
)

var roleByAccess = map[proto.LinkAccess]identity.Role{
	proto.AccessView:    identity.Watcher,
	proto.AccessControl: identity.Controller,
	proto.AccessManage:  identity.Manager,
}

// SignedLink is a link that has just been signed.
type SignedLink struct {
	ID, Text string
	Expires  time.Time
}

// To puts the link in the fragment of a page's address, which browsers send to no server and no log.
func (l SignedLink) To(page string) proto.Link {
	return proto.Link{URL: page + "#" + l.Text, ExpiresAt: l.Expires, ID: l.ID}
}

// issueLink signs a link that lasts no longer than the caller's credential. lastCheck is optional, and runs once the
// request is allowed.
func (c *Caller) issueLink(
	ctx context.Context, r auth.Request, role identity.Role, seconds int, lastCheck func() error,
) (link SignedLink, err error) {
	seconds = cmp.Or(seconds, int(defaultLinkLife.Seconds()))
	if err := proto.CheckRange("ttl_seconds", seconds, 1, int(identity.LongestLink.Seconds())); err != nil {
		return link, err
	}
	link.Expires = time.Unix(time.Now().Unix()+1+int64(seconds), 0).UTC()
	maker := c.auth.Who.AsMaker()
	if until := maker.Until; !until.IsZero() && until.Before(link.Expires) {
		link.Expires = until.Truncate(time.Second).UTC()
	}
	maker.Tenant = cmp.Or(c.auth.OnlyTenant(), maker.Tenant)
	r.Args = proto.Merge(r.Args, journal.Args{"role": role, "expires_at": link.Expires})
	err = c.auth.Run(ctx, r, func() (err error) {
		if lastCheck != nil {
			if err := lastCheck(); err != nil {
				return err
			}
		}
		if link.ID, link.Text, err = c.links().Issue(r.Session, role, link.Expires, maker); err != nil {
			return err
		}
		return c.core.seams.Records.ShareLinks(ctx, r.Session, link.ID, false)
	})
	return link, err
}

func (c *Caller) links() *identity.Links { return c.core.Pipeline.Keys.Links }

// Link signs a credential that opens the viewer on this session, and nothing else.
func (h *Handle) Link(ctx context.Context, request proto.CreateLink) (SignedLink, error) {
	access := cmp.Or(request.Access, proto.AccessControl)
	if request.Access == "" && request.ViewOnly {
		access = proto.AccessView
	}
	role := roleByAccess[access]
	if role == "" || request.ViewOnly && role != identity.Watcher {
		return SignedLink{}, proto.Errorf(proto.Invalid,
			"access must be view, control or manage, and with view_only must be view; it is %s", proto.Quote(string(access)))
	}
	return h.issueLink(ctx, h.request(ops.Link, nil), role, request.TTLSeconds, h.session.CheckDisplay)
}

// Links lists the session's links and previews.
func (h *Handle) Links(ctx context.Context) (proto.LinkList, error) {
	return proto.LinkList{Links: h.links().Of(h.session.ID())}, h.mayRead(ctx, ops.Links)
}

// Revoke ends a link or a preview, and closes its sockets. With no id, it ends all of the session's.
func (h *Handle) Revoke(ctx context.Context, id string) error {
	return h.run(ctx, ops.Revoke, journal.Args{"link": journal.Shorten(id)}, func() error {
		sessions := func() ([]proto.Session, error) { return []proto.Session{h.Info()}, nil }
		return h.revokeOthers(ctx, h.session.ID(), id, proto.EveryTenant, sessions)
	})
}

// revokeOthers is revokeLinks for links that may be other people's. sessions lists those that they may have taken over.
func (c *Caller) revokeOthers(
	ctx context.Context,
	session, id, tenant string,
	sessions func() ([]proto.Session, error),
) error {
	// One who may end any takeover can revoke even while the sessions cannot be listed.
	if !c.auth.IsAllowed(auth.Request{Op: ops.TakeBack, Session: session}) {
		list, err := sessions()
		if err != nil {
			return err
		}
		ends := func(person string) bool { return c.links().EndsWith(person, session, id, tenant) }
		if err := c.auth.CheckKeepsTakeovers(list, ends); err != nil {
			return err
		}
	}
	return c.revokeLinks(ctx, session, id, tenant)
}

// revokeLinks ends one of a session's links, or with no id all that were made in a tenant.
func (c *Caller) revokeLinks(ctx context.Context, session, id, tenant string) (err error) {
	if id == "" {
		err = c.links().RevokeAll(ctx, session, tenant)
	} else {
		err = c.links().Revoke(ctx, session, id)
	}
	// One that is revoked here already may not be elsewhere, if an earlier try failed.
	return cmp.Or(c.core.seams.Records.ShareLinks(ctx, session, id, false), err)
}

// Invite signs a credential that can be exchanged, once and soon, for a sign-in to the app.
func (c *Caller) Invite(ctx context.Context) (SignedLink, error) {
	return c.issueLink(ctx, auth.Request{Op: ops.Invite}, identity.Invited, int(invitationLife.Seconds()), nil)
}

// SignIn exchanges the token or an invitation for a credential that opens every session in the app.
func (c *Caller) SignIn(ctx context.Context) (SignedLink, error) {
	who := c.auth.Who
	spendInvitation := func() error {
		if who.Role != identity.Invited {
			return nil
		}
		if c.links().Revoke(ctx, "", who.Name) != nil {
			return identity.ErrRevoked
		}
		return c.core.seams.Records.ShareLinks(ctx, "", who.Name, true)
	}
	return c.issueLink(ctx, auth.Request{Op: ops.SignIn}, identity.SignedIn, 0, spendInvitation)
}

// SignOut ends the caller's own sign-in. For a token, it ends every sign-in and invitation of its tenant.
func (c *Caller) SignOut(ctx context.Context) error {
	return c.auth.Run(ctx, auth.Request{Op: ops.SignOut}, func() error {
		if c.auth.Who.Role != "" {
			return c.revokeLinks(ctx, "", c.auth.Who.Name, "")
		}
		tenant := c.auth.OnlyTenant()
		sessions := func() ([]proto.Session, error) {
			all, _, err := c.pageOfSessions(ctx, nil, paging.Whole)
			return all, err
		}
		return c.revokeOthers(ctx, "", "", cmp.Or(tenant, proto.EveryTenant), sessions)
	})
}
