// Package ports runs HTTP servers on some listeners, and ends them together.
package ports

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// timeLimit is how long requests get to send their last words.
const timeLimit = 5 * time.Second

// Servers are running until Stop is called.
type Servers struct {
	servers []*http.Server
	serving sync.WaitGroup
	failed  chan error
}

// Start answers on each listener that is not nil. Every request's context derives from requests.
func Start(requests context.Context, log *slog.Logger, handlers map[net.Listener]http.Handler) *Servers {
	s := &Servers{failed: make(chan error, len(handlers))}
	for listener, handler := range handlers {
		if listener == nil {
			continue
		}
		server := &http.Server{
			Handler:           handler,
			ReadHeaderTimeout: 30 * time.Second,
			IdleTimeout:       10 * time.Minute,
			ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
			BaseContext:       func(net.Listener) context.Context { return requests },
		}
		s.servers = append(s.servers, server)
		s.serving.Go(func() { s.failed <- server.Serve(listener) })
	}
	return s
}

// Wait returns nil once ctx ends, or why a listener has failed.
func (s *Servers) Wait(ctx context.Context) error {
	select {
	case err := <-s.failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// Stop closes the listeners, and cuts the requests that do not end soon. It neither cuts nor waits for websockets.
func (s *Servers) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	for _, server := range s.servers {
		s.serving.Go(func() { _, _ = server.Shutdown(ctx), server.Close() }) // Nothing is left open either way.
	}
	s.serving.Wait()
}
