package api

import (
	"net/http"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

type byLabel struct {
	Label []string `query:"label" doc:"key=value, or a key alone; all must match"`
}

type sessionQuery struct {
	byLabel
	pageQuery
}

func (a *router) routeSessions() {
	handle(a, route{
		pattern: "GET /server",
		name:    "get-server",
		summary: "Describe the server",
		right:   ops.Server,
	}, func(r *request, _ none) (proto.Server, error) {
		return r.caller.Server(r.ctx)
	})

	handle(a, route{
		pattern: "POST /sessions",
		name:    "create-session",
		timed:   true,
		summary: "Start a session, ready for use",
		status:  http.StatusCreated,
		right:   ops.Create,
	}, func(r *request, in body[proto.CreateSession]) (proto.Session, error) {
		session, err := r.caller.Create(r.ctx, in.Body)
		if err != nil {
			return proto.Session{}, err
		}
		return session.Made(), nil
	})

	handle(a, route{
		pattern: "GET /sessions",
		name:    "list-sessions",
		summary: "List sessions",
		right:   ops.List,
	}, func(r *request, in sessionQuery) (proto.SessionList, error) {
		return r.caller.Sessions(r.ctx, in.Label, in.page())
	})

	handle(a, route{
		pattern: "DELETE /sessions",
		name:    "delete-sessions",
		summary: "Delete the sessions that have some labels",
	}, func(r *request, in byLabel) (proto.Deleted, error) {
		ids, err := r.caller.DeleteLabelled(r.ctx, in.Label)
		return proto.Deleted{Deleted: ids}, err
	})

	handle(a, route{
		pattern: "GET /sessions/{id}",
		name:    "get-session",
		summary: "Describe a session",
	}, func(r *request, _ none) (proto.Session, error) {
		return r.session.Describe(r.ctx)
	})

	handle(a, route{
		pattern: "DELETE /sessions/{id}",
		name:    "delete-session",
		summary: "Delete a session",
		status:  http.StatusNoContent,
		right:   ops.Delete,
	}, func(r *request, _ none) (none, error) {
		return none{}, r.session.Delete(r.ctx)
	})

	handle(a, route{
		pattern: "POST /sessions/{id}/pause",
		name:    "pause-session",
		summary: "Save a session to disk and end its VM",
		right:   ops.Pause,
	}, func(r *request, _ body[none]) (proto.Session, error) {
		return r.info(r.session.Pause(r.ctx))
	})

	handle(a, route{
		pattern: "POST /sessions/{id}/resume",
		name:    "resume-session",
		timed:   true,
		summary: "Start a paused session where it left off, or boot a stopped one",
		right:   ops.Resume,
	}, func(r *request, in body[proto.Wake]) (proto.Session, error) {
		return r.info(r.session.Resume(r.ctx, in.Body))
	})

	handle(a, route{
		pattern: "POST /sessions/{id}/reboot",
		name:    "reboot-session",
		summary: "Shut a session down, and boot it from its disk",
		right:   ops.Reboot,
	}, func(r *request, in body[proto.Reboot]) (proto.Session, error) {
		if in.Body.Force {
			return r.info(r.session.PowerCycle(r.ctx, in.Body.Wake))
		}
		return r.info(r.session.Reboot(r.ctx, in.Body.Wake))
	})
}

// info describes the session after an operation on it.
func (r *request) info(err error) (proto.Session, error) { return r.session.Info(), err }
