// Package agent calls the agent inside a guest. It trusts nothing that comes back: every length,
// count and wait is bounded here.
package agent

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Tests shorten these.
var (
	// timeLimit is how long a guest may take to answer a call that has no wait of its own.
	timeLimit = 150 * time.Second
	// timeoutGrace is how long after its time limit a command's exit may come.
	timeoutGrace = 30 * time.Second
)

const (
	// forEver is the patience of calls that wait for the guest to have something to say.
	forEver = time.Duration(0)

	maxIdleStreams = 4
	maxDetail      = 2000
)

var errSilent = proto.Errorf(proto.Timeout, "the guest stopped answering")

// guestCodes are the errors that a guest may claim.
var guestCodes = []proto.Code{
	proto.Invalid, proto.Denied, proto.NotFound, proto.Conflict, proto.TooLarge, proto.NoCapacity, proto.NoDisplay,
	proto.Unsupported, proto.Timeout, proto.OutcomeUnknown,
}

// Client is the host's end of the channel to one VM. It connects when it must.
type Client struct {
	// Stalled is optional. It reports whether the VM is waiting for room on the host's disk.
	Stalled func() bool

	dial func(context.Context) (net.Conn, error)
	// ended is why the client was closed. It is outside the lock, which a dial can hold while the VM is stopped.
	ended atomic.Pointer[error]

	mu   sync.Mutex
	link *yamux.Session
	// idle streams have finished a call, and save the next one a round trip.
	idle []*yamux.Stream
}

// New makes a client.
func New(dial func(context.Context) (net.Conn, error)) *Client { return &Client{dial: dial} }

// End makes calls fail from now on, giving the reason. It does not wait; Close does.
func (c *Client) End(reason error) { c.ended.CompareAndSwap(nil, &reason) }

// Close ends the link, and the calls on it.
func (c *Client) Close() {
	c.End(errors.New("the VM has ended"))
	c.mu.Lock()
	link := c.link
	c.mu.Unlock()
	if link != nil {
		_ = link.Close() // It has no error to return.
	}
}

func (c *Client) stream(ctx context.Context) (*yamux.Stream, error) {
	c.mu.Lock()
	if ended := c.ended.Load(); ended != nil {
		c.mu.Unlock()
		return nil, proto.Errorf(proto.Conflict, "%v", *ended)
	}
	if c.link == nil || c.link.IsClosed() {
		conn, err := c.dial(ctx)
		if err == nil {
			c.idle = nil
			c.link, err = guest.Connect(conn)
		}
		if err != nil {
			c.mu.Unlock()
			return nil, proto.Errorf(proto.GuestFailed, "connect to the guest: %v", err)
		}
	}
	if last := len(c.idle) - 1; last >= 0 {
		defer c.mu.Unlock()
		stream := c.idle[last]
		c.idle = c.idle[:last]
		return stream, nil
	}
	link := c.link
	c.mu.Unlock()
	stream, err := link.OpenStream()
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	return stream, nil
}

func (c *Client) keep(stream *yamux.Stream) bool {
	stream.Shrink()
	c.mu.Lock()
	defer c.mu.Unlock()
	keep := stream.Session() == c.link && len(c.idle) < maxIdleStreams
	if keep {
		c.idle = append(c.idle, stream)
	}
	return keep
}

// explain turns a failure of the channel into an error for the caller.
func (c *Client) explain(ctx context.Context, err error) error {
	switch ended := c.ended.Load(); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case ended != nil:
		return proto.Errorf(proto.OutcomeUnknown, "%v, with this call under way", *ended)
	case errors.Is(err, guest.ErrProtocol):
		return proto.Errorf(proto.GuestFailed, "%v", err)
	case errors.Is(err, yamux.ErrTimeout), errors.Is(err, yamux.ErrConnectionWriteTimeout):
		return errSilent
	}
	return proto.Errorf(proto.OutcomeUnknown, "the channel to the guest broke with this call under way: %v", err)
}
