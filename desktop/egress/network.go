// Package egress is the one way out of a guest. A session's network card is plugged into a gateway:
// a TCP/IP stack in this process, which makes its own connections for what the session's rules allow.
//
// link.go takes the card's frames. dns.go answers allowed names with addresses from ledger.go. flow.go
// decides each TCP connection, and either relays it or hands it to proxy.go, which reads HTTP. tls.go
// decides which of those a TLS connection gets. Only dial.go reaches the outside, with upstream.go if that
// is through a proxy.
package egress

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Network is what a server's gateways share.
type Network struct {
	// Resolve, Dial and OwnAddresses are the host's own, unless a test replaces them before first use.
	Resolve      func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial         func(ctx context.Context, to netip.AddrPort) (net.Conn, error)
	OwnAddresses func() ([]net.Addr, error)
	// Roots are what guests must trust.
	Roots guest.Roots

	settings config.Egress
	hosts    []mappedHost
	// proxy is optional.
	proxy         *url.URL
	authority     *authority
	upstreamRoots func() *x509.CertPool
}

// Open reads the certificate authority in a state folder, making it on the first start. The settings have been checked.
func Open(home string, settings config.Egress) (*Network, error) {
	n := &Network{
		Resolve:      resolver(settings.Resolver),
		Dial:         dialTCP,
		OwnAddresses: net.InterfaceAddrs,
		settings:     settings,
		hosts:        mapHosts(settings.Hosts),
	}
	if settings.Proxy != "" {
		n.proxy, _ = url.Parse(settings.Proxy) // The configuration has been checked.
	}
	var err error
	if n.authority, err = openAuthority(home); err != nil {
		return nil, err
	}
	extra, err := readRoots(settings.CAFile)
	if err != nil {
		return nil, fmt.Errorf("egress.ca_file: %w", err)
	}
	trusted := append([]*x509.Certificate{n.authority.certificate}, extra...)
	if n.Roots.NSS, err = newNSSDatabase(context.Background(), trusted); err != nil {
		return nil, fmt.Errorf("make the guests' NSS database: %w", err)
	}
	for _, root := range trusted {
		n.Roots.PEM = append(n.Roots.PEM, string(pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: root.Raw})))
	}
	digest := sha256.Sum256([]byte(strings.Join(n.Roots.PEM, "")))
	n.Roots.Digest = hex.EncodeToString(digest[:8])
	n.upstreamRoots = sync.OnceValue(func() *x509.CertPool {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		for _, root := range extra {
			pool.AddCert(root)
		}
		return pool
	})
	return n, nil
}

// readRoots takes only certificates from a file, which may hold a key too.
func readRoots(path string) (roots []*x509.Certificate, err error) {
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == certificateBlock {
			root, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, fmt.Errorf("certificate %d of %s: %w", len(roots)+1, path, err)
			}
			roots = append(roots, root)
		}
	}
	if roots == nil {
		return nil, fmt.Errorf("%s holds no certificate in PEM", path)
	}
	return roots, nil
}

// ParseEgress is Parse for rules that may come with a hint.
func (n *Network) ParseEgress(given proto.Egress) (rules.Set, error) {
	const maxHint = 250
	if len(given.Hint) > maxHint {
		return rules.Set{}, proto.Errorf(proto.TooLarge, "the egress hint is past the limit of %d bytes", maxHint)
	}
	if strings.ContainsFunc(given.Hint, unicode.IsControl) {
		return rules.Set{}, proto.Errorf(proto.Invalid, "the egress hint must be one line of text")
	}
	set, err := n.Parse(given.Allow)
	set.Hint = given.Hint
	return set, err
}

// Parse checks a session's new rules. It also refuses those that could never allow anything on this server.
func (n *Network) Parse(given []proto.EgressRule) (rules.Set, error) {
	if err := rules.CheckSize(given); err != nil {
		return rules.Set{}, err
	}
	return rules.Parse(given, func(p rules.Pattern) error {
		mapped := slices.ContainsFunc(n.hosts, func(h mappedHost) bool {
			return h.pattern.Matches(rules.Target{Name: p.Name})
		})
		switch {
		case p.Prefix.IsValid() && withinSpecial(p.Prefix) &&
			!slices.ContainsFunc(n.settings.PrivateRanges(), p.Prefix.Overlaps):
			return fmt.Errorf("it is not a public address, and the server's egress.private does not list it")
		case p.Name == "" || mapped:
		case p.Name == "localhost" || strings.HasSuffix(p.Name, ".localhost"):
			return fmt.Errorf(
				"in a session, localhost is the session; the server's egress.hosts can give a service on the host a name",
			)
		case !strings.Contains(p.Name, "."):
			known := []string{rules.Public}
			for _, name := range rules.Presets() {
				known = append(known, "preset:"+name)
				if name == p.Name {
					return fmt.Errorf("write preset:%s", name)
				}
			}
			return fmt.Errorf("a name with no dot must be in the server's egress.hosts%s", proto.Suggest(p.Name, known))
		}
		return nil
	})
}
