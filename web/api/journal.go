package api

import (
	"io"
	"net/http"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

type journalQuery struct {
	Outcome string   `query:"outcome" doc:"Only entries with this outcome, such as denied"`
	Last    int      `query:"last" doc:"Start this many entries from the end, up to 1000"`
	Before  string   `query:"before" doc:"Page backwards: the entries just before this seq, or with end the latest. Pass next as before to go on"`
	Op      []string `query:"op" doc:"Only this operation, or group of them. May be repeated"`
	Without []string `query:"without" doc:"Leave out this operation, or group of them. May be repeated"`
	pageQuery
}

type eventQuery struct {
	sessionFilter
	After string `query:"after" doc:"The cursor of the last event that was read; 0 for all. Default: from now"`
}

type keyQuery struct {
	Key string `query:"key" doc:"The request's Idempotency-Key"`
}

func auditFailure(err *proto.Error) proto.AuditLine { return proto.AuditLine{Error: err} }

func (a *router) routeJournal() {
	handle(a, route{
		pattern:  "GET /sessions/{id}/journal",
		name:     "get-journal",
		summary:  "Read a session's journal",
		outlives: true,
		right:    ops.Journal,
	}, func(r *request, in journalQuery) (proto.Journal, error) {
		query := journal.Query{
			Page: in.page(), Outcome: in.Outcome, Last: in.Last, Before: in.Before, Ops: in.Op, Without: in.Without,
		}
		return r.caller.Journal(r.ctx, r.PathValue("id"), query)
	})

	stream[eventQuery, proto.Event](a, route{
		pattern: "GET /events",
		name:    "follow-events",
		summary: "Follow each journal entry as it begins and ends",
		gives:   mediaLines,
	}, func(r *request, in eventQuery) error {
		failure := func(err *proto.Error) proto.Event { return proto.Event{Error: err} }
		return lines(r, failure, func(emit func(proto.Event) error) error {
			return r.caller.Events(r.ctx, in.Session, in.After, emit)
		})
	})

	handle(a, route{
		pattern: "DELETE /requests",
		name:    "cancel-request",
		summary: "End a request that has an Idempotency-Key",
		status:  http.StatusNoContent,
	}, func(r *request, in keyQuery) (none, error) {
		return none{}, r.caller.CancelRequest(r.ctx, in.Key)
	})

	stream[none, proto.AuditLine](a, route{
		pattern: "GET /audit",
		name:    "export-audit",
		summary: "Export the hash chain, with its signed heads",
		gives:   mediaLines,
	}, func(r *request, _ none) error {
		return lines(r, auditFailure, func(emit func(proto.AuditLine) error) error {
			return r.caller.AuditExport(r.ctx, emit)
		})
	})

	stream[none, proto.AuditLine](a, route{
		pattern: "GET /audit/heads",
		name:    "get-audit-heads",
		summary: "Sign the chain's present head",
		gives:   mediaLines,
	}, func(r *request, _ none) error {
		return lines(r, auditFailure, func(emit func(proto.AuditLine) error) error {
			heads, err := r.caller.AuditHeads(r.ctx)
			for i := 0; i < len(heads) && err == nil; i++ {
				err = emit(proto.AuditLine{Head: &heads[i]})
			}
			return err
		})
	})

	handle(a, route{
		pattern: "POST /purge",
		name:    "purge",
		summary: "Destroy all that is stored of some sessions",
	}, func(r *request, in body[proto.Purge]) (proto.Receipt, error) {
		return r.caller.Purge(r.ctx, in.Body)
	})

	stream[none, none](a, route{
		pattern: "GET /metrics",
		name:    "get-metrics",
		summary: "Read the metrics, in Prometheus's format",
		gives:   "text/plain",
		alias:   "GET /metrics",
	}, func(r *request, _ none) error {
		return reply.Download(r.w, telemetry.Media, func(out io.Writer) error { return r.caller.Metrics(r.ctx, out) })
	})
}
