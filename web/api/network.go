package api

import (
	"cmp"
	"context"
	"net/http"
	"strconv"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tunnel"
	"github.com/carrel-vm/carrel/web/previewurl"
	"github.com/carrel-vm/carrel/web/reply"
)

func (a *router) routeNetwork() {
	handle(a, route{
		pattern: "GET /sessions/{id}/egress",
		name:    "get-egress",
		summary: "Read a session's egress rules",
		right:   ops.Journal,
	}, func(r *request, _ none) (proto.Egress, error) {
		return r.session.Egress(r.ctx)
	})

	handle(a, route{
		pattern: "PUT /sessions/{id}/egress",
		name:    "set-egress",
		summary: "Replace a session's egress rules",
		right:   ops.EgressSet,
	}, func(r *request, in body[proto.Egress]) (proto.Egress, error) {
		return r.egress(r.session.SetEgress(r.ctx, in.Body))
	})

	handle(a, route{
		pattern: "PATCH /sessions/{id}/egress",
		name:    "change-egress",
		summary: "Add and remove some of a session's egress rules",
		right:   ops.EgressSet,
	}, func(r *request, in body[proto.ChangeEgress]) (proto.Egress, error) {
		return r.egress(r.session.ChangeEgress(r.ctx, in.Body))
	})

	handle(a, route{
		pattern: "POST /sessions/{id}/previews",
		name:    "create-preview",
		summary: "Make a URL that leads to a port of the guest",
		status:  http.StatusCreated,
	}, func(r *request, in body[proto.CreatePreview]) (proto.Link, error) {
		credential, err := r.session.Preview(r.ctx, in.Body)
		domain := previewurl.NewDomain(a.svc.Config.PreviewURL)
		url := domain.URL(r.Request, r.session.Info().ID, in.Body.Port, credential.Text)
		return proto.Link{URL: url, ExpiresAt: credential.Expires, ID: credential.ID}, err
	})

	stream[none, none](a, route{
		pattern: "GET /sessions/{id}/ports/{port}",
		name:    "connect-port",
		summary: "Open a websocket to a TCP port of the guest",
		status:  http.StatusSwitchingProtocols,
	}, connectPort)

	handle(a, route{
		pattern: "GET /secrets",
		name:    "list-secrets",
		summary: "List secrets, without their values",
	}, func(r *request, _ none) (proto.SecretList, error) {
		return r.caller.Secrets(r.ctx)
	})

	handle(a, route{
		pattern: "PUT /secrets/{name}",
		name:    "set-secret",
		summary: "Store a secret",
	}, func(r *request, in body[proto.SetSecret]) (proto.Secret, error) {
		return r.caller.SetSecret(r.ctx, r.PathValue("name"), in.Body)
	})

	handle(a, route{
		pattern: "DELETE /secrets/{name}",
		name:    "delete-secret",
		summary: "Delete a secret",
		status:  http.StatusNoContent,
	}, func(r *request, _ none) (none, error) {
		return none{}, r.caller.DeleteSecret(r.ctx, r.PathValue("name"))
	})

	handle(a, route{
		pattern: "PUT /sessions/{id}/secrets/{name}",
		name:    "give-secret",
		summary: "Let a session use a secret",
		status:  http.StatusNoContent,
	}, func(r *request, in body[proto.GiveSecret]) (none, error) {
		return none{}, r.session.GiveSecret(r.ctx, proto.SecretGrant{Name: r.PathValue("name"), Env: in.Body.Env})
	})

	handle(a, route{
		pattern: "DELETE /sessions/{id}/secrets/{name}",
		name:    "withdraw-secret",
		summary: "End a session's use of a secret",
		status:  http.StatusNoContent,
	}, func(r *request, _ none) (none, error) {
		return none{}, r.session.WithdrawSecret(r.ctx, r.PathValue("name"))
	})

	a.allowShortForm("EgressRule", "SecretGrant")
}

func (r *request) egress(err error) (proto.Egress, error) {
	return *cmp.Or(r.session.Info().Egress, &proto.Egress{Allow: []proto.EgressRule{}}), err
}

func connectPort(r *request, _ none) error {
	port, err := strconv.Atoi(r.PathValue("port"))
	if err != nil {
		return proto.Errorf(proto.Invalid, "the port must be a number, not %s", proto.Quote(r.PathValue("port")))
	}
	if err := r.session.AwaitHandBack(r.ctx, r.humanWaitMS); err != nil {
		return err
	}
	answered := false
	err = r.session.Connect(r.ctx, port, func(conn desktop.Conn) (err error) {
		answered = true
		reply.Upgrade(r.w, r.Request, r.caller.Identity(), func(_ context.Context, socket *reply.Socket, _ func(error)) {
			err = tunnel.Join(tunnel.New(socket.Conn), conn)
		})
		return err
	})
	if answered {
		return nil
	}
	return err
}
