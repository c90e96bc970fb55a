// Package tunnel carries a TCP connection over a websocket. Binary frames are its bytes, and a text
// frame says that its sender has no more. A websocket that just closes is a connection reset.
package tunnel

import (
	"cmp"
	"errors"
	"io"
	"net"

	"github.com/gorilla/websocket"
)

// Stream is a connection whose directions end apart.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Conn is one end of a tunnel. One goroutine at a time may read, and one write.
type Conn struct {
	// Conn gives it only its addresses and deadlines.
	net.Conn
	socket *websocket.Conn
	frame  io.Reader
	ended  bool
}

// New wraps a websocket.
func New(socket *websocket.Conn) *Conn { return &Conn{Conn: socket.NetConn(), socket: socket} }

func (c *Conn) Read(p []byte) (int, error) {
	for !c.ended {
		if c.frame == nil {
			kind, frame, err := c.socket.NextReader()
			if err != nil {
				return 0, err
			}
			c.frame, c.ended = frame, kind == websocket.TextMessage
			continue
		}
		n, err := c.frame.Read(p)
		if errors.Is(err, io.EOF) {
			c.frame, err = nil, nil
		}
		if n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
	}
	return 0, io.EOF
}

func (c *Conn) Write(p []byte) (int, error) {
	if err := c.socket.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// CloseWrite says that there is no more.
func (c *Conn) CloseWrite() error { return c.socket.WriteMessage(websocket.TextMessage, []byte("end")) }

// Close closes the websocket.
func (c *Conn) Close() error { return c.socket.Close() }

// Join copies both ways until both have ended. If either fails, it closes both streams.
func Join(a, b Stream) error {
	results := make(chan error, 2)
	for _, pair := range [][2]Stream{{a, b}, {b, a}} {
		go func() {
			_, err := io.Copy(pair[0], pair[1])
			if err == nil {
				err = pair[0].CloseWrite()
			}
			results <- err
			if err != nil {
				_, _ = a.Close(), b.Close() // They are of no more use.
			}
		}()
	}
	return cmp.Or(<-results, <-results)
}
