package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/identity"
	"github.com/carrel-vm/carrel/proto"
)

const (
	usualLink = 8 * time.Hour
	// An invitation goes in a URL and allows much, so it is brief and works once.
	invitationLife = 5 * time.Minute
)

// Credential is a link that has just been signed.
type Credential struct {
	ID, Text string
	Expires  time.Time
}

// AuthenticateLink checks the credential of a person's link.
func (s *Service) AuthenticateLink(credential string) (*Caller, error) {
	who, err := s.keys.Check(credential)
	if err != nil {
		return nil, err
	} else if linkOperations[who.Role] == nil {
		return nil, proto.Errorf(proto.Unauthorized, "the link is a preview's, and opens nothing here")
	}
	return &Caller{s, who}, nil
}

func (c *Caller) issue(op operation, role identity.Role, seconds int, check func() error) (credential Credential, err error) {
	seconds = cmp.Or(seconds, int(usualLink.Seconds()))
	if err := checkRange("ttl_seconds", seconds, 1, int(identity.LongestLink.Seconds())); err != nil {
		return credential, err
	}
	credential.Expires = time.Unix(time.Now().Unix()+1+int64(seconds), 0).UTC()
	op.args = merged(op.args, args{"role": role, "expires_at": credential.Expires})
	err = c.pass(op, func() error {
		if err = check(); err == nil {
			credential.ID, credential.Text, err = c.svc.keys.Issue(op.session, role, credential.Expires)
		}
		return err
	})
	return credential, err
}

func noCheck() error { return nil }

// Link signs a credential that opens the viewer on this session, and nothing else.
func (h *Handle) Link(request proto.CreateLink) (Credential, error) {
	access := cmp.Or(request.Access, map[bool]proto.LinkAccess{false: proto.AccessControl, true: proto.AccessView}[request.ViewOnly])
	role := map[proto.LinkAccess]identity.Role{proto.AccessView: identity.Watcher, proto.AccessControl: identity.Controller, proto.AccessManage: identity.Manager}[access]
	if role == "" || request.ViewOnly && role != identity.Watcher {
		return Credential{}, proto.Errorf(proto.Invalid, "access must be view, control or manage, and with view_only must be view; it is %s", proto.Quote(string(access)))
	}
	return h.issue(operation{session: h.session.id, name: "link"}, role, request.TTLSeconds, h.session.checkDisplay)
}

// Links lists the session's links and previews.
func (h *Handle) Links() (proto.LinkList, error) {
	return proto.LinkList{Links: h.svc.keys.Of(h.session.id)}, h.authorize(operation{session: h.session.id, name: "links"})
}

// Revoke ends a link or a preview, and closes its sockets. With no id, it ends all of the session's.
func (h *Handle) Revoke(ctx context.Context, id string) error {
	return h.passAnyway(operation{session: h.session.id, name: "revoke", args: args{"link": clip(id)}}, func() error {
		if id == "" {
			return h.svc.keys.RevokeAll(ctx, h.session.id)
		}
		return h.svc.keys.Revoke(ctx, h.session.id, id)
	})
}

// Invite signs a credential that can be exchanged, once and soon, for a sign-in to the app.
func (c *Caller) Invite() (Credential, error) {
	return c.issue(operation{name: "invite"}, identity.Invited, int(invitationLife.Seconds()), noCheck)
}

// SignIn exchanges the token or an invitation for a credential that opens every session in the app.
func (c *Caller) SignIn(ctx context.Context) (Credential, error) {
	return c.issue(operation{name: "sign_in"}, identity.Operator, 0, func() error {
		if c.who.Role == identity.Invited && c.svc.keys.Revoke(ctx, "", c.who.Name) != nil {
			return identity.ErrRevoked
		}
		return nil
	})
}

// SignOut ends the caller's own sign-in. For the token, it ends every sign-in and invitation.
func (c *Caller) SignOut(ctx context.Context) error {
	return c.passAnyway(operation{name: "sign_out"}, func() error {
		if c.who.Role == identity.Admin {
			return c.svc.keys.RevokeAll(ctx, "")
		}
		return c.svc.keys.Revoke(ctx, "", c.who.Name)
	})
}
