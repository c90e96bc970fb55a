package desktop

import "github.com/carrel-vm/carrel/desktop/auth/identity"

// authority is the part of a session's record that says who may do what to it. Its JSON is a stored format.
type authority struct {
	// Approved are the questions of the policy's that have been answered for the whole session.
	Approved []string `json:"approved,omitempty"`
	// TokenGeneration counts how often its own token has been replaced.
	TokenGeneration int `json:"token_generation,omitempty"`
	// TokenMaker made the session, or last replaced its token, which has no more than they have. It is nil in an older record.
	TokenMaker *identity.Grant `json:"token_maker,omitempty"`
}
