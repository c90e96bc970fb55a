package e2b

import (
	"net/netip"
	"net/url"
	"strings"
)

// noDomain can never resolve, and says why.
const noDomain = "carrel-has-no-preview-url.invalid"

// domainOf is what the SDKs put after PORT-ID to make a sandbox's host name. Given none, they use E2B's own, and send
// it requests and tokens. asked is the Host by which the client reached this server.
func domainOf(previewURL, asked string) string {
	if previewURL != "" {
		configured, _ := url.Parse(previewURL) // The configuration has been checked.
		return configured.Host
	}
	server := url.URL{Host: asked}
	address, _ := netip.ParseAddr(server.Hostname()) // A name gives an address that is not loopback.
	if !address.IsLoopback() && !strings.EqualFold(server.Hostname(), "localhost") {
		// To a client elsewhere, localhost is not this server.
		return noDomain
	}
	return strings.TrimSuffix("localhost:"+server.Port(), ":")
}
