package api

import (
	"context"
	"net/http"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
)

func (a *router) routeCode() {
	handle(a, route{
		pattern: "POST /sessions/{id}/code",
		name:    "run-code",
		summary: "Run code in a context, whose variables last",
	}, func(r *request, in body[proto.RunCode]) (proto.CodeResult, error) {
		return r.session.RunCode(r.ctx, in.Body)
	})

	stream[body[proto.RunCode], proto.CodeEvent](a, route{
		pattern: "POST /sessions/{id}/code/stream",
		name:    "stream-code",
		summary: "Run code and stream what it gives",
		gives:   mediaLines,
	}, func(r *request, in body[proto.RunCode]) error {
		failure := func(err *proto.Error) proto.CodeEvent {
			return proto.CodeEvent{Type: proto.EventError, Error: err}
		}
		return lines(r, failure, func(emit func(proto.CodeEvent) error) error {
			return r.session.StreamCode(r.ctx, in.Body, emit)
		})
	})

	handle(a, route{
		pattern: "POST /sessions/{id}/contexts",
		name:    "create-context",
		summary: "Start a context: a kernel with its own variables",
		status:  http.StatusCreated,
	}, func(r *request, in body[proto.CreateContext]) (proto.Context, error) {
		return r.session.CreateContext(r.ctx, in.Body)
	})

	handle(a, route{
		pattern: "GET /sessions/{id}/contexts",
		name:    "list-contexts",
		summary: "List contexts",
	}, func(r *request, _ none) (proto.ContextList, error) {
		return r.session.Contexts(r.ctx)
	})

	onContext := func(pattern, name, summary string, do func(*desktop.Handle, context.Context, string) error) {
		handle(a, route{
			pattern: pattern,
			name:    name,
			summary: summary,
			status:  http.StatusNoContent,
		}, func(r *request, _ none) (none, error) {
			return none{}, do(r.session, r.ctx, r.PathValue("context"))
		})
	}
	onContext("POST /sessions/{id}/contexts/{context}/interrupt", "interrupt-context",
		"Interrupt the code that a context is running", (*desktop.Handle).Interrupt)
	onContext("POST /sessions/{id}/contexts/{context}/restart", "restart-context",
		"Give a context a new kernel", (*desktop.Handle).RestartContext)
	onContext("DELETE /sessions/{id}/contexts/{context}", "delete-context",
		"End a context", (*desktop.Handle).DeleteContext)
}
