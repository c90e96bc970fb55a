package carrel

import (
	"context"
	"net/http"
	"net/url"

	"github.com/carrel-vm/carrel/proto"
)

// WithToken returns a client like this one, that sends another token.
func (c *Client) WithToken(token string) *Client {
	other := *c
	other.Token = token
	other.link = ""
	other.Tenant = ""
	return &other
}

// In returns an operator's client that acts in one tenant.
func (c *Client) In(tenant string) *Client {
	other := *c
	other.Tenant = tenant
	return &other
}

// CreateToken makes a token. Its text is given only here.
func (c *Client) CreateToken(ctx context.Context, request proto.CreateToken) (proto.Token, error) {
	return call[proto.Token](ctx, c, http.MethodPost, "/tokens", nil, request)
}

// Tokens lists the tokens that can still be used.
func (c *Client) Tokens(ctx context.Context) ([]proto.Token, error) {
	list, err := call[proto.TokenList](ctx, c, http.MethodGet, "/tokens", nil, nil)
	return list.Tokens, err
}

// RevokeToken ends a token, by its id, with its sockets and the links that it made.
func (c *Client) RevokeToken(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, "/tokens/"+segment(id), nil, nil)
}

// RotateToken ends the session's own token, and returns a new one.
func (s *Session) RotateToken(ctx context.Context) (string, error) {
	made, err := call[proto.SessionToken](ctx, s.client, http.MethodPost, s.path("/token"), nil, nil)
	return made.Token, err
}

// Policy is a handle on the policy of the server, a tenant or a session.
type Policy struct {
	client *Client
	path   string
}

// ServerPolicy is the ceiling over every tenant.
func (c *Client) ServerPolicy() Policy { return Policy{c, "/policy"} }

// TenantPolicy is the ceiling over the sessions of the client's tenant.
func (c *Client) TenantPolicy() Policy { return Policy{c, "/tenant/policy"} }

// Policy is the session's own.
func (s *Session) Policy() Policy { return Policy{s.client, s.path("/policy")} }

// Get returns the policy's YAML.
func (p Policy) Get(ctx context.Context) (string, error) {
	got, err := call[struct{ Policy string }](ctx, p.client, http.MethodGet, p.path, nil, nil)
	return got.Policy, err
}

// Set replaces the policy. If the new one is refused, the old one stays.
func (p Policy) Set(ctx context.Context, yaml string) error {
	return p.client.do(ctx, http.MethodPut, p.path, nil, proto.Policy{Policy: new(proto.PolicyText(yaml))})
}

// CheckPolicy says what the policies would make of an operation, and why.
func (c *Client) CheckPolicy(ctx context.Context, request proto.CheckPolicy) (proto.Ruling, error) {
	return call[proto.Ruling](ctx, c, http.MethodPost, "/policy/check", nil, request)
}

// Approvals lists the held operations. session is optional.
func (c *Client) Approvals(ctx context.Context, session string) ([]proto.Approval, error) {
	list, err := call[proto.ApprovalList](ctx, c, http.MethodGet, "/approvals", url.Values{"session": {session}}, nil)
	return list.Approvals, err
}

// Answer decides on a held operation: proto.ApproveOnce, ApproveSession or ApproveNever.
func (c *Client) Answer(ctx context.Context, approval, decision string) error {
	return c.do(ctx, http.MethodPost, "/approvals/"+segment(approval), nil, proto.Answer{Decision: decision})
}

// Client is the client that the handle calls through.
func (s *Session) Client() *Client { return s.client }

// Freeze stops the session at once. Nothing makes it run until it is thawed.
func (s *Session) Freeze(ctx context.Context) error {
	return s.client.do(ctx, http.MethodPost, s.path("/freeze"), nil, nil)
}

// Thaw lets a frozen session run again.
func (s *Session) Thaw(ctx context.Context) error {
	return s.client.do(ctx, http.MethodPost, s.path("/thaw"), nil, nil)
}

// Usage is what the session has used of its budget.
func (s *Session) Usage(ctx context.Context) (proto.Usage, error) {
	return call[proto.Usage](ctx, s.client, http.MethodGet, s.path("/usage"), nil, nil)
}

// SetBudget replaces the session's budget.
func (s *Session) SetBudget(ctx context.Context, budget proto.Budget) error {
	return s.client.do(ctx, http.MethodPut, s.path("/budget"), nil, budget)
}

// Usage is what the client's tenant has used of its budget.
func (c *Client) Usage(ctx context.Context) (proto.Usage, error) {
	return call[proto.Usage](ctx, c, http.MethodGet, "/tenant/usage", nil, nil)
}

// SetBudget replaces the budget of the client's tenant. It takes an operator.
func (c *Client) SetBudget(ctx context.Context, budget proto.Budget) error {
	return c.do(ctx, http.MethodPut, "/tenant/budget", nil, budget)
}

// ResetUsage starts the counts of the client's tenant again from zero. It takes an operator.
func (c *Client) ResetUsage(ctx context.Context) error {
	return c.do(ctx, http.MethodDelete, "/tenant/usage", nil, nil)
}
