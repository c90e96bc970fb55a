package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

const defaultTokenSeconds = 30 * 24 * 60 * 60

// CreateToken makes a token that allows no more than the caller's own, lasts no longer, and is held to its rules.
func (c *Caller) CreateToken(ctx context.Context, request proto.CreateToken) (token proto.Token, err error) {
	token = identity.Describe(request)
	token.Tenant, token.MadeBy, token.MadeWith = cmp.Or(request.Tenant, c.tenant()), c.who.Name, c.who.Token
	seconds, usual, most := cmp.Or(request.TTLSeconds, defaultTokenSeconds), identity.DefaultScopes, c.who.Scopes
	if err := cmp.Or(proto.CheckName("a token's name", request.Name), checkRange("ttl_seconds", seconds, 1, maxSeconds)); err != nil {
		return token, err
	} else if err := proto.CheckName("the tenant", token.Tenant); err != nil && token.Tenant != proto.EveryTenant {
		return token, err
	} else if err := ops.Set(request.Scopes).Check(); err != nil {
		return token, proto.Errorf(proto.Invalid, "scopes: %v", err)
	} else if request.Scopes != nil && len(request.Scopes) == 0 {
		return token, proto.Errorf(proto.Invalid, "scopes must list at least one, or be left out")
	}
	if request.Session != "" {
		h, err := c.Session(ctx, request.Session)
		if err != nil {
			return token, err
		} else if lacking := identity.SessionScopes.Lacks(request.Scopes); lacking != "" {
			return token, proto.Errorf(proto.Invalid, "a token for one session cannot allow %s", lacking)
		} else if request.Tenant != "" && request.Tenant != h.session.tenant {
			return token, proto.Errorf(proto.Invalid, "session %s is of tenant %s", h.session.id, h.session.tenant)
		}
		token.Session, token.Tenant, usual = h.session.id, h.session.tenant, identity.SessionScopes
	}
	if token.Scopes = request.Scopes; token.Scopes == nil {
		token.Scopes = append(ops.Set{}, usual.Within(most)...)
	}
	if token.ExpiresAt = token.CreatedAt.Add(time.Duration(seconds) * time.Second); !c.who.Expires.IsZero() && token.ExpiresAt.After(c.who.Expires) {
		token.ExpiresAt = c.who.Expires.UTC()
	}
	op := c.tokenOp(ops.TokenCreate, token)
	if !c.sees(token.Tenant) {
		op.refusal = proto.Errorf(proto.Denied, "a caller in tenant %s cannot make a token for %s", c.only, token.Tenant)
	} else if lacking := most.Lacks(token.Scopes); lacking != "" {
		op.refusal = proto.Errorf(proto.Denied, "this token does not allow %s, and so cannot make one that does", lacking)
	} else if len(c.who.Makers) >= identity.MaxMakers {
		op.refusal = proto.Errorf(proto.Denied, "this token comes from a line of %d others, which is the limit, and so can make none", identity.MaxMakers)
	}
	err = c.pass(ctx, op, func() error {
		if token.Token, err = c.svc.keys.Tokens.Issue(token); err != nil || c.svc.fleet == nil {
			return err
		} else if err = c.svc.put(ctx, tokenKind, token.ID, identity.ShareToken(token, token.Token), token.ExpiresAt); err != nil {
			_ = c.svc.keys.Tokens.Revoke(token.ID) // No one has its text.
		}
		return err
	})
	return token, err
}

func (c *Caller) tokenOp(kind *ops.Op, t proto.Token) operation {
	op := operation{kind: kind, args: args{"token": t.ID, "actor": t.Actor, "tenant": t.Tenant, "scopes": t.Scopes, "session": t.Session, "expires_at": t.ExpiresAt}}
	if t.Tenant != proto.EveryTenant && c.sees(t.Tenant) {
		op.tenant = t.Tenant
	}
	return op
}

// Tokens describes the tokens that can still be used.
func (c *Caller) Tokens(ctx context.Context) (proto.TokenList, error) {
	return proto.TokenList{Tokens: c.svc.keys.Tokens.List(func(t proto.Token) bool { return c.sees(t.Tenant) })}, c.allow(ctx, operation{kind: ops.TokenList})
}

// RevokeToken ends a token, its sockets, and every credential that comes from it.
func (c *Caller) RevokeToken(ctx context.Context, id string) error {
	found := c.svc.keys.Tokens.List(func(t proto.Token) bool { return t.ID == id && c.sees(t.Tenant) })
	if len(found) == 0 {
		// What was given may be the token itself, so it is not repeated.
		return cmp.Or(c.allow(ctx, operation{kind: ops.TokenRevoke}), proto.Errorf(proto.NotFound, "no token has that id; carrel token ls lists them"))
	}
	return c.pass(ctx, c.tokenOp(ops.TokenRevoke, found[0]), func() error {
		if c.svc.fleet != nil {
			return c.svc.put(ctx, tokenKind, id, nil, found[0].ExpiresAt)
		}
		return c.svc.keys.Tokens.Revoke(id)
	})
}

// Made describes a session to the caller who has just made it. It has the session's own token, unless that would allow more than the caller's.
func (h *Handle) Made() proto.Session {
	info := h.Info()
	// The repeat of a request may come after someone else has replaced the token.
	maker := h.session.record().TokenMaker
	isMaker := maker != nil && maker.Actor == h.who.Actor && maker.Token == h.who.Token
	if isMaker && h.who.Role == "" && h.who.Scopes.Lacks(identity.SessionScopes) == "" {
		info.Token = h.session.token()
	}
	return info
}

func (s *session) token() string { return s.svc.keys.SessionToken(s.id, s.record().TokenGeneration) }

// RotateToken ends the session's own token and its sockets, and returns a new one, of which the caller is the maker.
func (h *Handle) RotateToken(ctx context.Context) (token proto.SessionToken, err error) {
	s, op := h.session, h.op(ops.TokenRotate, nil)
	if lacking := h.who.Scopes.Lacks(identity.SessionScopes); lacking != "" {
		op.refusal = proto.Errorf(proto.Denied, "this token does not allow %s, and a session's own does", lacking)
	}
	err = h.pass(ctx, op, func() error {
		return s.changing(ctx, func() error {
			err := s.save(func(rec *record) {
				rec.TokenGeneration++
				rec.TokenMaker = new(h.who.AsMaker())
			})
			if token.Token = s.token(); err == nil {
				s.set(func() {
					s.endToken()
					s.tokenLife, s.endToken = context.WithCancel(context.Background())
				})
			}
			return err
		})
	})
	return token, err
}
