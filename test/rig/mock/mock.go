// Package mock is the outside world of the network tests: hosts on loopback, under an authority of their own.
package mock

import (
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"
)

// Authority signs for the mock hosts.
type Authority struct {
	// File holds Certificate.
	File        string
	Certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority makes one that lasts for the test.
func NewAuthority(t testing.TB) *Authority {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Mock authority"}, NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	require.NoError(t, err)
	a := &Authority{File: filepath.Join(t.TempDir(), "ca.pem"), key: key}
	a.Certificate, err = x509.ParseCertificate(signed)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(a.File, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o644))
	return a
}

// Valid is a server's configuration for any name.
func (a *Authority) Valid() *tls.Config { return a.until(time.Now().AddDate(0, 1, 0)) }

// Expired is Valid, but for yesterday.
func (a *Authority) Expired() *tls.Config { return a.until(time.Now().AddDate(0, 0, -1)) }

func (a *Authority) until(end time.Time) *tls.Config {
	return &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		signed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
			Subject: pkix.Name{CommonName: "Mock host"}, DNSNames: []string{hello.ServerName}, NotBefore: end.AddDate(0, -2, 0), NotAfter: end,
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}, a.Certificate, &a.key.PublicKey, a.key)
		return &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: a.key}, err
	}}
}

// Request is what a host has been sent.
type Request struct {
	Proto, Method, Host, Target, Body string
	Header                            http.Header
}

// Host is a web server that keeps what it is sent.
type Host struct {
	// Mux takes further routes. Any other path answers "hello from HOST".
	Mux         *http.ServeMux
	Address     string
	Connections atomic.Int64

	mu       sync.Mutex
	requests []*Request
}

// NewHost serves HTTP, or with a configuration HTTPS, until the test ends.
func NewHost(t testing.TB, config *tls.Config) *Host {
	h := &Host{Mux: http.NewServeMux()}
	h.route()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request := &Request{Proto: r.Proto, Method: r.Method, Host: r.Host, Target: r.RequestURI, Header: r.Header.Clone()}
		h.mu.Lock()
		h.requests = append(h.requests, request)
		h.mu.Unlock()
		r.Body = io.NopCloser(io.TeeReader(r.Body, bodyKeeper{h, request}))
		h.Mux.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			h.Connections.Add(1)
		}
	}
	server.TLS, server.EnableHTTP2 = config, true
	if config == nil {
		server.Start()
	} else {
		server.StartTLS()
	}
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	h.Address = server.Listener.Addr().String()
	return h
}

type bodyKeeper struct {
	host    *Host
	request *Request
}

func (k bodyKeeper) Write(p []byte) (int, error) {
	k.host.mu.Lock()
	defer k.host.mu.Unlock()
	k.request.Body += string(p)
	return len(p), nil
}

// Take returns the requests since it was last called.
func (h *Host) Take() (requests []Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, request := range h.requests {
		requests = append(requests, *request)
	}
	h.requests = slices.Delete(h.requests, 0, len(h.requests))
	return requests
}

// Errors in writing are left alone: the tests cut connections on purpose.
func (h *Host) route() {
	h.Mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, "hello from ", r.Host)
	})
	h.Mux.HandleFunc("/redirect", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
	})
	// It repeats the credentials in a header, in a trailer, and a byte at a time in the body.
	h.Mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		said := r.Header.Get("Authorization")
		w.Header().Set("Echo", said)
		w.Header().Set("Trailer", "Late-Echo")
		if r.URL.Query().Has("gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			compressor := gzip.NewWriter(w)
			defer compressor.Close()
			fmt.Fprint(compressor, said)
			return
		}
		for i := range len(said) {
			fmt.Fprint(w, said[i:i+1])
			w.(http.Flusher).Flush()
		}
		w.Header().Set("Late-Echo", said)
	})
	// It repeats its body as that comes.
	h.Mux.HandleFunc("/duplex", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		for buf := make([]byte, 1024); ; {
			n, err := r.Body.Read(buf)
			_, _ = w.Write(buf[:n])
			w.(http.Flusher).Flush()
			if err != nil {
				return
			}
		}
	})
	// It sends a line, and never ends.
	h.Mux.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	// It repeats each message after the credentials, in small fragments.
	h.Mux.HandleFunc("/ws", func(w http.ResponseWriter, r *http.Request) {
		socket, err := (&websocket.Upgrader{WriteBufferSize: 5, EnableCompression: true, CheckOrigin: func(*http.Request) bool { return true }}).Upgrade(w, r, nil)
		if err != nil {
			return
		}
		defer socket.Close()
		for _, message, err := socket.ReadMessage(); err == nil; _, message, err = socket.ReadMessage() {
			if writer, err := socket.NextWriter(websocket.TextMessage); err == nil {
				_, _ = io.WriteString(writer, r.Header.Get("Authorization")+string(message))
				_ = writer.Close()
			}
		}
	})
}

// NewEcho is a TCP server that says greeting, repeats what it hears, and at the end of that says "bye". It returns its address.
func NewEcho(t testing.TB, greeting string) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				fmt.Fprint(conn, greeting)
				_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
				fmt.Fprint(conn, "bye")
			}()
		}
	}()
	return listener.Addr().String()
}
