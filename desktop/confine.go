package desktop

import (
	"context"
	"encoding/base64"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/proto"
)

const confinedPurpose = "confined token"

// Confined is the same actor's handle, which reaches no other session and allows no more than the session's own token.
func (h *Handle) Confined() *Handle {
	return &Handle{Caller: &Caller{h.core, h.auth.ConfinedTo(h.session.ID())}, session: h.session, asRoot: h.asRoot}
}

// ConfineToken makes of the caller's bearer token one for this session alone. It ends when the bearer token does, and
// does not give that away.
func (h *Handle) ConfineToken(bearer string) (string, error) {
	sealed, err := h.core.Stores.Keys.Seal(h.session.ID(), confinedPurpose, []byte(bearer))
	return base64.RawURLEncoding.EncodeToString(sealed), err
}

// AuthenticateConfined checks what ConfineToken gave.
func (s *Service) AuthenticateConfined(ctx context.Context, door auth.Door, session, token string) (*Handle, error) {
	// Whatever fails here leaves no token, which is refused as any wrong one is.
	sealed, _ := base64.RawURLEncoding.DecodeString(token)
	bearer, _ := s.core.Stores.Keys.Unseal(session, confinedPurpose, sealed)
	c, err := s.Authenticate(ctx, door, auth.Credential{Text: string(bearer)})
	if err != nil && len(bearer) == 0 {
		return nil, proto.Errorf(proto.Unauthorized, "the access token is missing, or is not this sandbox's")
	}
	if err != nil {
		return nil, err
	}
	h, err := c.Session(ctx, session)
	if err != nil {
		return nil, err
	}
	return h.Confined(), nil
}
