package egress

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"github.com/carrel-vm/carrel/proto"
)

// listen has the guest send back what it is sent on a port, once the sender has finished.
func (w *world) listen(port uint16) {
	listener, err := gonet.ListenTCP(w.guest, tcpip.FullAddress{Port: port}, ipv4.ProtocolNumber)
	require.NoError(w, err)
	w.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if sent, err := io.ReadAll(conn); err == nil {
				_, _ = conn.Write(sent)
			}
			_ = conn.Close()
		}
	}()
}

// spentBudget lets no frame pass.
type spentBudget struct {
	lenient
	asked atomic.Int64
}

func (b *spentBudget) Carry(int) bool {
	b.asked.Add(1)
	return false
}

func TestTheHostReachesAGuestsPortWithNoRuleAndAtNoCost(t *testing.T) {
	w, budget := newWorld(t, ""), &spentBudget{}
	w.Detach()
	w.options.Authorizer = budget
	w.plugGuest()
	w.listen(5000)
	sent := bytes.Repeat([]byte("0123456789"), 300_000)
	err := w.Connect(t.Context(), 5000, func(conn Conn) error {
		_, err := conn.Write(sent)
		require.NoError(t, err)
		require.NoError(t, conn.CloseWrite())
		got, err := io.ReadAll(conn)
		require.True(t, bytes.Equal(sent, got))
		return err
	})
	require.NoError(t, err)
	require.Zero(t, budget.asked.Load())
	require.Empty(t, w.journal())
}

func TestAConnectionToTheGuestFailsWithItsCause(t *testing.T) {
	w := newWorld(t, "")
	w.listen(5000)
	unused := func(Conn) error { return nil }
	require.Equal(t, proto.NotFound, proto.CodeOf(w.Connect(t.Context(), 5001, unused)))

	ctx, cancel := context.WithCancel(t.Context())
	for _, cut := range []func(){cancel, w.Detach} {
		require.Error(t, w.Connect(ctx, 5000, func(conn Conn) error {
			cut()
			_, err := conn.Read(make([]byte, 1))
			return err
		}))
		ctx = t.Context()
	}
	require.Equal(t, proto.Unavailable, proto.CodeOf(w.Connect(t.Context(), 5000, unused)))
}

func TestTheGuestCannotConnectToTheAddressWhoseFramesAreNotCounted(t *testing.T) {
	w := newWorld(t, `"`+callerAddress.String()+`:2000"`)
	_, err := w.dialContext(t.Context(), "", callerAddress.String()+":2000")
	require.ErrorContains(t, err, "refused")
	require.Empty(t, w.dialled)
}
