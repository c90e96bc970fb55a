package egress

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	dnsPort = 53
	// The addresses of the link's two cards.
	guestMAC   = "\x52\x54\x00\xca\x44\xe1"
	gatewayMAC = "\x52\x54\x00\xca\x44\x01"
)

var (
	guestAddress   = tcpip.AddrFrom4(guest.Address)
	gatewayAddress = tcpip.AddrFrom4(guest.Gateway)
	ipv4Frame      = []byte(guestMAC + gatewayMAC + "\x08\x00")
	arpFrame       = []byte(guestMAC + gatewayMAC + "\x08\x06")
)

// link is the gateway's end of the wire, for as long as the guest's connections last. All but TCP is
// answered here, frame by frame, and so takes no memory however much of it there is.
type link struct {
	*Gateway
	ctx    context.Context
	cancel context.CancelFunc

	// tcp is made when it is first needed.
	tcp       *tcpStack
	makingTCP sync.Mutex
	receiving sync.WaitGroup

	sending sync.Mutex
	nic     vm.NIC
}

func newLink(g *Gateway) *link {
	l := &link{Gateway: g}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

func (l *link) detach() {
	if l.nic != nil {
		_ = l.nic.Close() // The VM may have ended.
		l.receiving.Wait()
	}
}

func (l *link) attach(nic vm.NIC) {
	l.detach()
	l.sending.Lock()
	l.nic = nic
	l.sending.Unlock()
	l.receiving.Go(func() {
		for frame, err := nic.Receive(); err == nil; frame, err = nic.Receive() {
			if isInbound(frame) || l.options.Authorizer.Carry(len(frame)) {
				l.receive(frame)
			}
		}
	})
}

func (l *link) close() {
	l.detach()
	l.cancel()
	if t := l.tcpStack(); t != nil {
		t.close()
	}
}

// tcpStack is nil if the link was closed before it had one.
func (l *link) tcpStack() *tcpStack {
	l.makingTCP.Lock()
	defer l.makingTCP.Unlock()
	if l.tcp == nil && l.ctx.Err() == nil {
		l.tcp = newTCPStack(l)
	}
	return l.tcp
}

// send counts a frame against the budget, and sends it if that allows.
func (l *link) send(parts ...[]byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if l.options.Authorizer.Carry(size) {
		l.transmit(parts...)
	}
}

// transmit loses the frame if the NIC has failed, as a wire would.
func (l *link) transmit(parts ...[]byte) {
	l.sending.Lock()
	defer l.sending.Unlock()
	_ = l.nic.Send(parts...)
}

func (l *link) receive(frame []byte) {
	if len(frame) < header.EthernetMinimumSize {
		return
	}
	switch payload := frame[header.EthernetMinimumSize:]; header.Ethernet(frame).Type() {
	case header.ARPProtocolNumber:
		l.answerARP(header.ARP(payload))
	case header.IPv4ProtocolNumber:
		packet := header.IPv4(payload)
		// The link's MTU leaves no honest need for fragments or options.
		switch {
		case !packet.IsValid(len(payload)) || packet.HeaderLength() != header.IPv4MinimumSize ||
			packet.More() || packet.FragmentOffset() != 0:
		case isDHCP(packet):
			l.answerDHCP(header.UDP(packet.Payload()).Payload())
		case packet.SourceAddress() == guestAddress:
			l.receiveIP(packet[:packet.TotalLength()])
		}
	}
}

func (l *link) answerARP(request header.ARP) {
	if !request.IsValid() || request.Op() != header.ARPRequest {
		return
	}
	if [4]byte(request.ProtocolAddressTarget()) != guest.Gateway {
		return
	}
	reply := header.ARP(make([]byte, header.ARPSize))
	reply.SetIPv4OverEthernet()
	reply.SetOp(header.ARPReply)
	copy(reply.HardwareAddressSender(), gatewayMAC)
	copy(reply.ProtocolAddressSender(), guest.Gateway[:])
	copy(reply.HardwareAddressTarget(), request.HardwareAddressSender())
	copy(reply.ProtocolAddressTarget(), request.ProtocolAddressSender())
	l.send(arpFrame, reply)
}

func (l *link) receiveIP(packet header.IPv4) {
	to, payload := packet.DestinationAddress(), packet.Payload()
	switch protocol := packet.TransportProtocol(); {
	case header.IsV4MulticastAddress(to) || to == header.IPv4Broadcast:
	case protocol == header.TCPProtocolNumber:
		l.tcpStack().receive(packet)
	case protocol == header.UDPProtocolNumber && len(payload) >= header.UDPMinimumSize:
		l.receiveUDP(packet)
	case protocol != header.ICMPv4ProtocolNumber,
		len(payload) >= header.ICMPv4MinimumSize && header.ICMPv4(payload).Type() == header.ICMPv4Echo:
		refusal := denial{reason: fmt.Sprintf("only TCP leaves a session, and not protocol %d", protocol)}
		l.recorder.record(decisionOn("ip", l.target(to, 0), refusal))
		l.refuse(packet, header.ICMPv4AdminProhibited)
	}
}

// receiveUDP answers DNS whatever server it was meant for. The rest is refused at once, so that QUIC falls back to TCP.
func (l *link) receiveUDP(packet header.IPv4) {
	datagram := header.UDP(packet.Payload())
	if port := datagram.DestinationPort(); port != dnsPort {
		refusal := denial{reason: "only TCP leaves a session"}
		l.recorder.record(decisionOn("udp", l.target(packet.DestinationAddress(), port), refusal))
		l.refuse(packet, header.ICMPv4PortUnreachable)
		return
	}
	if answer := l.answerDNS(datagram.Payload()); answer != nil {
		l.sendUDP(packet.DestinationAddress(), guestAddress, dnsPort, datagram.SourcePort(), answer)
	}
}

func (l *link) sendUDP(from, to tcpip.Address, fromPort, toPort uint16, payload []byte) {
	// In IPv4, a checksum of zero is none.
	datagram := header.UDP(make([]byte, header.UDPMinimumSize))
	datagram.Encode(&header.UDPFields{SrcPort: fromPort, DstPort: toPort, Length: uint16(len(datagram) + len(payload))})
	l.sendIP(from, to, header.UDPProtocolNumber, append(datagram, payload...))
}

func (l *link) refuse(packet header.IPv4, code header.ICMPv4Code) {
	const quoted = 64
	message := header.ICMPv4(append(make([]byte, header.ICMPv4MinimumSize), packet[:min(len(packet), quoted)]...))
	message.SetType(header.ICMPv4DstUnreachable)
	message.SetCode(code)
	message.SetChecksum(^checksum.Checksum(message, 0))
	l.sendIP(gatewayAddress, guestAddress, header.ICMPv4ProtocolNumber, message)
}

func (l *link) sendIP(from, to tcpip.Address, protocol tcpip.TransportProtocolNumber, payload []byte) {
	packet := header.IPv4(make([]byte, header.IPv4MinimumSize))
	packet.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(packet) + len(payload)),
		TTL:         64,
		Protocol:    uint8(protocol),
		SrcAddr:     from,
		DstAddr:     to,
	})
	packet.SetChecksum(^packet.CalculateChecksum())
	l.send(ipv4Frame, packet, payload)
}

// target reads an address as the name that it was handed out for, if any, unless a rule means the address itself.
func (l *link) target(address tcpip.Address, port uint16) rules.Target {
	to := rules.Target{Addr: netip.AddrFrom4(address.As4()), Port: port}
	if name := l.ledger.name(to.Addr); name != "" && !isMeantAsReal(l.Rules(), to) {
		return rules.Target{Name: name, Port: port}
	}
	return to
}
