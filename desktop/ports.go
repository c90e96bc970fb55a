package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
)

// Conn is a TCP connection to a port of a guest.
type Conn = egress.Conn

func checkPort(port int) error { return proto.CheckRange("port", port, 1, 65535) }

func (h *Handle) portRequest(op *ops.Op, port int) auth.Request {
	r := h.request(op, journal.Args{"port": port})
	r.Facts.Port = port
	return r
}

// Connect opens a TCP connection to a port of the guest, for as long as use runs. It needs no egress rule.
// To reach the browser's DevTools in this way takes that operation too.
func (h *Handle) Connect(ctx context.Context, port int, use func(Conn) error) error {
	if err := checkPort(port); err != nil {
		return err
	}
	r := h.portRequest(ops.Connect, port)
	if role := h.auth.Who.Role; role.IsPreviewer() && !role.Reaches(port) {
		r.Refusal = proto.Errorf(proto.Denied, "this preview is for another port")
	}
	ctx, done := h.auth.WhileAllowed(ctx, r)
	defer done()
	if port == DevToolsPort {
		return h.auth.Run(ctx, r, func() error {
			return h.DevTools(ctx, func(_ context.Context, dial DialDevTools) error { return dial(use) })
		})
	}
	return h.inGuest(ctx, r, func(inst *instance.Instance) error { return inst.Connect(ctx, port, use) })
}

// Preview signs a credential that reaches one port of this session, and nothing else.
func (h *Handle) Preview(ctx context.Context, request proto.CreatePreview) (SignedLink, error) {
	if err := checkPort(request.Port); err != nil {
		return SignedLink{}, err
	}
	r := h.portRequest(ops.Preview, request.Port)
	return h.issueLink(ctx, r, identity.Previewer(request.Port), request.TTLSeconds, nil)
}

// AuthenticatePreview checks the credential of a preview.
func (s *Service) AuthenticatePreview(ctx context.Context, credential, session string, port int) (*Caller, error) {
	c, err := s.Authenticate(ctx, auth.DoorPreview, auth.Credential{Text: credential, IsLink: true})
	if err != nil || c.auth.Who.Session != session || c.auth.Who.Role != identity.Previewer(port) {
		return nil, proto.Errorf(proto.Unauthorized,
			"this preview's link is missing, has ended or is for another port; carrel preview makes one")
	}
	return c, nil
}

// OpenPortsToAll lets anyone reach the session's ports, if the server's settings allow that. It does so by a link, which
// is listed and can be revoked, and which lasts as long as any can.
func (h *Handle) OpenPortsToAll(ctx context.Context) error {
	if !h.core.Config.Egress.E2BPublicPorts {
		return nil
	}
	_, err := h.issueLink(ctx, h.request(ops.Preview, nil), identity.Public, int(identity.LongestLink.Seconds()), nil)
	return err
}

// IsPublic reports whether anyone can reach the session's ports.
func (h *Handle) IsPublic() bool {
	return h.core.Config.Egress.E2BPublicPorts && h.links().PublicCredential(h.session.ID()) != ""
}

// AuthenticatePublic is AuthenticatePreview for a request with no credential, on a server that may have public ports.
func (s *Service) AuthenticatePublic(ctx context.Context, session string) (*Caller, error) {
	credential := s.core.Pipeline.Keys.Links.PublicCredential(session)
	if !s.Config.Egress.E2BPublicPorts || credential == "" {
		return nil, proto.Errorf(proto.Denied, "no session of this id has public ports; give a preview's link or a traffic token")
	}
	return s.Authenticate(ctx, auth.DoorPreview, auth.Credential{Text: credential, IsLink: true})
}

// IsKnownGone reports whether no session has an id. Only a server that may have public ports tells that to anyone.
func (s *Service) IsKnownGone(session string) bool {
	if !s.Config.Egress.E2BPublicPorts || s.core.Sessions.Get(session) != nil {
		return false
	}
	_, exists, err := s.core.seams.Census.LookUp(session)
	return err == nil && !exists
}

// SetPreviewHost sets the Host header with which previews reach the guest. In it, ${PORT} stands for the port.
func (h *Handle) SetPreviewHost(ctx context.Context, host string) error {
	r := h.request(ops.Preview, journal.Args{"host": journal.Shorten(host)})
	return h.change(ctx, r, func(l session.Locked) error {
		return l.Save(func(rec *state.Record) { rec.PreviewHost = host })
	})
}

// PreviewHost is what SetPreviewHost was given, if anything.
func (h *Handle) PreviewHost() string { return h.session.Record().PreviewHost }

// IsStock reports whether the session's guest has no agent, and so is reached only by its console and its ports.
func (h *Handle) IsStock() bool { return h.session.Record().Stacks.IsStock() }
