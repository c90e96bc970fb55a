package egress

import (
	"encoding/binary"
	"fmt"
	"strings"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/carrel-vm/carrel/proto/guest"
)

// ConnectionTables are the files in which a guest's kernel lists its TCP connections.
var ConnectionTables = []string{"/proc/net/tcp", "/proc/net/tcp6"}

// Resetter returns a function that resets those connections in the guest's ConnectionTables which this gateway
// does not have. A program that is waiting to read would otherwise wait for ever. It can be called at any time.
//
// Only the guest knows their sequence numbers. So it is sent a SYN, to which it must answer with an ACK
// (RFC 5961), and the stack answers that with a reset. A live connection comes to no harm.
func (g *Gateway) Resetter() func(tables string) {
	l := g.link.Load()
	return func(tables string) {
		for line := range strings.Lines(tables) {
			fields := strings.Fields(line)
			if len(fields) < 3 {
				continue
			}
			local, localPort := parseEndpoint(fields[1])
			remote, remotePort := parseEndpoint(fields[2])
			if local != guest.Address || remote == guest.Address || remotePort == 0 {
				continue
			}
			syn := &header.TCPFields{SrcPort: remotePort, DstPort: localPort, Flags: header.TCPFlagSyn}
			l.sendSegment(tcpip.AddrFrom4(remote), syn)
		}
	}
}

// parseEndpoint reads ADDRESS:PORT in hexadecimal. Of an IPv6 socket's address it takes the last four bytes,
// which are the IPv4 one.
func parseEndpoint(text string) (address [4]byte, port uint16) {
	const size = len("00000000:0000")
	var number uint32
	if _, err := fmt.Sscanf(text[max(0, len(text)-size):], "%08X:%04X", &number, &port); err != nil {
		return address, 0
	}
	binary.LittleEndian.PutUint32(address[:], number)
	return address, port
}
