// Package preview serves guests' web apps, at the addresses of package previewurl. No such origin has any of the API.
package preview

import (
	"cmp"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/httpauth"
	"github.com/carrel-vm/carrel/web/previewurl"
	"github.com/carrel-vm/carrel/web/reply"
)

// credentialHeader has the credential for a client that is no browser.
const credentialHeader = "Carrel-Preview"

// trafficHeader has an E2B sandbox's own credential.
const trafficHeader = "E2B-Traffic-Access-Token"

type door struct {
	svc    *desktop.Service
	domain previewurl.Domain
}

// Before serves the requests whose Host is a preview's, and gives the rest to next.
func Before(svc *desktop.Service, next http.Handler) http.Handler {
	d := door{svc, previewurl.NewDomain(svc.Config.PreviewURL)}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		site, isPreview := d.domain.SiteOf(r.Host)
		if !isPreview {
			next.ServeHTTP(w, r)
			return
		}
		site.Secure = site.Secure || r.TLS != nil
		if err := d.serve(w, r, site); err != nil {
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
	isCredential := func(pair string) bool { return strings.HasPrefix(pair, previewurl.CredentialName+"=") }
	pairs := slices.DeleteFunc(strings.Split(query, "&"), isCredential)
	return strings.Join(pairs, "&")
}

func (d door) authenticate(r *http.Request, s previewurl.Site) (caller *desktop.Caller, err error) {
	if token := r.Header.Get(trafficHeader); token != "" {
		h, err := d.svc.AuthenticateConfined(r.Context(), auth.DoorE2B, s.Session, token)
		if err != nil {
			return nil, err
		}
		return h.Caller, nil
	}
	caller, err = d.authenticateLink(r, s)
	// A cookie that has ended must not keep a browser from a public port.
	isGiven := r.URL.Query().Has(previewurl.CredentialName) || r.Header.Get(credentialHeader) != ""
	if err != nil && !isGiven && d.svc.Config.Egress.E2BPublicPorts {
		return d.svc.AuthenticatePublic(r.Context(), s.Session)
	}
	return caller, err
}

func (d door) authenticateLink(r *http.Request, s previewurl.Site) (caller *desktop.Caller, err error) {
	given := cmp.Or(r.URL.Query().Get(previewurl.CredentialName), r.Header.Get(credentialHeader))
	caller, err = d.svc.AuthenticatePreview(r.Context(), given, s.Session, s.Port)
	if given != "" {
		return caller, err
	}
	// A browser sends the cookie whichever page asks, and that may be another session's.
	if origin := r.Header.Get("Origin"); origin != "" {
		_, host, _ := strings.Cut(origin, "://")
		if from, ok := d.domain.SiteOf(host); !ok || from.Session != s.Session {
			return nil, proto.Errorf(proto.Denied, "a page from %s may not use this preview", proto.Quote(origin))
		}
	}
	// Another origin of the same site can add cookies of this name.
	for _, cookie := range r.CookiesNamed(previewurl.CredentialName) {
		if caller, err = d.svc.AuthenticatePreview(r.Context(), cookie.Value, s.Session, s.Port); err == nil {
			break
		}
	}
	return caller, err
}

func (d door) serve(w http.ResponseWriter, r *http.Request, s previewurl.Site) error {
	caller, err := d.authenticate(r, s)
	if err != nil {
		return err
	}
	expires := caller.Identity().Expires
	if credential := r.URL.Query().Get(previewurl.CredentialName); credential != "" {
		http.SetCookie(w, &http.Cookie{
			Name:     previewurl.CredentialName,
			Value:    credential,
			Path:     "/",
			MaxAge:   int(time.Until(expires).Seconds()) + 1,
			HttpOnly: true,
			Secure:   s.Secure,
			SameSite: http.SameSiteLaxMode,
		})
		// A page could read the credential from its own address.
		if r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" {
			clean := url.URL{Host: r.Host, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: withoutCredential(r.URL.RawQuery)}
			w.Header().Set("Location", clean.String())
			w.WriteHeader(http.StatusSeeOther)
			return nil
		}
	}
	return httpauth.As(caller, r, func(entry httpauth.Entry) error { return relay(entry, w, r, s) })
}

// relay passes a request to the guest's app.
func relay(entry httpauth.Entry, w http.ResponseWriter, r *http.Request, s previewurl.Site) error {
	ctx := entry.Context
	session, err := entry.Session(ctx, s.Session)
	if err != nil {
		return err
	}
	var aborted any
	err = session.Connect(ctx, s.Port, func(conn desktop.Conn) error {
		// This is how the proxy ends an answer that broke off. The journal's entry is closed first.
		defer func() { aborted = recover() }()
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 needs no leave for it.
		w.Header()["Content-Type"] = nil
		host := strings.ReplaceAll(session.PreviewHost(), "${PORT}", strconv.Itoa(s.Port))
		newProxy(conn, s, host).ServeHTTP(w, r.WithContext(ctx))
		return conn.Close()
	})
	if aborted != nil {
		panic(aborted)
	}
	return err
}

// newProxy serves one request. host is optional, and replaces its Host.
func newProxy(conn net.Conn, s previewurl.Site, host string) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:        func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableCompression: true, DisableKeepAlives: true, MaxResponseHeaderBytes: 256 << 10,
		},
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			rewrite(r, s)
			r.Out.Host = cmp.Or(host, r.Out.Host)
		},
		ModifyResponse: confine,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			fail(w, proto.Errorf(proto.GuestFailed, "port %d did not answer in HTTP: %.200s", s.Port, err))
		},
	}
}

// rewrite takes the preview's credential out of a request. It keeps Host, so that the app's own links and its checks of
// Origin come out right.
func rewrite(r *httputil.ProxyRequest, s previewurl.Site) {
	out := r.Out
	out.URL.Scheme = "http"
	out.URL.Host = r.In.Host
	out.URL.RawQuery = withoutCredential(r.In.URL.RawQuery)
	out.Header.Set("X-Forwarded-Host", r.In.Host)
	scheme := "http"
	if s.Secure {
		scheme = "https"
	}
	out.Header.Set("X-Forwarded-Proto", scheme)
	out.Header.Del(credentialHeader)
	out.Header.Del(trafficHeader)
	if page, query, found := strings.Cut(out.Header.Get("Referer"), "?"); found {
		out.Header.Set("Referer", strings.TrimSuffix(page+"?"+withoutCredential(query), "?"))
	}
	cookies := slices.DeleteFunc(strings.Split(strings.Join(out.Header.Values("Cookie"), "; "), ";"), isOurs)
	out.Header.Del("Cookie")
	if len(cookies) > 0 && cookies[0] != "" {
		out.Header.Set("Cookie", strings.TrimSpace(strings.Join(cookies, ";")))
	}
}

func nameOf(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return strings.TrimSpace(name)
}

func isOurs(cookie string) bool { return nameOf(cookie) == previewurl.CredentialName }

// confine keeps an app's cookies to its own origin, and its headers from steering a fleet's gateway.
func confine(response *http.Response) error {
	cookies := slices.DeleteFunc(response.Header["Set-Cookie"], isOurs)
	for i, cookie := range cookies {
		parts := strings.Split(cookie, ";")
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
			return strings.EqualFold(nameOf(attribute), "domain")
		})
		cookies[i] = strings.Join(parts[:1+len(attributes)], ";")
	}
	response.Header["Set-Cookie"] = cookies
	kube.DropHeaders(response.Header)
	return nil
}
