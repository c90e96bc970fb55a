package egress

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// A connection starts with small buffers. A few at a time get large ones, once they have shown a need.
	smallBuffer, largeBuffer = 64 << 10, 1 << 20
	maxLarge                 = 16
	maxRequests              = 256
	queuedPackets            = 1024
	card                     = 1
)

// tcpStack is the far end of every connection of the guest's.
type tcpStack struct {
	*link
	stack *stack.Stack
	wire  *channel.Endpoint
	// These hold a token for each connection, each with large buffers, and each HTTP request under way.
	connections, large, requests chan struct{}
	positions                    positions

	// starting is held to add to workers, which the stack's own goroutines do.
	starting sync.Mutex
	workers  sync.WaitGroup
}

func newTCPStack(l *link) *tcpStack {
	limit := l.network.settings.Connections
	t := &tcpStack{
		link:        l,
		wire:        channel.New(queuedPackets, guest.MTU, ""),
		connections: make(chan struct{}, limit),
		large:       make(chan struct{}, maxLarge),
		requests:    make(chan struct{}, maxRequests),
		stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
		}),
	}
	// Nothing on this wire is corrupted or delayed.
	t.wire.LinkEPCapabilities = stack.CapabilityRXChecksumOffload
	for _, err := range []tcpip.Error{
		t.stack.CreateNIC(card, t.wire), t.stack.SetPromiscuousMode(card, true), t.stack.SetSpoofing(card, true),
		t.stack.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPTimeWaitTimeoutOption(0))),
		t.stack.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true))),
		// A guest that is busy acknowledges late, and RACK would take that for loss.
		t.stack.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPRecovery(0))),
	} {
		if err != nil {
			panic(fmt.Sprint("set up a TCP stack: ", err)) // These depend on no input.
		}
	}
	t.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: card}})
	forwarder := tcp.NewForwarder(t.stack, smallBuffer, 2*limit, t.answer)
	t.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	t.workers.Go(func() {
		for packet := t.wire.ReadContext(l.ctx); packet != nil; packet = t.wire.ReadContext(l.ctx) {
			send := l.send
			if packet.Network().SourceAddress() == callerAddress {
				send = l.transmit
			}
			send(append([][]byte{ipv4Frame}, packet.AsSlices()...)...)
			packet.DecRef()
		}
	})
	return t
}

func (t *tcpStack) receive(packet header.IPv4) {
	t.positions.note(packet)
	inbound := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)})
	t.wire.InjectInbound(ipv4.ProtocolNumber, inbound)
	inbound.DecRef()
}

// enter adds a worker, unless the stack is closing.
func (t *tcpStack) enter() bool {
	t.starting.Lock()
	defer t.starting.Unlock()
	isOpen := t.ctx.Err() == nil
	if isOpen {
		t.workers.Add(1)
	}
	return isOpen
}

// answer runs on a goroutine of the stack's, for each SYN.
func (t *tcpStack) answer(request *tcp.ForwarderRequest) {
	if !t.enter() {
		request.Complete(false)
		return
	}
	defer t.workers.Done()
	if request.ID().LocalAddress == callerAddress {
		request.Complete(true)
		return
	}
	to := t.target(request.ID().LocalAddress, request.ID().LocalPort)
	if !take(t.connections) {
		reason := fmt.Sprintf("the session has %d connections open, which is the limit", cap(t.connections))
		t.recorder.record(decisionOn("tcp", to, denial{reason: reason}))
		request.Complete(true)
		return
	}
	defer func() { <-t.connections }()
	defer t.positions.follow(request.ID())()
	f := &flow{tcpStack: t, id: request.ID(), to: to}
	f.ctx, f.cancel = context.WithCancelCause(t.ctx)
	defer f.cancel(nil)
	f.run(request)
}

func take(tokens chan struct{}) bool {
	select {
	case tokens <- struct{}{}:
		return true
	default:
		return false
	}
}

// close follows the end of the link's context.
func (t *tcpStack) close() {
	ended := make(chan struct{})
	go func() {
		t.starting.Lock()
		defer t.starting.Unlock()
		t.workers.Wait()
		close(ended)
	}()
	for {
		// A handshake heeds no context, and one may be only just starting.
		for _, endpoint := range t.stack.RegisteredEndpoints() {
			endpoint.Abort()
		}
		select {
		case <-ended:
			t.wire.Close()
			t.stack.Destroy()
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// guestConn is a connection from the guest.
type guestConn struct {
	*gonet.TCPConn
	// flow is the context of its flow. Once that has ended, the guest gets a reset and nothing more.
	flow     context.Context
	endpoint tcpip.Endpoint
	queue    waiter.Queue
	// closed is closed by Close.
	closed  chan struct{}
	closing sync.Once

	tokens  chan struct{}
	moved   atomic.Int64
	growing sync.Mutex
	isLarge atomic.Bool
}

// accept finishes the handshake. It returns nil if the guest does not.
func (t *tcpStack) accept(flow context.Context, request *tcp.ForwarderRequest) *guestConn {
	c := &guestConn{flow: flow, tokens: t.large, closed: make(chan struct{})}
	var err tcpip.Error
	c.endpoint, err = request.CreateEndpoint(&c.queue)
	request.Complete(err != nil)
	if err != nil {
		return nil
	}
	c.TCPConn = gonet.NewTCPConn(&c.queue, c.endpoint)
	c.setBuffers(smallBuffer)
	return c
}

func (c *guestConn) setBuffers(size int64) {
	c.endpoint.SocketOptions().SetSendBufferSize(size, true)
	c.endpoint.SocketOptions().SetReceiveBufferSize(size, true)
}

func (c *guestConn) count(n int) {
	if c.moved.Add(int64(n)) < smallBuffer || c.isLarge.Load() {
		return
	}
	c.growing.Lock()
	defer c.growing.Unlock()
	if c.tokens != nil && !c.isLarge.Load() && take(c.tokens) {
		c.isLarge.Store(true)
		c.setBuffers(largeBuffer)
	}
}

func (c *guestConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.count(n)
	return n, err
}

func (c *guestConn) Write(p []byte) (int, error) {
	c.resetIfCut()
	c.count(len(p))
	return c.TCPConn.Write(p)
}

func (c *guestConn) Close() error {
	c.resetIfCut()
	c.closing.Do(func() { close(c.closed) })
	return c.TCPConn.Close()
}

func (c *guestConn) resetIfCut() {
	if c.flow.Err() != nil {
		c.reset()
	}
}

// reset tells the guest that the connection was cut, so that it takes no part for the whole.
func (c *guestConn) reset() { c.endpoint.Abort() }

// finish closes the connection, and waits until the stack has let go of it. A guest that will not take
// its last bytes thus goes on using up one of its connections.
func (c *guestConn) finish(ctx context.Context) {
	entry, hungUp := waiter.NewChannelEntry(waiter.EventHUp | waiter.EventErr)
	c.queue.EventRegister(&entry)
	defer c.queue.EventUnregister(&entry)
	_ = c.Close() // It has no error to return.
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		state := tcp.EndpointState(c.endpoint.State())
		if state == tcp.StateClose || state == tcp.StateError || state == tcp.StateTimeWait {
			break
		}
		// Not every way for a closed endpoint to end is announced.
		select {
		case <-hungUp:
		case <-time.After(pause):
		case <-ctx.Done():
			c.reset()
		}
	}
	c.growing.Lock()
	defer c.growing.Unlock()
	if c.isLarge.Load() {
		<-c.tokens
	}
	c.tokens = nil
}
