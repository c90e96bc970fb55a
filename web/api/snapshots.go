package api

import (
	"net/http"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

type snapshotQuery struct {
	Session string `query:"session" doc:"Only those taken of this session"`
	pageQuery
}

func forked(sessions []proto.Session, err error) (proto.Forked, error) {
	return proto.Forked{Sessions: sessions}, err
}

func (a *router) routeSnapshots() {
	handle(a, route{
		pattern: "POST /sessions/{id}/snapshots",
		name:    "create-snapshot",
		timed:   true,
		summary: "Take a snapshot",
		status:  http.StatusCreated,
		right:   ops.Snapshot,
	}, func(r *request, in body[proto.CreateSnapshot]) (proto.Snapshot, error) {
		return r.session.Snapshot(r.ctx, in.Body)
	})

	handle(a, route{
		pattern: "POST /sessions/{id}/restore",
		name:    "restore-session",
		timed:   true,
		summary: "Take a session back to a snapshot",
		right:   ops.Restore,
	}, func(r *request, in body[proto.Restore]) (proto.Session, error) {
		return r.info(r.session.Restore(r.ctx, in.Body))
	})

	handle(a, route{
		pattern: "POST /sessions/{id}/fork",
		name:    "fork-session",
		timed:   true,
		summary: "Start copies of a session, all or none",
		status:  http.StatusCreated,
		right:   ops.Fork,
	}, func(r *request, in body[proto.Fork]) (proto.Forked, error) {
		return forked(r.session.Fork(r.ctx, in.Body))
	})

	handle(a, route{
		pattern: "GET /snapshots",
		name:    "list-snapshots",
		summary: "List snapshots; parent links them into a tree",
		right:   ops.SnapshotList,
	}, func(r *request, in snapshotQuery) (proto.SnapshotList, error) {
		return r.caller.Snapshots(r.ctx, in.Session, in.page())
	})

	handle(a, route{
		pattern: "GET /snapshots/{snapshot}",
		name:    "get-snapshot",
		summary: "Describe a snapshot",
	}, func(r *request, _ none) (proto.Snapshot, error) {
		return r.caller.GetSnapshot(r.ctx, r.PathValue("snapshot"))
	})

	handle(a, route{
		pattern: "DELETE /snapshots/{snapshot}",
		name:    "delete-snapshot",
		summary: "Delete a snapshot",
		status:  http.StatusNoContent,
	}, func(r *request, _ none) (none, error) {
		return none{}, r.caller.DeleteSnapshot(r.ctx, r.PathValue("snapshot"))
	})

	handle(a, route{
		pattern: "POST /snapshots/{snapshot}/fork",
		name:    "fork-snapshot",
		timed:   true,
		summary: "Start copies of a snapshot, all or none",
		status:  http.StatusCreated,
	}, func(r *request, in body[proto.Fork]) (proto.Forked, error) {
		return forked(r.caller.ForkSnapshot(r.ctx, r.PathValue("snapshot"), in.Body))
	})
}
