package router

import (
	"encoding/json"
	"net/http"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

// route says where each request goes. What is not listed can go to any node, since all know the same.
func (g *Gateway) route() {
	on := func(serve func(*exchange) (*http.Response, error), patterns ...string) {
		for _, pattern := range patterns {
			g.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
				x := &exchange{Gateway: g, w: w, r: r}
				x.answer(serve(x))
			})
		}
	}
	on((*exchange).toAny, "/")
	g.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		reply.JSON(w, http.StatusOK, map[string]bool{"ok": true})
	})

	on(func(x *exchange) (*http.Response, error) { return x.toSession(x.r.PathValue("id")) },
		"/v1/sessions/{id}", "/v1/sessions/{id}/", "/osworld/{id}/",
		"/e2b/sandboxes/{id}", "/e2b/sandboxes/{id}/", "/e2b/v2/sandboxes/{id}/")
	on(func(x *exchange) (*http.Response, error) { return x.toSession(x.r.Header.Get("E2b-Sandbox-Id")) }, "/e2b/")
	on(func(x *exchange) (*http.Response, error) { return x.toSession(x.r.URL.Query().Get("session")) },
		"GET /v1/snapshots")
	on(func(x *exchange) (*http.Response, error) { return x.toSession(x.peek().Session) },
		"POST /v1/tokens", "POST /v1/policy/check", "POST /v1/purge")
	// A build's requests must all reach the node that has its files and its log.
	on(func(x *exchange) (*http.Response, error) { return x.offer(x.anyNodes("E2B's templates")) },
		"/e2b/templates/", "/e2b/v2/templates/", "/e2b/v3/templates")
	on((*exchange).toSigner, "GET /files", "POST /files")
	on((*exchange).toRecording, "/v1/sessions/{id}/recording", "/v1/sessions/{id}/trajectory")

	on(func(x *exchange) (*http.Response, error) { return x.place(x.peek(), "desktop") },
		"POST /v1/sessions", "POST /e2b/sandboxes", "POST /e2b/v2/sandboxes")
	on(func(x *exchange) (*http.Response, error) { return x.place(x.peek(), "headless") }, "POST /v1/exec")
	on(func(x *exchange) (*http.Response, error) {
		asked := x.peek()
		asked.Snapshot = x.r.PathValue("snapshot")
		return x.place(asked, "")
	}, "POST /v1/snapshots/{snapshot}/fork")
	on(func(x *exchange) (*http.Response, error) {
		call := x.peek().Params
		if call.Arguments != nil && call.Name == "create_session" {
			return x.place(*call.Arguments, "desktop")
		}
		if call.Arguments != nil {
			return x.toSession(call.Arguments.Session)
		}
		return x.toAny()
	}, "/mcp")

	on(func(x *exchange) (*http.Response, error) { return x.toNamed(x.r.PathValue("node")) }, "/v1/nodes/{node}/drain")
	on((*exchange).listSessions, "GET /v1/sessions")
	on((*exchange).deleteLabelled, "DELETE /v1/sessions")
	on(ofSessionOr((*exchange).listApprovals), "GET /v1/approvals")
	on((*exchange).toWhoeverHasIt, "POST /v1/approvals/{approval}")
	on((*exchange).toAll, "DELETE /v1/requests")
	on((*exchange).listRecordings, "GET /v1/recordings")
	on((*exchange).joinStreams, "GET /v1/audit", "GET /v1/audit/heads")
	on(ofSessionOr((*exchange).mergeEvents), "GET /v1/events")
}

func ofSessionOr(otherwise func(*exchange) (*http.Response, error)) func(*exchange) (*http.Response, error) {
	return func(x *exchange) (*http.Response, error) {
		if session := x.r.URL.Query().Get("session"); session != "" || x.ownSession() != "" {
			return x.toSession(session)
		}
		return otherwise(x)
	}
}

// request is what a gateway reads of a body, at any door.
type request struct {
	Session, Image, Snapshot, TemplateID string
	proto.Shape
	Count  int
	Params struct {
		Name      string
		Arguments *request
	}
}

// peek finds what it can. Whatever is wrong with the body is for a node to say.
func (x *exchange) peek() (asked request) {
	x.keepBody(true)
	_ = json.Unmarshal(x.body, &asked)
	return asked
}
