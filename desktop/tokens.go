package desktop

import (
	"cmp"
	"context"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/proto"
)

func (c *Caller) tokens() *identity.Tokens { return c.core.Pipeline.Keys.Tokens }

// CreateToken makes a token that allows no more than the caller's own, lasts no longer, and is held to its rules.
func (c *Caller) CreateToken(ctx context.Context, request proto.CreateToken) (proto.Token, error) {
	find := func(ref string) (*auth.Subject, error) {
		h, err := c.Session(ctx, ref)
		if err != nil {
			return nil, err
		}
		return h.subject(), nil
	}
	token, err := c.auth.DescribeToken(request, find)
	if err != nil {
		return proto.Token{}, err
	}
	r := c.auth.TokenRequest(ops.TokenCreate, token)
	r.Refusal = c.auth.CheckMayMake(token)
	err = c.auth.Run(ctx, r, func() (err error) {
		if token.Token, err = c.tokens().Issue(token); err != nil {
			return err
		}
		if err := c.core.seams.Records.ShareToken(ctx, token); err != nil {
			_ = c.tokens().Revoke(token.ID) // No one has its text.
			return err
		}
		return nil
	})
	return token, err
}

// Tokens describes the tokens that can still be used.
func (c *Caller) Tokens(ctx context.Context) (proto.TokenList, error) {
	if err := c.auth.Check(ctx, auth.Request{Op: ops.TokenList}); err != nil {
		return proto.TokenList{}, err
	}
	return proto.TokenList{Tokens: c.tokens().List(func(t proto.Token) bool { return c.auth.Sees(t.Tenant) })}, nil
}

// RevokeToken ends a token, its sockets, and every credential that comes from it.
func (c *Caller) RevokeToken(ctx context.Context, id string) error {
	found := c.tokens().List(func(t proto.Token) bool { return t.ID == id && c.auth.Sees(t.Tenant) })
	if len(found) == 0 {
		// What was given may be the token itself, so it is not repeated.
		unknown := proto.Errorf(proto.NotFound, "no token has that id; carrel token ls lists them")
		return cmp.Or(c.auth.Check(ctx, auth.Request{Op: ops.TokenRevoke}), unknown)
	}
	return c.auth.Run(ctx, c.auth.TokenRequest(ops.TokenRevoke, found[0]), func() error {
		return c.core.seams.Records.RevokeToken(ctx, found[0])
	})
}

// RotateToken ends the session's own token and its sockets, and returns a new one, of which the caller is the maker.
func (h *Handle) RotateToken(ctx context.Context) (token proto.SessionToken, err error) {
	r := h.request(ops.TokenRotate, nil)
	if lacking := h.auth.Who.Scopes.Lacks(identity.MakersScopes); lacking != "" {
		r.Refusal = proto.Errorf(proto.Denied, "this token does not allow %s, and a session's own does", lacking)
	}
	err = h.change(ctx, r, func(l session.Locked) error {
		err := l.Save(func(rec *state.Record) {
			rec.TokenGeneration++
			rec.TokenMaker = h.auth.AsTokenMaker()
		})
		if err != nil {
			return err
		}
		h.subject().EndOldToken()
		token.Token = h.subject().Token()
		return nil
	})
	return token, err
}
