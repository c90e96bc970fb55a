package proto

import "time"

const (
	// DefaultTenant is the one that an operator acts in unless a request names another.
	DefaultTenant = "default"
	// EveryTenant is the tenant of an operator's token.
	EveryTenant = "*"
	// TenantHeader names the tenant that an operator's request is for.
	TenantHeader = "Carrel-Tenant"
)

// CreateToken asks for a token.
type CreateToken struct {
	Name       string   `json:"name" doc:"The agent or person, as the journal will name them"`
	Person     bool     `json:"person,omitempty" doc:"It is a person's, who may take over. Their typing is not journalled, unless an agent makes the token"`
	Tenant     string   `json:"tenant,omitempty" doc:"Default: the caller's. * is every tenant"`
	Scopes     []string `json:"scopes,omitempty" doc:"Groups and operations, or all. Default: an agent's work"`
	Session    string   `json:"session,omitempty" doc:"Make it good for this session alone"`
	TTLSeconds int      `json:"ttl_seconds,omitempty" doc:"Default: 30 days. It never outlasts the caller's own"`
}

// Token describes a token.
type Token struct {
	ID        string    `json:"id"`
	Actor     string    `json:"actor" doc:"agent:NAME or person:NAME"`
	Tenant    string    `json:"tenant"`
	Scopes    []string  `json:"scopes"`
	Session   string    `json:"session,omitempty"`
	MadeBy    string    `json:"made_by"`
	MadeWith  string    `json:"made_with,omitempty" doc:"The id of the token that made it, and with which it ends"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
	Token     string    `json:"token,omitempty" doc:"Given once, when it is made"`
}

// TokenList is the tokens that can still be used, oldest first.
type TokenList struct {
	Tokens []Token `json:"tokens"`
}

// SessionToken is a session's own token.
type SessionToken struct {
	Token string `json:"token"`
}
