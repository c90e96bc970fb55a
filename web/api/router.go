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

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/httpauth"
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
	// group is the title of the routes that are being added.
	group string
}

func newRouter(ctx context.Context, mux *http.ServeMux, svc *desktop.Service) *router {
	a := &router{ctx: ctx, mux: mux, svc: svc, spec: newSpec(), methods: map[string][]string{}}
	a.addGroup("Sessions", a.routeSessions)
	a.addGroup("Snapshots and forks", a.routeSnapshots)
	a.addGroup("Actions", a.routeActions)
	a.addGroup("Commands", a.routeCommands)
	a.addGroup("The interpreter", a.routeCode)
	a.addGroup("Files", a.routeFiles)
	a.addGroup("Images", a.routeImages)
	a.addGroup("Network and secrets", a.routeNetwork)
	a.addGroup("Links", a.routeLinks)
	a.addGroup("Takeover", a.routeControl)
	a.addGroup("Recordings", a.routeRecordings)
	a.addGroup("Journal, audit and erasure", a.routeJournal)
	a.addGroup("Tokens", a.routeTokens)
	a.addGroup("Policy and approvals", a.routePolicies)
	a.addGroup("Budgets", a.routeBudgets)
	a.addGroup("Volumes", a.routeVolumes)
	a.addGroup("Nodes", a.routeNodes)
	return a
}

// addGroup adds some routes, which the OpenAPI document lists under a title.
func (a *router) addGroup(title string, addRoutes func()) {
	a.group = title
	a.spec.Tags = append(a.spec.Tags, &huma.Tag{Name: title})
	addRoutes()
}

// Spec is the OpenAPI document that every server has.
func Spec() *huma.OpenAPI { return newRouter(context.Background(), http.NewServeMux(), nil).spec }

// Register adds the API to a mux. Work that must outlive its request ends with ctx.
func Register(ctx context.Context, mux *http.ServeMux, svc *desktop.Service) {
	a := newRouter(ctx, mux, svc)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		reply.JSON(w, http.StatusOK, map[string]bool{"ok": true})
	})
	mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		reply.JSON(w, http.StatusOK, a.spec)
	})
	for path, methods := range a.methods {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			allowed := strings.Join(methods, ", ")
			w.Header().Set("Allow", allowed)
			failure := &proto.Error{Code: proto.Invalid, Detail: "this route takes " + allowed + ", not " + r.Method}
			reply.Problem(w, http.StatusMethodNotAllowed, failure)
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		asked := proto.Quote(r.URL.Path)
		reply.Error(w, proto.Errorf(proto.NotFound, "there is no route %s; /openapi.json lists them", asked))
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
	// timed marks one that starts or stops a guest, and says in Server-Timing how long that took.
	timed bool
	// door defaults to HTTP.
	door auth.Door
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
		var watch *telemetry.Stopwatch
		if rt.timed {
			r.ctx, watch = telemetry.StartStopwatch(r.ctx)
		}
		out, err := run(r, in)
		if rt.timed && err == nil {
			r.w.Header().Set("Server-Timing", watch.ServerTiming())
		}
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
	door := httpauth.Door{Service: a.svc, Door: cmp.Or(rt.door, auth.DoorHTTP), LinkRight: rt.right}
	handler := func(w http.ResponseWriter, r *http.Request) {
		caller, err := door.Authenticate(r)
		if err != nil {
			reply.Error(w, err)
			return
		}
		serve := func(w http.ResponseWriter, r *http.Request) {
			// A request with an idempotency key runs under a context that is not its own, and has no trace yet.
			r = r.WithContext(httpauth.Traced(r.Context(), r))
			err := httpauth.As(caller, r, func(entry httpauth.Entry) error {
				var in In
				req := &request{Request: r, w: w, ctx: entry.Context, caller: caller}
				if err := a.bind(req, rt, reflect.ValueOf(&in).Elem()); err != nil {
					return err
				}
				if err := req.findSession(entry, rt); err != nil {
					return err
				}
				return run(req, in)
			})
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
	a.mux.HandleFunc(method+" "+path, handler)
	if rt.alias != "" {
		a.mux.HandleFunc(rt.alias, handler)
	}
}

// findSession gives a request the session in its path, once a person who has that has handed it back or the caller's
// wait for that is over.
func (r *request) findSession(entry httpauth.Entry, rt route) (err error) {
	if rt.outlives {
		return nil
	}
	if r.session, err = entry.PathSession(); r.session == nil {
		return err
	}
	if rt.status == http.StatusSwitchingProtocols {
		return nil // Each batch on a socket waits for itself.
	}
	return r.session.AwaitHandBack(r.ctx, r.humanWaitMS)
}

// takesKey leaves out uploads of files, which may be larger than a body that is kept in memory, and do no harm twice.
func (rt route) takesKey(method string) bool {
	return method == http.MethodPost || method != http.MethodGet && rt.takes == ""
}
