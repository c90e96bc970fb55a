package e2b

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

func snapshotOf(s proto.Snapshot) object {
	return object{"snapshotID": s.ID, "names": append([]string{}, strings.Fields(s.Name)...)}
}

func (d *door) routeSnapshots() {
	control(d, func(ctx context.Context, r *request, in proto.CreateSnapshot) (int, any, error) {
		made, err := r.session.Snapshot(ctx, in)
		return http.StatusCreated, snapshotOf(made), err
	}, "POST /sandboxes/{id}/snapshots")

	control(d, func(ctx context.Context, r *request, _ none) (int, any, error) {
		query := r.URL.Query()
		list, err := r.caller.Snapshots(ctx, query.Get("sandboxID"), paging.Whole)
		if err != nil {
			return 0, nil, err
		}
		snapshots := slices.DeleteFunc(list.Snapshots, func(s proto.Snapshot) bool {
			return query.Has("name") && s.Name != query.Get("name")
		})
		return page(r, snapshots, func(s proto.Snapshot) (time.Time, string) { return s.CreatedAt, s.ID }, snapshotOf)
	}, "GET /snapshots")
}
