package router

import (
	"net/http"
	"strings"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/fleet"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/httpauth"
	"github.com/carrel-vm/carrel/web/incoming"
	"github.com/carrel-vm/carrel/web/reply"
)

// ForNode serves a node's port for its fleet. A gateway is trusted to say how a request reached it and which session it
// is about, and for nothing else: each request still needs its own credential. Only nodes may make the nodes' calls.
func ForNode(node *fleet.Node, svc *desktop.Service, doors http.Handler) http.Handler {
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
			answer, err = answerPeer(node, r, call, svc.Config.Limits.BodyBytes)
		case role == kube.GatewayRole && isCall && call == kube.TenantCall:
			answer, err = tenancyOf(svc, r)
		case role == kube.GatewayRole && !isCall:
			passOn(node, doors, w, r)
			return
		default:
			err = proto.Errorf(proto.Denied, "this port is for the fleet's own nodes and gateways; clients go through a gateway")
		}
		if err != nil {
			reply.Error(w, err)
			return
		}
		reply.JSON(w, http.StatusOK, answer)
	})
}

func answerPeer(node *fleet.Node, r *http.Request, call string, limit int) (any, error) {
	data, err := incoming.Read(r, limit)
	if err != nil {
		return nil, err
	}
	return node.AnswerPeer(r.Context(), call, data)
}

// tenancyOf tells a gateway, which checks no credential, whose sessions a request can be about.
func tenancyOf(svc *desktop.Service, r *http.Request) (kube.Tenancy, error) {
	caller, err := httpauth.Door{Service: svc, Door: auth.DoorHTTP, LinkRight: ops.Info}.Authenticate(r)
	if err != nil {
		return kube.Tenancy{}, err
	}
	sees, makes := caller.Scope()
	return kube.Tenancy{Sees: sees, Makes: makes}, nil
}

// passOn gives the front doors a request that a gateway has sent.
func passOn(node *fleet.Node, doors http.Handler, w http.ResponseWriter, r *http.Request) {
	ctx, id := fleet.WithHints(r.Context(), r.Header), r.Header.Get(kube.SessionHeader)
	if r.Header.Get(kube.PlacedHeader) != "" {
		ctx = node.WithKeyClaim(ctx, func(other string) { w.Header().Set(kube.AskHeader, other) })
	} else if kube.IsSessionID(id) {
		received, done, err := node.Receive(ctx, id)
		defer done()
		if err == nil && r.Header.Get(kube.ReadyHeader) != "" {
			err = node.CheckWelcome(id)
		}
		if err != nil {
			w.Header().Set(kube.AskHeader, kube.AskAgain)
			reply.Error(w, err)
			return
		}
		ctx = received
	}
	r = r.WithContext(ctx)
	if r.Header.Get(kube.SchemeHeader) != "https" {
		r.TLS = nil
	}
	// A preview would give them to the guest.
	kube.DropHeaders(r.Header)
	doors.ServeHTTP(w, r)
}
