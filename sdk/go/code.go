package carrel

import (
	"context"
	"net/http"

	"github.com/carrel-vm/carrel/proto"
)

// RunCode runs code in a context, whose variables last. An exception is in the result, and is not an error.
func (s *Session) RunCode(ctx context.Context, request proto.RunCode) (proto.CodeResult, error) {
	return call[proto.CodeResult](ctx, s.client, http.MethodPost, s.path("/code"), nil, request)
}

// StreamCode is RunCode with the output as it comes. Closing the stream early interrupts the code.
func (s *Session) StreamCode(ctx context.Context, request proto.RunCode) (*Stream[proto.CodeEvent], error) {
	body, err := s.client.send(ctx, http.MethodPost, s.path("/code/stream"), nil, request)
	return openStream(body, err, func(e proto.CodeEvent) *proto.Error { return e.Error })
}

// CreateContext starts a kernel with variables of its own.
func (s *Session) CreateContext(ctx context.Context, request proto.CreateContext) (proto.Context, error) {
	return call[proto.Context](ctx, s.client, http.MethodPost, s.path("/contexts"), nil, request)
}

// Contexts lists the session's contexts.
func (s *Session) Contexts(ctx context.Context) ([]proto.Context, error) {
	list, err := call[proto.ContextList](ctx, s.client, http.MethodGet, s.path("/contexts"), nil, nil)
	return list.Contexts, err
}

// Interrupt raises KeyboardInterrupt in the code that a context is running.
func (s *Session) Interrupt(ctx context.Context, name string) error {
	return s.client.do(ctx, http.MethodPost, s.path("/contexts/"+segment(name)+"/interrupt"), nil, nil)
}

// RestartContext gives a context a new kernel, with no variables.
func (s *Session) RestartContext(ctx context.Context, name string) error {
	return s.client.do(ctx, http.MethodPost, s.path("/contexts/"+segment(name)+"/restart"), nil, nil)
}

// DeleteContext ends a context.
func (s *Session) DeleteContext(ctx context.Context, name string) error {
	return s.client.do(ctx, http.MethodDelete, s.path("/contexts/"+segment(name)), nil, nil)
}
