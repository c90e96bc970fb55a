// Package preview serves guests' web apps, each port of each session on an origin of its own:
// PORT-ID.localhost, or PORT-ID under the configured domain. No such origin has any of the API.
package preview

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/reply"
)

// The credential comes in a parameter or a cookie of this name, or in the header.
const (
	credentialName   = "carrel_preview"
	credentialHeader = "Carrel-Preview"
)

var hostPattern = regexp.MustCompile(`^([1-9][0-9]{0,4})-([0-9a-f]{16})\.(.+)$`)

// URL is a preview's address. asked is the request for it.
func URL(previewURL string, asked *http.Request, session string, port int, credential string) string {
	base := &url.URL{Scheme: reply.Scheme(asked), Host: strings.TrimSuffix("localhost:"+(&url.URL{Host: asked.Host}).Port(), ":")}
	if previewURL != "" {
		base, _ = url.Parse(previewURL) // The configuration has been checked.
	}
	return fmt.Sprintf("%s://%d-%s.%s/?%s=%s", base.Scheme, port, session, base.Host, credentialName, credential)
}

type site struct {
	session string
	port    int
	secure  bool
}

type door struct {
	svc        *desktop.Service
	configured *url.URL
}

func (d door) siteOf(host string) (s site, ok bool) {
	match := hostPattern.FindStringSubmatch(strings.ToLower((&url.URL{Host: host}).Hostname()))
	if match == nil {
		return s, false
	}
	s.session = match[2]
	s.port, _ = strconv.Atoi(match[1]) // It is digits.
	own := strings.EqualFold(match[3], d.configured.Hostname())
	s.secure = own && d.configured.Scheme == "https"
	return s, own || match[3] == "localhost"
}

// SessionOf is the session whose preview a request's Host is.
func SessionOf(previewURL, host string) (id string, isPreview bool) {
	configured, _ := url.Parse(previewURL) // The configuration has been checked.
	s, isPreview := door{configured: configured}.siteOf(host)
	return s.session, isPreview
}

// Before serves the requests whose Host is a preview's, and gives the rest to next.
func Before(svc *desktop.Service, next http.Handler) http.Handler {
	d := door{svc: svc}
	d.configured, _ = url.Parse(svc.Config.PreviewURL) // The configuration has been checked.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s, ok := d.siteOf(r.Host)
		if s.secure = s.secure || r.TLS != nil; !ok {
			next.ServeHTTP(w, r)
		} else if err := d.serve(w, r, s); err != nil {
			fail(w, err)
		}
	})
}

func fail(w http.ResponseWriter, err error) {
	w.Header().Set("Cache-Control", "no-store")
	if failure := proto.AsError(err); failure.Code == proto.NotFound || failure.Code == proto.Internal {
		reply.Problem(w, http.StatusBadGateway, failure)
	} else {
		reply.Error(w, err)
	}
}

// withoutCredential leaves the rest of a query exactly as it is.
func withoutCredential(query string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool { return strings.HasPrefix(pair, credentialName+"=") }), "&")
}

func (d door) authenticate(r *http.Request, s site) (caller *desktop.Caller, err error) {
	given := cmp.Or(r.URL.Query().Get(credentialName), r.Header.Get(credentialHeader))
	if caller, err = d.svc.AuthenticatePreview(r.Context(), given, s.session, s.port); given != "" {
		return caller, err
	}
	// A browser sends the cookie whichever page asks, and that may be another session's.
	if origin := r.Header.Get("Origin"); origin != "" {
		_, host, _ := strings.Cut(origin, "://")
		if from, ok := d.siteOf(host); !ok || from.session != s.session {
			return nil, proto.Errorf(proto.Denied, "a page from %s may not use this preview", proto.Quote(origin))
		}
	}
	// Another origin of the same site can add cookies of this name.
	for _, cookie := range r.CookiesNamed(credentialName) {
		if caller, err = d.svc.AuthenticatePreview(r.Context(), cookie.Value, s.session, s.port); err == nil {
			break
		}
	}
	return caller, err
}

func (d door) serve(w http.ResponseWriter, r *http.Request, s site) error {
	caller, err := d.authenticate(r, s)
	if err != nil {
		return err
	}
	expires := caller.Identity().Expires
	if credential := r.URL.Query().Get(credentialName); credential != "" {
		http.SetCookie(w, &http.Cookie{
			Name: credentialName, Value: credential, Path: "/", MaxAge: int(time.Until(expires).Seconds()) + 1, HttpOnly: true, Secure: s.secure, SameSite: http.SameSiteLaxMode,
		})
		// A page could read the credential from its own address.
		if r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" {
			clean := url.URL{Host: r.Host, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: withoutCredential(r.URL.RawQuery)}
			w.Header().Set("Location", clean.String())
			w.WriteHeader(http.StatusSeeOther)
			return nil
		}
	}
	session, err := caller.Session(r.Context(), s.session)
	if err != nil {
		return err
	}
	ctx, cancel := caller.Identity().While(r.Context())
	defer cancel(nil)
	var aborted any
	err = session.Connect(ctx, s.port, func(conn *agent.Conn) error {
		// This is how the proxy ends an answer that broke off. The journal's entry is closed first.
		defer func() { aborted = recover() }()
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 needs no leave for it.
		w.Header()["Content-Type"] = nil
		newProxy(conn, s).ServeHTTP(w, r.WithContext(ctx))
		return conn.Close()
	})
	if aborted != nil {
		panic(aborted)
	}
	return err
}

func newProxy(conn net.Conn, s site) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:        func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableCompression: true, DisableKeepAlives: true, MaxResponseHeaderBytes: 256 << 10,
		},
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite:        func(r *httputil.ProxyRequest) { rewrite(r, s) },
		ModifyResponse: confine,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			fail(w, proto.Errorf(proto.GuestFailed, "port %d did not answer in HTTP: %.200s", s.port, err))
		},
	}
}

// rewrite keeps Host, so that the app's own links and its checks of Origin come out right.
func rewrite(r *httputil.ProxyRequest, s site) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", r.In.Host, withoutCredential(r.In.URL.RawQuery)
	out.Header.Set("X-Forwarded-Host", r.In.Host)
	out.Header.Set("X-Forwarded-Proto", map[bool]string{false: "http", true: "https"}[s.secure])
	out.Header.Del(credentialHeader)
	if page, query, found := strings.Cut(out.Header.Get("Referer"), "?"); found {
		out.Header.Set("Referer", strings.TrimSuffix(page+"?"+withoutCredential(query), "?"))
	}
	cookies := slices.DeleteFunc(strings.Split(strings.Join(out.Header.Values("Cookie"), "; "), ";"), isOurs)
	if out.Header.Del("Cookie"); len(cookies) > 0 && cookies[0] != "" {
		out.Header.Set("Cookie", strings.TrimSpace(strings.Join(cookies, ";")))
	}
}

func nameOf(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return strings.TrimSpace(name)
}

func isOurs(cookie string) bool { return nameOf(cookie) == credentialName }

// confine keeps an app's cookies to its own origin, and its headers from steering a fleet's gateway.
func confine(response *http.Response) error {
	cookies := slices.DeleteFunc(response.Header["Set-Cookie"], isOurs)
	for i, cookie := range cookies {
		parts := strings.Split(cookie, ";")
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool { return strings.EqualFold(nameOf(attribute), "domain") })
		cookies[i] = strings.Join(parts[:1+len(attributes)], ";")
	}
	response.Header["Set-Cookie"] = cookies
	kube.DropHeaders(response.Header)
	return nil
}
