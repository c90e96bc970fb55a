// Package ui serves the browser app, which is built into the binary. Its files hold no secret: a
// link's credential stays in the browser until the app calls the API with it.
package ui

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"embed"
	"net/http"
	"strings"
)

// make app writes static/app from src. It is in git, so that go install has it. static/built has other people's
// code, for the terminal and for E2B's stream, and only make build adds it.
//
//go:embed static
var static embed.FS

// The terminal makes style elements of its own, which carry the nonce. Trusted Types, with no policy, forbid
// every way of turning text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-NONCE'; img-src 'self'; " +
	"media-src blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors FRAMERS; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// Register adds the app to a mux. Pages of the allowed origins may frame a session's page, which then takes only a link.
func Register(mux *http.ServeMux, allowedOrigins []string) {
	const none = "'none'"
	framersOf := map[string]string{
		"/{$}":         none,
		"/view/{id}":   cmp.Or(strings.Join(allowedOrigins, " "), none),
		"/replay/{id}": none,
	}
	for pattern, framers := range framersOf {
		mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) { servePage(w, r, framers) })
	}
	mux.HandleFunc("GET /ui/{file...}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'none'")
		http.ServeFileFS(w, r, static, "static/"+r.PathValue("file"))
	})
}

func servePage(w http.ResponseWriter, r *http.Request, framers string) {
	page, _ := static.ReadFile("static/page.html") // It is embedded.
	// Its links are relative, so that it works under a proxy's path.
	root := "../"
	if r.URL.Path == "/" {
		root = "./"
	}
	page = bytes.ReplaceAll(page, []byte("ROOT/"), []byte(root))
	nonce := rand.Text()
	page = bytes.Replace(page, []byte("NONCE"), []byte(nonce), 1)
	w.Header().Set("Content-Security-Policy", strings.NewReplacer("NONCE", nonce, "FRAMERS", framers).Replace(policy))
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = w.Write(page) // It fails only if the client has gone.
}

// Stream is the viewer of an E2B desktop's stream, on that stream's own origin. Any page may frame it, as E2B's may be.
func Stream() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy",
			"default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		file := "static/stream.html"
		if r.URL.Path == "/stream.js" {
			file = "static/built/stream.js"
		}
		http.ServeFileFS(w, r, static, file)
	})
}
