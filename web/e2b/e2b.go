// Package e2b serves E2B's SDKs under /e2b: their control plane, and what they take for a sandbox's own daemon and
// interpreter.
package e2b

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/httpauth"
	"github.com/carrel-vm/carrel/web/incoming"
	"github.com/carrel-vm/carrel/web/reply"
)

const (
	prefix = "/e2b"
	// envdVersion tells the SDKs what to ask for.
	envdVersion = "0.6.4"
	keyHeader   = "X-API-Key"
)

type door struct {
	mux     *http.ServeMux
	svc     *desktop.Service
	builds  table[*build]
	uploads table[upload]
	tokens  table[accessToken]
	streams table[stream]
}

// Register adds the door to a mux. The desktops' streams have host names of their own, so it returns what goes in front
// of all other doors: that serves them with a viewer's page, and gives other requests to next.
func Register(mux *http.ServeMux, svc *desktop.Service) (streamsBefore func(page, next http.Handler) http.Handler) {
	d := &door{mux: mux, svc: svc}
	d.routeSandboxes()
	d.routeSnapshots()
	d.routeProcesses()
	d.routeFilesystem()
	d.routeWatches()
	d.routeFiles()
	d.routeCode()
	d.routeSigned()
	d.routeTemplates()
	d.routeBuilds()
	d.routeUploads()
	mux.HandleFunc(prefix+"/", func(w http.ResponseWriter, r *http.Request) {
		err := notServed(r.Method + " " + proto.Quote(strings.TrimPrefix(r.URL.Path, prefix)))
		if r.Header.Get("Connect-Protocol-Version") != "" {
			failCall(w, r, err)
		} else {
			fail(w, r, err)
		}
	})
	return d.streamsBefore
}

func notServed(what string) error {
	return proto.Errorf(proto.Unsupported,
		"Carrel's E2B API does not serve %s; docs/guides/e2b.md lists what it lacks, and what to use instead", what)
}

// request is one of the control plane's.
type request struct {
	*http.Request
	door   *door
	w      http.ResponseWriter
	caller *desktop.Caller
	config *config.Config
	// session is set on routes that have {id}.
	session *desktop.Handle
}

type none struct{}

// control adds a route of the control plane's, which takes In as JSON. run gives the status and what to send with it.
func control[In any](d *door, run func(context.Context, *request, In) (int, any, error), patterns ...string) {
	byKey := httpauth.Door{Service: d.svc, Door: auth.DoorE2B, TokenHeader: keyHeader}
	serve := func(w http.ResponseWriter, r *http.Request) error {
		r.Header.Set(keyHeader, tokenOf(r.Header.Get(keyHeader)))
		return byKey.Serve(r, func(entry httpauth.Entry) error {
			var in In
			if err := incoming.ReadForeignJSON(r, d.svc.Config.Limits.BodyBytes, &in); err != nil {
				return err
			}
			session, err := entry.PathSession()
			if err != nil {
				return err
			}
			req := &request{Request: r, door: d, w: w, caller: entry.Caller, config: &d.svc.Config, session: session}
			status, out, err := run(entry.Context, req, in)
			if err == nil {
				answer(w, status, out)
			}
			return err
		})
	}
	for _, pattern := range patterns {
		d.mux.HandleFunc(underPrefix(pattern), func(w http.ResponseWriter, r *http.Request) { fail(w, r, serve(w, r)) })
	}
}

func underPrefix(pattern string) string { return strings.Replace(pattern, "/", prefix+"/", 1) }

func answer(w http.ResponseWriter, status int, out any) {
	if status == http.StatusNoContent {
		w.WriteHeader(status)
	} else {
		reply.JSON(w, status, out)
	}
}

type sessionKey struct{}

func sessionOf(ctx context.Context) *desktop.Handle { return ctx.Value(sessionKey{}).(*desktop.Handle) }

func accessTokenIn(header http.Header) string {
	return cmp.Or(header.Get("X-Access-Token"), header.Get("E2B-Traffic-Access-Token"))
}

// inSandbox serves a request that is meant for a sandbox, whose session is then in its context.
func (d *door) inSandbox(pattern string, refuse func(http.ResponseWriter, *http.Request, error), next http.Handler) {
	d.mux.HandleFunc(underPrefix(pattern), func(w http.ResponseWriter, r *http.Request) {
		h, err := d.svc.AuthenticateConfined(r.Context(), auth.DoorE2B, r.Header.Get("E2b-Sandbox-Id"), accessTokenIn(r.Header))
		if proto.CodeOf(err) == proto.NotFound {
			err = gone(err)
		}
		if err != nil {
			refuse(w, r, err)
			return
		}
		_ = httpauth.As(h.Caller, r, func(entry httpauth.Entry) error { // next answers its own errors.
			next.ServeHTTP(w, r.WithContext(context.WithValue(entry.Context, sessionKey{}, h)))
			return nil
		})
	})
}

// sandboxRoute adds a plain HTTP route of a sandbox's. serve may return an error only if it has written nothing.
func (d *door) sandboxRoute(pattern string, serve func(http.ResponseWriter, *http.Request, *desktop.Handle) error) {
	d.inSandbox(pattern, fail, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := sessionOf(r.Context())
		fail(w, r, explain(h, serve(w, r, h)))
	}))
}
