package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/agent"
	"github.com/carrel-vm/carrel/desktop/identity"
	"github.com/carrel-vm/carrel/proto"
)

func checkPort(port int) error { return checkRange("port", port, 1, 65535) }

// Connect opens a TCP connection to a port of the guest, for as long as use runs. It needs no egress rule.
func (h *Handle) Connect(ctx context.Context, port int, use func(*agent.Conn) error) error {
	if err := checkPort(port); err != nil {
		return err
	}
	return h.inGuest(ctx, "connect", args{"port": port}, func(inst *instance) error { return inst.agent.Connect(ctx, port, use) })
}

// Preview signs a credential that reaches one port of this session, and nothing else.
func (h *Handle) Preview(request proto.CreatePreview) (Credential, error) {
	if err := checkPort(request.Port); err != nil {
		return Credential{}, err
	}
	return h.issue(operation{session: h.session.id, name: "preview", args: args{"port": request.Port}}, identity.Visitor(request.Port), request.TTLSeconds, noCheck)
}

// AuthenticatePreview checks the credential of a preview.
func (s *Service) AuthenticatePreview(credential, session string, port int) (*Caller, error) {
	who, err := s.keys.Check(credential)
	if err != nil || who.Session != session || who.Role != identity.Visitor(port) {
		return nil, proto.Errorf(proto.Unauthorized, "this preview's link is missing, has ended or is for another port; carrel preview makes one")
	}
	return &Caller{s, who}, nil
}
