package main

import (
	"cmp"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// meter shows, every few seconds, how much has been written to it.
type meter struct {
	doing string
	// size is 0 if it is not known.
	size uint64

	mu    sync.Mutex
	count uint64
	shown time.Time
}

func newMeter(doing string, size uint64) *meter {
	return &meter{doing: doing, size: size, shown: time.Now()}
}

func (m *meter) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count += uint64(len(p))
	if time.Since(m.shown) > 3*time.Second {
		m.shown = time.Now()
		message := m.doing + ": " + humanize.IBytes(m.count)
		if m.size > 0 {
			message += " of " + humanize.IBytes(m.size)
		}
		showProgress(message)
	}
	return len(p), nil
}

// withProgress has a client show how much it has sent and received.
func withProgress(c *carrel.Client) *carrel.Client {
	next := cmp.Or(cmp.Or(c.HTTP, http.DefaultClient).Transport, http.DefaultTransport)
	c.HTTP = &http.Client{Transport: metered{next, newMeter("copied", 0)}}
	return c
}

type metered struct {
	next  http.RoundTripper
	meter *meter
}

func (m metered) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil && r.Body != http.NoBody {
		r = r.Clone(r.Context())
		r.Body = m.through(r.Body)
	}
	response, err := m.next.RoundTrip(r)
	if err == nil {
		response.Body = m.through(response.Body)
	}
	return response, err
}

func (m metered) through(body io.ReadCloser) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(body, m.meter), body}
}
