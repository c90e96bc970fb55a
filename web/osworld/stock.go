package osworld

import (
	"context"
	"io"
	"net"
	"net/http"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
)

// guestServerPort is where the official disks run OSWorld's own server.
const guestServerPort = 5000

// passToGuest has a stock guest's own server answer. The caller's credentials stay out of the guest, and of the
// answer's headers only its type comes back.
func passToGuest(ctx context.Context, h *desktop.Handle, w http.ResponseWriter, r *http.Request) error {
	request, err := http.NewRequestWithContext(ctx, r.Method, "http://localhost:5000", r.Body)
	if err != nil {
		return err
	}
	request.URL.Path = "/" + r.PathValue("route")
	request.ContentLength = r.ContentLength
	request.Header["Content-Type"] = r.Header["Content-Type"]
	cutShort := false
	err = h.Connect(ctx, guestServerPort, func(conn desktop.Conn) error {
		transport := &http.Transport{
			DialContext:        func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableCompression: true, DisableKeepAlives: true, MaxResponseHeaderBytes: 256 << 10,
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return proto.Errorf(proto.GuestFailed, "port %d did not answer in HTTP: %.200s", guestServerPort, err)
		}
		defer response.Body.Close()
		if response.StatusCode < http.StatusOK {
			return proto.Errorf(proto.GuestFailed, "port %d answered with the status %d", guestServerPort, response.StatusCode)
		}
		// What a guest sends must never be run as a page of this server's.
		w.Header().Set("Content-Security-Policy", "sandbox")
		w.Header()["Content-Type"] = response.Header["Content-Type"]
		w.WriteHeader(response.StatusCode)
		_, err = io.Copy(w, response.Body)
		cutShort = err != nil
		return nil
	})
	if cutShort {
		// The client must not take a part of a file for the whole.
		panic(http.ErrAbortHandler)
	}
	// Its clients take a 404 for a missing file, and a closed port is not that.
	if proto.CodeOf(err) == proto.NotFound {
		return proto.Errorf(proto.GuestFailed, "%s", proto.AsError(err).Detail)
	}
	return err
}
