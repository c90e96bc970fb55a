// Package api is the HTTP and websocket interface under /v1. It only translates: every operation is
// a method of a desktop.Caller.
package api

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/gorilla/websocket"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

type router struct {
	// ctx ends when the server shuts down.
	ctx  context.Context
	mux  *http.ServeMux
	svc  *desktop.Service
	spec *huma.OpenAPI
	// methods lists what each path takes.
	methods map[string][]string
}

// Register adds the API to a mux. Work that must outlive its request ends with ctx.
func Register(ctx context.Context, mux *http.ServeMux, svc *desktop.Service) {
	a := &router{ctx: ctx, mux: mux, svc: svc, spec: newSpec(), methods: map[string][]string{}}
	a.routeSessions()
	a.routeSnapshots()
	a.routeActions()
	a.routeCommands()
	a.routeCode()
	a.routeFiles()
	a.routeImages()
	a.routeNetwork()
	a.routeLinks()
	a.routeControl()
	a.routeRecordings()
	a.routeJournal()
	a.routeTokens()
	a.routePolicies()
	a.routeBudgets()
	a.routeVolumes()
	a.routeNodes()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		reply.JSON(w, http.StatusOK, map[string]bool{"ok": true})
	})
	mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) { reply.JSON(w, http.StatusOK, a.spec) })
	for path, methods := range a.methods {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allow", strings.Join(methods, ", "))
			reply.Problem(w, http.StatusMethodNotAllowed, &proto.Error{Code: proto.Invalid, Detail: "this route takes " + strings.Join(methods, ", ") + ", not " + r.Method})
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		reply.Error(w, proto.Errorf(proto.NotFound, "there is no route %s; /openapi.json lists them", proto.Quote(r.URL.Path)))
	})
}

// route describes an operation.
type route struct {
	// pattern is a method and a path under /v1. A path with {id} is about that session.
	pattern, name, summary string
	// status defaults to 200.
	status int
	// takes and gives are the media types of bodies that are not JSON.
	takes, gives string
	// right lets a link that allows this operation stand in for the token.
	right *ops.Op
	// outlives marks a route that works after its session has been deleted.
	outlives bool
	// secret marks one whose answer must not be stored, even for a repeat.
	secret bool
	// door defaults to HTTP.
	door desktop.Door
	// alias is another pattern for it, outside /v1.
	alias string
}

// request is a request whose caller is known.
type request struct {
	*http.Request
	w      http.ResponseWriter
	ctx    context.Context
	caller *desktop.Caller
	// session is set on routes that have {id}.
	session *desktop.Handle
	// humanWaitMS is how long the caller will wait for a person to hand the session back.
	humanWaitMS int
}

// none is the input of a route that takes nothing, and the output of one that gives nothing.
type none struct{}

// body is the input of a route that takes only JSON.
type body[T any] struct{ Body T }

// handle adds a route that answers with JSON. In has a field for each query parameter, and Body for JSON.
func handle[In, Out any](a *router, rt route, run func(*request, In) (Out, error)) {
	stream[In, Out](a, rt, func(r *request, in In) error {
		out, err := run(r, in)
		switch {
		case err != nil:
		case rt.status == http.StatusNoContent:
			r.w.WriteHeader(rt.status)
		default:
			reply.JSON(r.w, cmp.Or(rt.status, http.StatusOK), out)
		}
		return err
	})
}

// stream adds a route that writes its own answer. It may return an error only if it has written nothing.
func stream[In, Out any](a *router, rt route, run func(*request, In) error) {
	method, path, _ := strings.Cut(rt.pattern, " ")
	path = "/v1" + path
	a.methods[path] = append(a.methods[path], method)
	a.document(rt, method, path, reflect.TypeFor[In](), reflect.TypeFor[Out]())
	handler := func(w http.ResponseWriter, r *http.Request) {
		caller, err := Authenticate(a.svc, r, cmp.Or(rt.door, desktop.DoorHTTP), rt.right)
		if err != nil {
			reply.Error(w, err)
			return
		}
		serve := func(w http.ResponseWriter, r *http.Request) {
			var in In
			ctx, cancel := caller.Identity().While(Traced(r.Context(), r))
			defer cancel(nil)
			req := &request{Request: r, w: w, ctx: ctx, caller: caller}
			err := a.bind(req, rt, reflect.ValueOf(&in).Elem())
			if id := r.PathValue("id"); err == nil && id != "" && !rt.outlives {
				req.session, err = caller.Session(ctx, id)
			}
			if err == nil && req.session != nil && rt.status != http.StatusSwitchingProtocols {
				err = req.session.AwaitHandBack(req.ctx, req.humanWaitMS)
			}
			if err == nil {
				err = run(req, in)
			}
			if proto.CodeOf(err) == proto.Internal && r.Context().Err() == nil {
				a.svc.Log.Error("a request failed", "operation", rt.name, "error", err)
			}
			if err != nil {
				reply.Error(w, err)
			}
		}
		if r.Header.Get(proto.KeyHeader) != "" && rt.takesKey(method) {
			a.once(w, r, caller, rt, serve)
			return
		}
		serve(w, r)
	}
	if a.mux.HandleFunc(method+" "+path, handler); rt.alias != "" {
		a.mux.HandleFunc(rt.alias, handler)
	}
}

// takesKey leaves out uploads of files, which may be larger than a body that is kept in memory, and do no harm twice.
func (rt route) takesKey(method string) bool {
	return method == http.MethodPost || method != http.MethodGet && rt.takes == ""
}

// Traced makes what is done under a context part of the trace that a request names.
func Traced(ctx context.Context, r *http.Request) context.Context {
	return telemetry.Join(ctx, r.Header.Get("Traceparent"), r.Header.Get("Tracestate"))
}

// linkProtocol starts the websocket subprotocol that carries a link, since a browser can set no header on a socket.
const linkProtocol = "carrel.link."

// Authenticate checks a request's bearer token or, if it has a right that allows one, its link.
func Authenticate(svc *desktop.Service, r *http.Request, door desktop.Door, right *ops.Op) (*desktop.Caller, error) {
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	credential, isLink := strings.TrimSpace(credential), strings.EqualFold(scheme, "Link")
	if r.URL.Query().Has("link") && right == ops.Watch {
		credential, isLink = r.URL.Query().Get("link"), true
	}
	for _, protocol := range websocket.Subprotocols(r) {
		if link, found := strings.CutPrefix(protocol, linkProtocol); found {
			credential, isLink = link, true
		}
	}
	if !isLink && !strings.EqualFold(scheme, "Bearer") {
		credential = ""
	}
	caller, err := svc.Authenticate(r.Context(), door, desktop.Credential{Text: credential, IsLink: isLink, Tenant: r.Header.Get(proto.TenantHeader)})
	switch {
	case err != nil || !isLink:
		return caller, err
	case right == nil:
		return nil, proto.Errorf(proto.Denied, "a link with the right to %s does not allow this route", caller.Identity().Role.Access())
	}
	return caller, caller.Identity().Check(right)
}
