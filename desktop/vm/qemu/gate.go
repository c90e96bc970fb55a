package qemu

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// drainTimeout bounds the wait for a guest to take what it was sent. One that takes longer has no
// free buffers, and so QEMU cannot deliver more to it either.
const drainTimeout = 2 * time.Second

// gate holds the agent's channel still during a capture. QEMU goes on moving bytes between the socket
// and guest memory while the guest is stopped, and a ring that moved between the copy of memory and
// the save of the devices would be corrupt in the snapshot.
type gate struct {
	mu     sync.RWMutex
	isShut atomic.Bool
	conn   atomic.Pointer[gatedConn]
}

// shut stops traffic, and waits until QEMU has delivered what was written.
func (g *gate) shut() {
	g.mu.Lock()
	g.isShut.Store(true)
	conn := g.conn.Load()
	for deadline := time.Now().Add(drainTimeout); conn != nil && conn.unsent() > 0 && time.Now().Before(deadline); {
		time.Sleep(200 * time.Microsecond)
	}
}

func (g *gate) open() {
	if g.isShut.Swap(false) {
		g.mu.Unlock()
	}
}

func (g *gate) dial(ctx context.Context, dir string) (net.Conn, error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	conn, err := dial(ctx, dir, "agent")
	if err != nil {
		return nil, err
	}
	return g.guard(conn)
}

// guard makes a connection the one that passes the gate.
func (g *gate) guard(conn *net.UnixConn) (net.Conn, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	gated := &gatedConn{conn, raw, g}
	g.conn.Store(gated)
	return gated, nil
}

type gatedConn struct {
	net.Conn
	raw  syscall.RawConn
	gate *gate
}

func (c *gatedConn) unsent() (n int) {
	_ = c.raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }) // Closed, it holds nothing.
	return n
}

// transfer passes the gate for each system call, and never waits for the socket while inside it.
func (c *gatedConn) transfer(
	wait func(func(uintptr) bool) error,
	move func(int, []byte) (int, error),
	p []byte,
) (n int, err error) {
	waitErr := wait(func(fd uintptr) bool {
		c.gate.mu.RLock()
		defer c.gate.mu.RUnlock()
		n, err = move(int(fd), p)
		return !errors.Is(err, unix.EAGAIN)
	})
	if waitErr != nil {
		return 0, waitErr
	}
	return max(n, 0), err
}

func (c *gatedConn) Read(p []byte) (int, error) {
	n, err := c.transfer(c.raw.Read, unix.Read, p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (c *gatedConn) Write(p []byte) (sent int, err error) {
	for n := 0; sent < len(p) && err == nil; sent += n {
		n, err = c.transfer(c.raw.Write, unix.Write, p[sent:])
	}
	return sent, err
}

// Close waits at the gate too, since QEMU tells the guest of it.
func (c *gatedConn) Close() error {
	c.gate.mu.RLock()
	c.gate.conn.CompareAndSwap(c, nil)
	err := c.Conn.(*net.UnixConn).CloseWrite()
	c.gate.mu.RUnlock()
	return errors.Join(err, c.Conn.Close())
}
