package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/util/connrotation"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/proto"
)

// Role is the DNS name in a member's certificate.
type Role string

// The roles.
const (
	NodeRole    Role = "node.carrel"
	GatewayRole Role = "gateway.carrel"
)

// What members tell each other, beside the requests that they pass on.
const (
	// CallPrefix starts the paths of their own calls.
	CallPrefix = "/fleet/"
	// TenantCall asks which tenant the request's credential is of.
	TenantCall = "tenant"
	// SchemeHeader says how a request reached the gateway. A call has none.
	SchemeHeader = headerPrefix + "Scheme"
	// SessionHeader is the id of the session that a gateway found a request to be about.
	SessionHeader = headerPrefix + "Session"
	// PlacedHeader marks a request that makes sessions, and could have gone to any node.
	PlacedHeader = headerPrefix + "Placed"
	// ReadyHeader marks a request whose gateway has not heard that the node is being drained, or that the
	// session could go elsewhere.
	ReadyHeader = headerPrefix + "Ready"
	// StepsHeader has Steps for a page of the list of sessions.
	StepsHeader = headerPrefix + "Steps"
	// AskedHeader lists all the nodes that a request has been sent to. The first answers for those that are not listed.
	AskedHeader = headerPrefix + "Asked"
	// AskHeader, in a refusal, names the node that has had a request with the same idempotency key, or is AskAgain.
	AskHeader = headerPrefix + "Ask"
	// AskAgain says that nothing was done, and that the session's node is to be looked up afresh.
	AskAgain = "*"

	headerPrefix = "Carrel-Fleet-"
)

// DropHeaders removes those that members give each other.
func DropHeaders(h http.Header) {
	maps.DeleteFunc(h, func(name string, _ []string) bool { return strings.HasPrefix(name, headerPrefix) })
}

// Tenancy answers a TenantCall: the one tenant that the caller sees, or "" for all, and the one that its names are in.
type Tenancy struct {
	Sees  string `json:"sees"`
	Makes string `json:"makes"`
}

// Peers is one member's side of its connections to the others.
type Peers struct {
	settings config.Fleet
	// Transport reaches nodes, and no one else.
	Transport *http.Transport
	// dialers has one for each address, which knows its connections.
	dialers sync.Map
}

// OpenPeers checks that the member's certificate is good for its role.
func OpenPeers(settings config.Fleet, role Role) (*Peers, error) {
	p := &Peers{settings: settings}
	own, err := p.load()
	if err == nil {
		_, err = own.Certificates[0].Leaf.Verify(x509.VerifyOptions{
			DNSName:   string(role),
			Roots:     own.RootCAs,
			KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		})
	}
	if err != nil {
		return nil, fmt.Errorf("fleet.cert_file must be signed by fleet.ca_file, for the name %s: %w", role, err)
	}
	p.Transport = &http.Transport{
		DialTLSContext:      p.dial,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
		ReadBufferSize:      64 << 10,
	}
	return p, nil
}

// load is called for each connection, so that a renewal needs no restart.
func (p *Peers) load() (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(p.settings.CertFile, p.settings.KeyFile)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(p.settings.CAFile)
	roots := x509.NewCertPool()
	if err == nil && !roots.AppendCertsFromPEM(data) {
		err = fmt.Errorf("%s holds no certificate in PEM", p.settings.CAFile)
	}
	// A kubelet's probe has no certificate, so each handler asks RoleOf.
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}, ServerName: string(NodeRole),
		RootCAs: roots, ClientCAs: roots, ClientAuth: tls.VerifyClientCertIfGiven,
	}, err
}

// ErrUnreached means that a node has certainly not had a request.
var ErrUnreached = errors.New("it cannot be reached")

func (p *Peers) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	alive := net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 5 * time.Second, Count: 3}
	dialer, _ := p.dialers.LoadOrStore(address, connrotation.NewDialer((&net.Dialer{KeepAliveConfig: alive}).DialContext))
	own, err := p.load()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreached, err)
	}
	conn, err := dialer.(*connrotation.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreached, err)
	}
	secure := tls.Client(conn, own)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close() // It has carried nothing.
		return nil, fmt.Errorf("%w: %w", ErrUnreached, err)
	}
	return secure, nil
}

// KeepHangingUp closes the connections to each node that goes down, until ctx ends. One that is stuck would
// never close them itself.
func (p *Peers) KeepHangingUp(ctx context.Context, nodeList *NodeList) {
	every(ctx, time.Second, func() {
		for _, node := range nodeList.All() {
			dialer, connected := p.dialers.Load(node.Address)
			hasItsAddress := func(n Node) bool { return n.Address == node.Address }
			// Another node may have its address by now.
			if !connected || node.State != proto.NodeDown || slices.ContainsFunc(nodeList.Up(), hasItsAddress) {
				continue
			}
			if node, err := nodeList.Confirm(ctx, node.Name); err != nil {
				return
			} else if node.State == proto.NodeDown {
				p.dialers.Delete(node.Address)
				dialer.(*connrotation.Dialer).CloseAll()
			}
		}
	})
}

// Secure makes a node's listener speak TLS.
func (p *Peers) Secure(inner net.Listener) net.Listener {
	load := func(*tls.ClientHelloInfo) (*tls.Config, error) { return p.load() }
	return tls.NewListener(inner, &tls.Config{GetConfigForClient: load})
}

// RoleOf is that of a request's sender, or "" for a stranger.
func RoleOf(r *http.Request) Role {
	for _, role := range []Role{GatewayRole, NodeRole} {
		if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 && r.TLS.VerifiedChains[0][0].VerifyHostname(string(role)) == nil {
			return role
		}
	}
	return ""
}

// Call sends a node JSON, and decodes its answer into out, which may be nil.
func (p *Peers) Call(ctx context.Context, node Node, call string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	address := "https://" + node.Address + CallPrefix + call
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := p.Transport.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
	}
	if failure := new(proto.Error); err != nil {
		return proto.Errorf(proto.Unavailable, "node %s: %v", node.Name, err)
	} else if response.StatusCode != http.StatusOK {
		if json.Unmarshal(body, failure) != nil {
			return proto.Errorf(proto.Unavailable, "node %s answered %s", node.Name, response.Status)
		}
		return fmt.Errorf("node %s: %w", node.Name, failure)
	} else if out == nil {
		return nil
	}
	return json.Unmarshal(body, out)
}
