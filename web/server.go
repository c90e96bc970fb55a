// Package web puts the front doors on one HTTP port.
package web

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/api"
	"github.com/carrel-vm/carrel/web/e2b"
	"github.com/carrel-vm/carrel/web/live"
	"github.com/carrel-vm/carrel/web/mcp"
	"github.com/carrel-vm/carrel/web/osworld"
	"github.com/carrel-vm/carrel/web/ports"
	"github.com/carrel-vm/carrel/web/preview"
	"github.com/carrel-vm/carrel/web/reply"
	"github.com/carrel-vm/carrel/web/ui"
)

// Serve answers on the listener until ctx ends, then ends the requests under way and waits for them. members is a fleet's node's other listener, or nil.
func Serve(ctx context.Context, listener, members net.Listener, svc *desktop.Service) error {
	requests, endRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	defer endRequests(nil)
	mux := http.NewServeMux()
	api.Register(requests, mux, svc)
	video := openVideo(ctx, listener, svc)
	if video != nil {
		defer video.Close()
	}
	live.Register(requests, mux, svc, video)
	mcp.Register(mux, svc)
	e2b.Register(mux, svc)
	osworld.Register(mux, svc)
	ui.Register(mux)
	guarded := preview.Before(svc, Guard(svc.Config, mux))
	// Handlers hold this for reading. Stopping the servers does not wait for websockets.
	var handling sync.RWMutex
	handled := func(handler http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			handling.RLock()
			defer handling.RUnlock()
			if requests.Err() != nil {
				reply.Error(w, context.Cause(requests))
				return
			}
			handler.ServeHTTP(w, r.WithContext(api.Traced(r.Context(), r)))
		}
	}
	servers := ports.Start(requests, svc.Log, map[net.Listener]http.Handler{listener: handled(guarded), members: handled(forFleet(svc, guarded))})
	err := servers.Wait(ctx)
	endRequests(proto.Errorf(proto.Cancelled, "the server is shutting down"))
	servers.Stop()
	handling.Lock()
	defer handling.Unlock()
	return err
}

// Guard keeps other sites' pages out. Host must be a name that is known to mean this server, which
// defeats DNS rebinding; and Origin, if a browser sent one, must be this server too, or one that the settings allow.
func Guard(settings config.Config, next http.Handler) http.Handler {
	public, _ := url.Parse(settings.PublicURL) // The configuration has been checked.
	names := []string{"localhost", strings.ToLower(public.Hostname()), hostname(settings.Listen)}
	for _, name := range settings.AllowedHosts {
		names = append(names, strings.ToLower(name))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The port is free to differ, as it does through ssh -L.
		host := hostname(r.Host)
		if _, notAddress := netip.ParseAddr(host); notAddress != nil && (host == "" || !slices.Contains(names, host)) {
			reply.Error(w, proto.Errorf(proto.Denied, "the Host %s is not this server's; set public_url to the address that clients use", proto.Quote(r.Host)))
			return
		}
		if origin := r.Header.Get("Origin"); origin != "" && !slices.Contains(settings.AllowedOrigins, origin) {
			from, err := url.Parse(origin)
			if err != nil || from.Host == "" || !strings.EqualFold(from.Host, r.Host) && !strings.EqualFold(from.Host, public.Host) {
				reply.Error(w, proto.Errorf(proto.Denied, "the Origin %s is not this server's; set public_url to the address that browsers use", proto.Quote(origin)))
				return
			}
		}
		// What a guest wrote must never be run as a page of this origin.
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

func hostname(hostPort string) string {
	return strings.ToLower((&url.URL{Host: hostPort}).Hostname())
}
