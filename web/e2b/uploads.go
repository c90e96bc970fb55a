package e2b

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"time"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/httpauth"
	"github.com/carrel-vm/carrel/web/reply"
)

const (
	uploadLife = time.Hour
	maxUploads = 100_000
)

// upload is leave to send the files of one COPY. The SDKs send them with no credential but the URL.
type upload struct {
	caller *desktop.Caller
	hash   string
	until  time.Time
}

func (u upload) isOver() bool { return time.Now().After(u.until) }

func (d *door) routeUploads() {
	control(d, func(ctx context.Context, r *request, _ none) (int, any, error) {
		hash := r.PathValue("hash")
		if err := proto.CheckRange("the length of the files' hash", len(hash), 1, 256); err != nil {
			return 0, nil, err
		}
		present, err := r.caller.HasUpload(ctx, hash)
		if err != nil {
			return 0, nil, err
		}
		key := rand.Text()
		if !d.uploads.put(key, upload{r.caller, hash, time.Now().Add(uploadLife)}, maxUploads) {
			return 0, nil, proto.Errorf(proto.NoCapacity, "the server is at its limit of %d uploads in an hour", maxUploads)
		}
		base := reply.Origin(r.config.PublicURL, r.Request)
		return http.StatusCreated, object{"present": present, "url": base + prefix + "/templates/uploads/" + key}, nil
	}, "GET /templates/{template}/files/{hash}")

	d.mux.HandleFunc(underPrefix("PUT /templates/uploads/{key}"), func(w http.ResponseWriter, r *http.Request) {
		fail(w, r, d.receiveUpload(r))
	})
}

func (d *door) receiveUpload(r *http.Request) error {
	u, found := d.uploads.get(r.PathValue("key"))
	if !found {
		return proto.Errorf(proto.Unauthorized, "this address for an upload is not known, or has expired")
	}
	if err := u.caller.Identity().Lapsed(); err != nil {
		return err
	}
	body := bufio.NewReader(r.Body)
	var archive io.Reader = body
	// The SDKs compress it or not as their user says, and send no header either way.
	if magic, _ := body.Peek(2); string(magic) == "\x1f\x8b" {
		var err error
		if archive, err = gzip.NewReader(body); err != nil {
			return proto.Errorf(proto.Invalid, "the body is not gzip: %v", err)
		}
	}
	return httpauth.As(u.caller, r, func(entry httpauth.Entry) error { return entry.PutUpload(entry.Context, u.hash, archive) })
}
