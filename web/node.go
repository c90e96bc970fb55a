package web

import (
	"context"
	"net"
	"net/http"
	"strings"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/api"
	"github.com/carrel-vm/carrel/web/reply"
)

// ListenForFleet opens a node's port for gateways and other nodes.
func ListenForFleet(ctx context.Context, settings config.Config, accel string) (net.Listener, error) {
	peers, err := kube.OpenPeers(settings.Fleet, kube.NodeRole)
	if err != nil {
		return nil, err
	}
	settings.Listen, settings.TLS, settings.AllowRemotePlain = settings.Fleet.Listen, config.TLS{}, true
	listener, err := Listen(ctx, settings, accel)
	if err != nil {
		return nil, err
	}
	return peers.Secure(listener), nil
}

// forFleet serves that port. A gateway is trusted to say how a request reached it and which session it is about, and for nothing
// else: each request still needs its own credential. Only nodes may make the nodes' calls.
func forFleet(svc *desktop.Service, doors http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call, isCall := strings.CutPrefix(r.URL.Path, kube.CallPrefix)
		// A guest's app, behind a preview, may have any path.
		isCall = isCall && r.Header.Get(kube.SchemeHeader) == ""
		var answer any
		var err error
		switch role := kube.RoleOf(r); {
		case role == "" && r.URL.Path == "/healthz":
			answer = map[string]bool{"ok": true}
		case role == kube.NodeRole && isCall:
			var body []byte
			if body, err = api.ReadBody(r, svc.Config.Limits.BodyBytes); err == nil {
				answer, err = svc.AnswerPeer(r.Context(), call, body)
			}
		case role == kube.GatewayRole && isCall && call == kube.TenantCall:
			var caller *desktop.Caller
			if caller, err = api.Authenticate(svc, r, desktop.DoorHTTP, ops.Info); err == nil {
				sees, makes := caller.Scope()
				answer = kube.Tenancy{Sees: sees, Makes: makes}
			}
		case role == kube.GatewayRole && !isCall:
			passOn(svc, doors, w, r)
			return
		default:
			err = proto.Errorf(proto.Denied, "this port is for the fleet's own members; clients go through a gateway")
		}
		if err != nil {
			reply.Error(w, err)
		} else {
			reply.JSON(w, http.StatusOK, answer)
		}
	})
}

func passOn(svc *desktop.Service, doors http.Handler, w http.ResponseWriter, r *http.Request) {
	ctx, id := r.Context(), r.Header.Get(kube.SessionHeader)
	if r.Header.Get(kube.PlacedHeader) != "" {
		ctx = desktop.Placed(ctx, func(node string) { w.Header().Set(kube.AskHeader, node) })
	} else if kube.IsSessionID(id) {
		var done func()
		var err error
		ctx, done, err = svc.Receive(ctx, id)
		defer done()
		if err == nil && r.Header.Get(kube.ReadyHeader) != "" {
			err = svc.CheckWelcome(id)
		}
		if err != nil {
			w.Header().Set(kube.AskHeader, kube.AskAgain)
			reply.Error(w, err)
			return
		}
	}
	if r = r.WithContext(ctx); r.Header.Get(kube.SchemeHeader) != "https" {
		r.TLS = nil
	}
	// A preview would give them to the guest.
	kube.DropHeaders(r.Header)
	doors.ServeHTTP(w, r)
}
