package desktop

import (
	"context"
	"encoding/base64"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/storage/keyring"
	"github.com/carrel-vm/carrel/proto"
)

const confinedPurpose = "confined token"

// Confined is the same actor's handle, which reaches no other session and allows no more than the session's own token would.
func (h *Handle) Confined() *Handle {
	caller := *h.Caller
	caller.who.Session, caller.who.Scopes = h.session.id, identity.SessionScopes.Within(h.who.Scopes)
	return &Handle{&caller, h.session}
}

// ConfineToken makes of the caller's bearer token one for this session alone. It ends when the bearer token does, and does not give that away.
func (h *Handle) ConfineToken(bearer string) (string, error) {
	sealed, err := h.svc.ring.Seal(h.session.id, confinedPurpose, []byte(bearer))
	return base64.RawURLEncoding.EncodeToString(sealed), err
}

// AuthenticateConfined checks what ConfineToken gave.
func (s *Service) AuthenticateConfined(ctx context.Context, door Door, session, token string) (*Handle, error) {
	var bearer []byte
	// Whatever fails here leaves no token, which is refused as any wrong one is.
	if sealed, _ := base64.RawURLEncoding.DecodeString(token); keyring.IsSealed(sealed) {
		bearer, _ = s.ring.Unseal(session, confinedPurpose, sealed)
	}
	c, err := s.Authenticate(ctx, door, Credential{Text: string(bearer)})
	if err != nil && len(bearer) == 0 {
		return nil, proto.Errorf(proto.Unauthorized, "the access token is missing, or is not this sandbox's")
	} else if err != nil {
		return nil, err
	}
	h, err := c.Session(ctx, session)
	if err != nil {
		return nil, err
	}
	return h.Confined(), nil
}
