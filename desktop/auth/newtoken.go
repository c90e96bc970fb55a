package auth

import (
	"cmp"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/proto"
)

const defaultTokenSeconds = 30 * 24 * 60 * 60

// DescribeToken checks a request, and gives it its defaults. find looks up the session that it names, if it names one.
func (c *Caller) DescribeToken(request proto.CreateToken, find func(ref string) (*Subject, error)) (proto.Token, error) {
	who, token := c.Who, identity.Describe(request)
	token.Tenant = cmp.Or(request.Tenant, c.Tenant())
	token.MadeBy, token.MadeWith = who.Name, who.Token
	request.TTLSeconds = cmp.Or(request.TTLSeconds, defaultTokenSeconds)
	if err := checkTokenRequest(request, token.Tenant); err != nil {
		return token, err
	}
	defaultScopes := identity.DefaultScopes
	if request.Session != "" {
		subject, err := find(request.Session)
		if err != nil {
			return token, err
		}
		token.Session, token.Tenant, defaultScopes = subject.id, subject.tenant, identity.SessionScopes
		if lacking := identity.SessionScopes.Lacks(request.Scopes); lacking != "" {
			return token, proto.Errorf(proto.Invalid, "a token for one session cannot allow %s", lacking)
		}
		if request.Tenant != "" && request.Tenant != token.Tenant {
			return token, proto.Errorf(proto.Invalid, "session %s is of tenant %s", token.Session, token.Tenant)
		}
	}
	token.Scopes = request.Scopes
	if token.Scopes == nil {
		token.Scopes = append(ops.Set{}, defaultScopes.Within(who.Scopes)...)
	}
	token.ExpiresAt = token.CreatedAt.Add(time.Duration(request.TTLSeconds) * time.Second)
	if !who.Expires.IsZero() && token.ExpiresAt.After(who.Expires) {
		token.ExpiresAt = who.Expires.UTC()
	}
	return token, nil
}

func checkTokenRequest(r proto.CreateToken, tenant string) error {
	err := cmp.Or(
		proto.CheckName("a token's name", r.Name),
		proto.CheckRange("ttl_seconds", r.TTLSeconds, 1, proto.MaxSeconds),
	)
	if err != nil {
		return err
	}
	if err := proto.CheckName("the tenant", tenant); err != nil && tenant != proto.EveryTenant {
		return err
	}
	if err := ops.Set(r.Scopes).Check(); err != nil {
		return proto.Errorf(proto.Invalid, "scopes: %v", err)
	}
	if r.Scopes != nil && len(r.Scopes) == 0 {
		return proto.Errorf(proto.Invalid, "scopes must list at least one, or be left out")
	}
	return nil
}

// CheckMayMake refuses a token that would allow more than the caller's own.
func (c *Caller) CheckMayMake(token proto.Token) error {
	who := c.Who
	if !c.Sees(token.Tenant) {
		return proto.Errorf(proto.Denied, "a caller in tenant %s cannot make a token for %s", c.Tenant(), token.Tenant)
	}
	if lacking := who.Scopes.Lacks(token.Scopes); lacking != "" {
		return proto.Errorf(proto.Denied, "this token does not allow %s, and so cannot make one that does", lacking)
	}
	if len(who.Makers) >= identity.MaxMakers {
		return proto.Errorf(proto.Denied,
			"this token comes from a line of %d others, which is the limit, and so can make none", identity.MaxMakers)
	}
	return nil
}

// TokenRequest is for an operation on a token.
func (c *Caller) TokenRequest(op *ops.Op, t proto.Token) Request {
	r := Request{Op: op, Args: journal.Args{
		"token":      t.ID,
		"actor":      t.Actor,
		"tenant":     t.Tenant,
		"scopes":     t.Scopes,
		"session":    t.Session,
		"expires_at": t.ExpiresAt,
	}}
	if t.Tenant != proto.EveryTenant && c.Sees(t.Tenant) {
		r.Tenant = t.Tenant
	}
	return r
}
