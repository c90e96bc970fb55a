package api

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

const (
	keyLife       = 24 * time.Hour
	maxKeys       = 100_000
	maxKeySize    = 255
	maxKeptReply  = 64 << 20
	maxKeptInAll  = 256 << 20
	replayedField = "Idempotent-Replayed"
)

// replays remembers the answers to requests that had an Idempotency-Key. They may hold a clipboard or
// a command's output, so they are kept in memory only.
type replays struct {
	mu    sync.Mutex
	byKey map[string]*replay
	// finished is oldest first. The first few, up to dropped, have lost their bodies.
	finished []*replay
	dropped  int
	size     int
}

type replay struct {
	key         string
	fingerprint [sha256.Size]byte
	done        chan struct{}
	at          time.Time
	// status is 0 if the request was refused, and may be made again.
	status      int
	contentType string
	body        []byte
	lost        bool
}

func newReplays() *replays { return &replays{byKey: map[string]*replay{}} }

// once serves a request unless one with its key has been, or is being, served.
func (a *router) once(w http.ResponseWriter, r *http.Request, actor, key string, serve http.HandlerFunc) {
	data, err := a.readBody(r)
	if err == nil && len(key) > maxKeySize {
		err = proto.Errorf(proto.Invalid, "the Idempotency-Key is past the limit of %d bytes", maxKeySize)
	}
	mine := &replay{key: actor + "\n" + key, fingerprint: sha256.Sum256(append([]byte(r.URL.RequestURI()+"\n"), data...)), done: make(chan struct{})}
	var first replay
	if err == nil {
		first, err = a.replays.await(r.Context(), mine)
	}
	switch {
	case err != nil:
		reply.Error(w, err)
	case first.lost:
		reply.Error(w, proto.Errorf(proto.OutcomeUnknown, "the request with this Idempotency-Key has run, and its answer was too large to keep"))
	case first.status != 0:
		w.Header().Set("Content-Type", first.contentType)
		w.Header().Set(replayedField, "true")
		w.WriteHeader(first.status)
		_, _ = w.Write(first.body) // It fails only if the client has gone.
	default:
		// The work goes on if the client is cut off, since the client means to ask again.
		r = r.WithContext(a.ctx)
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
		recorded := &recorder{ResponseWriter: w, status: http.StatusOK}
		defer a.replays.finish(mine, recorded)
		serve(recorded, r)
	}
}

// await returns the finished request that had the key, or nothing if mine is now the one to run.
func (rs *replays) await(ctx context.Context, mine *replay) (replay, error) {
	for {
		rs.mu.Lock()
		rs.trim()
		first := rs.byKey[mine.key]
		if first == nil {
			rs.byKey[mine.key] = mine
			rs.mu.Unlock()
			return replay{}, nil
		}
		seen := *first
		rs.mu.Unlock()
		if seen.fingerprint != mine.fingerprint {
			return replay{}, proto.Errorf(proto.Conflict, "this Idempotency-Key was used for a different request")
		} else if seen.status != 0 {
			return seen, nil
		}
		select {
		case <-first.done:
		case <-ctx.Done():
			return replay{}, context.Cause(ctx)
		}
	}
}

func (rs *replays) finish(mine *replay, answer *recorder) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	defer close(mine.done)
	if answer.status/100 == 4 || answer.status == http.StatusServiceUnavailable {
		delete(rs.byKey, mine.key)
		return
	}
	mine.at, mine.status, mine.contentType, mine.body, mine.lost = time.Now(), answer.status, answer.Header().Get("Content-Type"), answer.body, answer.lost
	rs.finished, rs.size = append(rs.finished, mine), rs.size+len(mine.body)
	rs.trim()
}

func (rs *replays) trim() {
	for len(rs.finished) > maxKeys || len(rs.finished) > 0 && time.Since(rs.finished[0].at) > keyLife {
		oldest := rs.finished[0]
		delete(rs.byKey, oldest.key)
		rs.finished[0] = nil
		rs.finished, rs.dropped, rs.size = rs.finished[1:], max(0, rs.dropped-1), rs.size-len(oldest.body)
	}
	for ; rs.size > maxKeptInAll; rs.dropped++ {
		oldest := rs.finished[rs.dropped]
		rs.size, oldest.body, oldest.lost = rs.size-len(oldest.body), nil, true
	}
}

// recorder keeps a copy of an answer, and goes on keeping it after the client has gone.
type recorder struct {
	http.ResponseWriter
	status int
	body   []byte
	lost   bool
}

func (r *recorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) Write(p []byte) (int, error) {
	if r.lost = r.lost || len(r.body)+len(p) > maxKeptReply; r.lost {
		r.body = nil
		return r.ResponseWriter.Write(p)
	}
	r.body = append(r.body, p...)
	_, _ = r.ResponseWriter.Write(p)
	return len(p), nil
}

func (r *recorder) Flush() { _ = http.NewResponseController(r.ResponseWriter).Flush() }
