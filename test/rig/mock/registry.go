package mock

import (
	"bytes"
	"io"
	"log"
	"net/http"

	"github.com/google/go-containerregistry/pkg/registry"
)

// Registry is a container registry in memory.
//
// The library's registry holds one lock while it reads an upload. Over HTTP/2, a second upload that waits for the lock
// can fill the connection's window, and then the first one's bytes never come. So each body is read whole first.
func Registry() http.Handler {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		store.ServeHTTP(w, r)
	})
}
