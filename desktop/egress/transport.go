package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/carrel-vm/carrel/desktop/egress/rules"
)

// Transport is for requests that the server makes on a caller's word. They are held to the gateway's rules, policy and
// budget, and journalled, as a guest's are. It reads no request, so a rule must allow all of a host.
func (g *Gateway) Transport() *http.Transport {
	return &http.Transport{
		DialContext:           g.dialForHost,
		TLSClientConfig:       &tls.Config{RootCAs: g.network.upstreamRoots()},
		TLSHandshakeTimeout:   dialTimeout,
		ResponseHeaderTimeout: 2 * time.Minute,
	}
}

func (g *Gateway) dialForHost(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := targetOf(address)
	if err != nil {
		return nil, err
	}
	var conn net.Conn
	allowed := accessTo(g.Rules(), to)
	if !allowed.whole {
		err = g.noRule(to)
	} else if err = g.options.Authorizer.Admit(ctx, to); err != nil {
		err = denial{reason: err.Error()}
	} else {
		conn, err = g.network.connect(ctx, route{to, g.options.Tenant, allowed.named})
	}
	g.recorder.record(decisionOn("tcp", to, err))
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", to, err)
	}
	return countedConn{conn, g.options.Authorizer}, nil
}

func targetOf(address string) (to rules.Target, err error) {
	host, portText, _ := net.SplitHostPort(address) // The HTTP library has joined them.
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return to, err
	}
	to.Port = uint16(port)
	if to.Addr, err = netip.ParseAddr(host); err != nil {
		to.Name, err = rules.ParseName(host)
	}
	to.Addr = to.Addr.Unmap()
	return to, err
}

// countedConn counts what it receives against a budget.
type countedConn struct {
	net.Conn
	authorizer Authorizer
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.authorizer.Carry(n) {
		return 0, errors.New("the budget for the network is spent")
	}
	return n, err
}
