// Package web puts the front doors on one HTTP port.
package web

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/web/api"
	"github.com/carrel-vm/carrel/web/e2b"
	"github.com/carrel-vm/carrel/web/httpauth"
	"github.com/carrel-vm/carrel/web/live"
	"github.com/carrel-vm/carrel/web/live/rtc"
	"github.com/carrel-vm/carrel/web/mcp"
	"github.com/carrel-vm/carrel/web/osworld"
	"github.com/carrel-vm/carrel/web/ports"
	"github.com/carrel-vm/carrel/web/preview"
	"github.com/carrel-vm/carrel/web/reply"
	"github.com/carrel-vm/carrel/web/ui"
)

// Port is another listener on which to serve the front doors.
type Port struct {
	Listener net.Listener
	// Wrap puts in front of them what is particular to the port.
	Wrap func(doors http.Handler) http.Handler
}

// Serve answers on the listeners until ctx ends. It then ends the requests under way, and waits for them.
func Serve(ctx context.Context, svc *desktop.Service, listener net.Listener, more ...Port) error {
	requests, endRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	defer endRequests(nil)
	video := openVideo(ctx, listener, svc)
	if video != nil {
		defer video.Close()
	}
	doors := frontDoors(requests, svc, video)
	// Handlers hold this for reading. Stopping the servers does not wait for websockets.
	var handling sync.RWMutex
	counted := func(handler http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			handling.RLock()
			defer handling.RUnlock()
			if requests.Err() != nil {
				reply.Error(w, context.Cause(requests))
				return
			}
			handler.ServeHTTP(w, r.WithContext(httpauth.Traced(r.Context(), r)))
		}
	}
	handlers := map[net.Listener]http.Handler{listener: counted(doors)}
	for _, port := range more {
		handlers[port.Listener] = counted(port.Wrap(doors))
	}
	servers := ports.Start(requests, svc.Log, handlers)
	err := servers.Wait(ctx)
	endRequests(background.ErrShuttingDown)
	servers.Stop()
	handling.Lock()
	defer handling.Unlock()
	return err
}

// frontDoors is the one list of them. Work that must outlive its request ends with ctx. video is optional.
func frontDoors(ctx context.Context, svc *desktop.Service, video *rtc.Server) http.Handler {
	mux := http.NewServeMux()
	api.Register(ctx, mux, svc)
	live.Register(ctx, mux, svc, video)
	mcp.Register(mux, svc)
	streamsBefore := e2b.Register(mux, svc)
	osworld.Register(mux, svc)
	ui.Register(mux, svc.Config.AllowedOrigins)
	return streamsBefore(ui.Stream(), preview.Before(svc, Guard(svc.Config, mux)))
}
