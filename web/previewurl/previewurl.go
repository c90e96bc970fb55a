// Package previewurl writes and reads the addresses of previews. Each port of each session has an origin of its own:
// PORT-ID.localhost, or PORT-ID under the configured domain.
package previewurl

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/carrel-vm/carrel/web/reply"
)

// CredentialName is that of the parameter, and of the cookie, that has a preview's credential.
const CredentialName = "carrel_preview"

var hostPattern = regexp.MustCompile(`^([1-9][0-9]{0,4})-([0-9a-f]{16})\.(.+)$`)

// Site is one preview's origin.
type Site struct {
	Session string
	Port    int
	// Secure means that browsers reach it over TLS.
	Secure bool
}

// Domain is the setting preview_url, which may be empty.
type Domain struct{ configured *url.URL }

// NewDomain takes a setting that has been checked.
func NewDomain(setting string) Domain {
	configured, _ := url.Parse(setting)
	return Domain{configured}
}

// URL is a preview's address. asked is the request for it.
func (d Domain) URL(asked *http.Request, session string, port int, credential string) string {
	scheme, host := d.configured.Scheme, d.configured.Host
	if host == "" {
		scheme = reply.Scheme(asked)
		host = strings.TrimSuffix("localhost:"+(&url.URL{Host: asked.Host}).Port(), ":")
	}
	return fmt.Sprintf("%s://%d-%s.%s/?%s=%s", scheme, port, session, host, CredentialName, credential)
}

// SiteOf reads a request's Host.
func (d Domain) SiteOf(host string) (_ Site, isPreview bool) {
	match := hostPattern.FindStringSubmatch(strings.ToLower((&url.URL{Host: host}).Hostname()))
	if match == nil {
		return Site{}, false
	}
	port, _ := strconv.Atoi(match[1]) // It is digits.
	isConfigured := strings.EqualFold(match[3], d.configured.Hostname())
	site := Site{Session: match[2], Port: port, Secure: isConfigured && d.configured.Scheme == "https"}
	return site, isConfigured || match[3] == "localhost"
}
