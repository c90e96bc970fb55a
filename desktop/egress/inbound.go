package egress

import (
	"context"
	"errors"
	"net"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"

	"github.com/carrel-vm/carrel/proto"
)

// callerAddress is where the guest sees the host's connections come from. The guest cannot connect to it, so what
// passes to and from it never leaves the host, and is not egress.
var callerAddress = tcpip.AddrFrom4([4]byte{198, 18, 0, 5})

const connectTimeout = 20 * time.Second

// Conn is a TCP connection to a port of the guest.
type Conn interface {
	net.Conn
	// CloseWrite tells the guest's program that there is no more.
	CloseWrite() error
}

// Connect opens a connection through the guest's card, for as long as use runs and ctx lasts. It can be called at any time.
func (g *Gateway) Connect(ctx context.Context, port int, use func(Conn) error) error {
	var t *tcpStack
	if l := g.link.Load(); l != nil {
		t = l.tcpStack()
	}
	if t == nil || !t.enter() {
		return errUnplugged
	}
	conn, err := t.dialGuest(ctx, port)
	t.workers.Done()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return use(conn)
}

var errUnplugged = proto.Errorf(proto.Unavailable, "the guest's network card is not connected; try again")

func (t *tcpStack) dialGuest(ctx context.Context, port int) (*gonet.TCPConn, error) {
	dialling, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	from := tcpip.FullAddress{NIC: card, Addr: callerAddress}
	to := tcpip.FullAddress{NIC: card, Addr: guestAddress, Port: uint16(port)}
	conn, err := gonet.DialTCPWithBind(dialling, t.stack, from, to, ipv4.ProtocolNumber)
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case t.ctx.Err() != nil:
		return nil, errUnplugged
	case errors.Is(err, context.DeadlineExceeded):
		return nil, proto.Errorf(proto.Timeout,
			"the guest does not answer on port %d; it must take its address by DHCP, and its firewall must let that port in", port)
	}
	return nil, proto.Errorf(proto.NotFound,
		"nothing listens on port %d of the guest's network card; a program that listens only on loopback cannot be reached", port)
}

// isInbound reports whether a frame from the guest belongs to a connection that the host made.
func isInbound(frame []byte) bool {
	if len(frame) < header.EthernetMinimumSize+header.IPv4MinimumSize ||
		header.Ethernet(frame).Type() != header.IPv4ProtocolNumber {
		return false
	}
	packet := header.IPv4(frame[header.EthernetMinimumSize:])
	return packet.DestinationAddress() == callerAddress && packet.TransportProtocol() == header.TCPProtocolNumber
}
