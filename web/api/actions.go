package api

import (
	"net/http"
	"strconv"

	"github.com/carrel-vm/carrel/proto"
)

type shotQuery struct {
	Format   string `query:"format" doc:"png (default) or jpeg"`
	Quality  int    `query:"quality" doc:"Of a JPEG, 1 to 100"`
	MaxWidth int    `query:"max_width" doc:"Scale down to this width"`
	Region   string `query:"region" doc:"x,y,w,h"`
	Cursor   bool   `query:"cursor" doc:"Draw the pointer"`
}

func (a *router) routeActions() {
	handle(a, route{pattern: "POST /sessions/{id}/actions", name: "act", summary: "Run a batch of actions", right: "type"},
		func(r *request, in body[proto.Batch]) (proto.Results, error) {
			results, err := r.session.Act(r.ctx, in.Body.Actions)
			return proto.Results{Results: results}, err
		})

	stream[none, none](a, route{pattern: "GET /sessions/{id}/ws", name: "open-socket", summary: "Open the action socket", status: http.StatusSwitchingProtocols, right: "watch"},
		a.serveSocket)

	stream[shotQuery, none](a, route{pattern: "GET /sessions/{id}/screenshot", name: "screenshot", summary: "Take a screenshot", gives: "image/*"}, screenshot)
}

func screenshot(r *request, in shotQuery) (err error) {
	shot := proto.Shot{Format: in.Format, Quality: in.Quality, MaxWidth: in.MaxWidth, Cursor: in.Cursor}
	if in.Region != "" {
		if shot.Region, err = proto.ParseRegion(in.Region); err != nil {
			return err
		}
	}
	still, err := r.session.Screenshot(r.ctx, shot)
	if err != nil {
		return err
	}
	r.w.Header().Set("Content-Type", "image/"+still.Format)
	r.w.Header().Set("Content-Length", strconv.Itoa(len(still.Data)))
	_, _ = r.w.Write(still.Data) // It fails only if the client has gone.
	return nil
}
