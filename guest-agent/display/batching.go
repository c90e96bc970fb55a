package display

import (
	"bufio"
	"io"
	"net"
	"slices"
	"sync/atomic"

	"github.com/jezek/xgb"
)

// requestKind is a request's major opcode and, for an extension's, its minor one.
type requestKind struct {
	major byte
	minor int
}

const anyMinor = -1

// batchedKinds are the requests that are never the last before a wait.
func batchedKinds(x *xgb.Conn) *[]requestKind {
	const (
		changeKeyboardControl, getKeyboardControl = 102, 103
		subtract, fetchRegion                     = 3, 19
	)
	return &[]requestKind{
		{x.Extensions["XTEST"], anyMinor},
		{changeKeyboardControl, anyMinor},
		{getKeyboardControl, anyMinor},
		{x.Extensions["DAMAGE"], subtract},
		{x.Extensions["XFIXES"], fetchRegion},
	}
}

// batchingConn holds some kinds of request back until the next one of another kind, such as the sync that ends every
// action. The server then gets a press and its release together, for one system call.
type batchingConn struct {
	net.Conn
	in  *bufio.Reader
	out io.Writer
	// batched is nil until the extensions' opcodes are known.
	batched atomic.Pointer[[]requestKind]
	held    []byte
}

func (b *batchingConn) Read(p []byte) (int, error) { return b.in.Read(p) }

func (b *batchingConn) Write(request []byte) (int, error) {
	b.held = append(b.held, request...)
	matches := func(kind requestKind) bool {
		return kind.major == request[0] && (kind.minor == anyMinor || kind.minor == int(request[1]))
	}
	if batched := b.batched.Load(); batched != nil && slices.ContainsFunc(*batched, matches) {
		return len(request), nil
	}
	_, err := b.out.Write(b.held)
	b.held = b.held[:0]
	return len(request), err
}
