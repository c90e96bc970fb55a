package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/proto"
)

func checkPort(port int) error { return checkRange("port", port, 1, 65535) }

// Connect opens a TCP connection to a port of the guest, for as long as use runs. It needs no egress rule.
func (h *Handle) Connect(ctx context.Context, port int, use func(*agent.Conn) error) error {
	if err := checkPort(port); err != nil {
		return err
	}
	op := h.portOp(ops.Connect, port)
	if role := h.who.Role; role.IsPreviewer() && role != identity.Previewer(port) {
		op.refusal = proto.Errorf(proto.Denied, "this preview is for another port")
	}
	ctx, done := h.whileAllowed(ctx, op)
	defer done()
	return h.inGuest(ctx, op, func(inst *instance) error { return inst.agent.Connect(ctx, port, use) })
}

func (h *Handle) portOp(kind *ops.Op, port int) operation {
	op := h.op(kind, args{"port": port})
	op.facts.Port = port
	return op
}

// Preview signs a credential that reaches one port of this session, and nothing else.
func (h *Handle) Preview(ctx context.Context, request proto.CreatePreview) (SignedLink, error) {
	if err := checkPort(request.Port); err != nil {
		return SignedLink{}, err
	}
	return h.issue(ctx, h.portOp(ops.Preview, request.Port), identity.Previewer(request.Port), request.TTLSeconds, noCheck)
}

// AuthenticatePreview checks the credential of a preview.
func (s *Service) AuthenticatePreview(ctx context.Context, credential, session string, port int) (*Caller, error) {
	c, err := s.Authenticate(ctx, DoorPreview, Credential{Text: credential, IsLink: true})
	if err != nil || c.who.Session != session || c.who.Role != identity.Previewer(port) {
		return nil, proto.Errorf(proto.Unauthorized, "this preview's link is missing, has ended or is for another port; carrel preview makes one")
	}
	return c, nil
}
