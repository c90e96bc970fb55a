package agent

import (
	"context"
	"io"
	"net"
	"sync/atomic"

	"github.com/carrel-vm/carrel/proto/guest"
)

// Trust has the guest's programs trust some certificates.
func (c *Client) Trust(ctx context.Context, roots guest.Roots) error {
	return c.ask(ctx, guest.OpTrust, roots, nil, timeLimit)
}

// Conn is a TCP connection to a port of the guest. Its deadlines have no effect.
type Conn struct {
	net.Conn
	in     io.Reader
	out    *call
	cancel context.CancelFunc
	// ends counts the directions that have ended in good order.
	ends atomic.Int32
}

// Connect opens a connection, for as long as use runs.
func (c *Client) Connect(ctx context.Context, port int, use func(*Conn) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return c.do(ctx, guest.OpConnect, port, timeLimit, func(k *call) error {
		if err := k.expect(guest.Message, nil); err != nil {
			return err
		}
		half := func() *call { return &call{client: c, ctx: ctx, stream: k.stream} }
		conn := &Conn{Conn: k.stream, in: half().data(), out: half(), cancel: cancel}
		if err := use(conn); err != nil || conn.ends.Load() < 2 || ctx.Err() != nil {
			return err
		}
		// Hanging up before this would lose what the program has yet to read.
		return half().expect(guest.End, nil)
	})
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	if err == io.EOF {
		c.ends.Add(1)
	}
	return n, err
}

func (c *Conn) Write(p []byte) (n int, err error) {
	err = c.out.send(func() error {
		n, err = guest.DataWriter{W: c.Conn}.Write(p)
		return err
	})
	return n, err
}

// CloseWrite tells the program that there is no more.
func (c *Conn) CloseWrite() error {
	c.ends.Add(1)
	return c.out.send(func() error { return guest.WriteFrame(c.Conn, guest.End, nil) })
}

// Close ends both directions at once.
func (c *Conn) Close() error {
	c.cancel()
	return nil
}
