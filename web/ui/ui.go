// Package ui serves the browser app, which is built into the binary. Its files hold no secret: a
// link's credential stays in the browser until the app opens a socket with it.
package ui

import (
	"embed"
	"net/http"
)

//go:embed static
var static embed.FS

const policy = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Register adds the app to a mux.
func Register(mux *http.ServeMux) {
	serve := func(w http.ResponseWriter, r *http.Request, name string) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Referrer-Policy", "no-referrer")
		http.ServeFileFS(w, r, static, "static/"+name)
	}
	mux.HandleFunc("GET /view/{id}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, "view.html") })
	mux.HandleFunc("GET /ui/{file}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, r.PathValue("file")) })
}
