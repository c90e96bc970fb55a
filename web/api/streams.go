package api

import (
	"encoding/json"
	"net/http"

	"github.com/carrel-vm/carrel/proto"
)

// lines answers with one JSON value a line. An error before the first is an ordinary error reply;
// a later one becomes the last line.
func lines[Event any](r *request, failure func(*proto.Error) Event, run func(emit func(Event) error) error) error {
	out := &lazyBody{w: r.w, contentType: mediaLines}
	encoder, controller := json.NewEncoder(out), http.NewResponseController(r.w)
	emit := func(event Event) error {
		if err := encoder.Encode(event); err != nil {
			return err
		}
		return controller.Flush()
	}
	err := run(emit)
	if err == nil || !out.started {
		return err
	}
	_ = emit(failure(proto.AsError(err))) // The error may be that the client has gone.
	return nil
}

// download answers with bytes. If they break off, so does the connection, so that no client takes a part for the whole.
func download(r *request, contentType string, run func(*lazyBody) error) error {
	out := &lazyBody{w: r.w, contentType: contentType}
	err := run(out)
	if err != nil && out.started {
		panic(http.ErrAbortHandler)
	} else if err == nil {
		_, _ = out.Write(nil) // An empty file has a type too.
	}
	return err
}

// lazyBody sends the header with the first bytes.
type lazyBody struct {
	w           http.ResponseWriter
	contentType string
	started     bool
}

func (b *lazyBody) Write(p []byte) (int, error) {
	if !b.started {
		b.started = true
		b.w.Header().Set("Content-Type", b.contentType)
		b.w.Header().Set("X-Accel-Buffering", "no") // For nginx in front.
	}
	n, err := b.w.Write(p)
	if err != nil {
		err = proto.Errorf(proto.Cancelled, "the client has gone: %v", err)
	}
	return n, err
}
