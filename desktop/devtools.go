package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
)

// DevToolsPort is where the browser of the chromium image listens.
const DevToolsPort = 29222

// DialDevTools opens a connection to the browser's DevTools server, for as long as use runs.
type DialDevTools func(use func(Conn) error) error

// CheckDevTools refuses one who would be refused DevTools. If the policy asks for approval, that waits for the socket.
func (h *Handle) CheckDevTools(ctx context.Context) error {
	return h.auth.RefuseOr(ctx, h.request(ops.DevTools, nil), nil)
}

// DevTools lets use reach the browser's DevTools server. Its context ends at a takeover, and if the policy comes to deny
// it.
func (h *Handle) DevTools(ctx context.Context, use func(context.Context, DialDevTools) error) error {
	r := h.request(ops.DevTools, nil)
	ctx, over := h.auth.WhileAllowed(ctx, r)
	defer over()
	ctx, done := h.session.UntilTakeover(ctx, h.auth.Who.Driver())
	defer done()
	return h.inGuest(ctx, r, func(inst *instance.Instance) error {
		err := use(ctx, func(use func(Conn) error) error { return inst.Connect(ctx, DevToolsPort, use) })
		switch {
		case ctx.Err() != nil && proto.CodeOf(context.Cause(ctx)) != proto.Internal:
			return context.Cause(ctx)
		case proto.CodeOf(err) == proto.NotFound:
			return proto.Errorf(proto.Conflict,
				"no browser in this session offers DevTools; use the image chromium, and launch chromium if it has been closed")
		}
		return err
	})
}
