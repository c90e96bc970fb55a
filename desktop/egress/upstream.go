package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	socks "golang.org/x/net/proxy"
)

// proxyPorts are the usual ones, by the scheme of a proxy's URL.
var proxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080"}

// dialByProxy has the company's proxy connect to HOST:PORT. Its errors reach the guest, and so do not name the proxy.
func (n *Network) dialByProxy(ctx context.Context, address string) (net.Conn, error) {
	server := net.JoinHostPort(n.proxy.Hostname(), cmp.Or(n.proxy.Port(), proxyPorts[n.proxy.Scheme]))
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", server)
	if err != nil {
		return nil, errors.New("the server's egress.proxy cannot be reached")
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	tunnel, err := n.openTunnel(ctx, conn, address)
	if !stop() {
		return nil, errors.New("the server's egress.proxy did not answer in time")
	}
	if err != nil {
		_ = conn.Close() // The other error says more.
		if failure, ok := errors.AsType[*net.OpError](err); ok {
			err = failure.Err
		}
		return nil, fmt.Errorf("the server's egress.proxy did not connect: %w", err)
	}
	return tunnel, nil
}

func (n *Network) openTunnel(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	switch n.proxy.Scheme {
	case "socks5":
		dialer, err := socks.FromURL(n.proxy, dialled{conn})
		if err != nil {
			return nil, err
		}
		// What it returns could not be half closed.
		_, err = dialer.Dial("tcp", address)
		return conn, err
	case "https":
		secured := tls.Client(conn, &tls.Config{ServerName: n.proxy.Hostname(), RootCAs: n.upstreamRoots()})
		if secured.HandshakeContext(ctx) != nil {
			return nil, errors.New("its TLS failed; egress.ca_file must have its authority")
		}
		conn = secured
	}
	return conn, askToConnect(conn, n.proxy.User, address)
}

// dialled is a dialer that has its connection already.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }

// askToConnect sends an HTTP proxy CONNECT. user is optional.
func askToConnect(conn net.Conn, user *url.Userinfo, address string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// A host that speaks first may be right behind the answer, so nothing may be read ahead.
	answer := bufio.NewReader(oneByte{io.LimitReader(conn, maxHeaderBytes)})
	response, err := http.ReadResponse(answer, request) //nolint:bodyclose // Its body is the tunnel.
	if err != nil {
		return errors.New("it did not answer in HTTP")
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

type oneByte struct{ io.Reader }

func (r oneByte) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }
