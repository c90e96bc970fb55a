package qemu

import (
	"context"
	"encoding/binary"
	"errors"
	"net"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/process"
)

// The card's socket carries frames, each after its length. It keeps message boundaries: on a plain stream,
// stopping the guest makes QEMU drop the rest of a frame that is half sent, and the stream never recovers.
const (
	networkSocket = "network"
	lengthSize    = 4
	// maxMessage is what QEMU reads at once.
	maxMessage = 4096 + 65536
)

type nic struct {
	*net.UnixConn
	in, out []byte
}

// Network implements vm.Machine.
func (m *machine) Network(ctx context.Context) (vm.NIC, error) {
	conn, err := dial(ctx, m.dir, networkSocket)
	if err != nil {
		return nil, err
	}
	return &nic{UnixConn: conn}, nil
}

func (c *nic) Receive() ([]byte, error) {
	if c.in == nil {
		// Most guests never send a frame, so the buffer waits for the first.
		raw, err := c.SyscallConn()
		if err == nil {
			err = raw.Read(process.Readable)
		}
		if err != nil {
			return nil, err
		}
		c.in = make([]byte, maxMessage)
	}
	n, err := c.Read(c.in)
	if err != nil {
		return nil, err
	}
	if n < lengthSize {
		return nil, errors.New("QEMU sent a frame with no length")
	}
	return c.in[lengthSize:n], nil
}

func (c *nic) Send(parts ...[]byte) error {
	c.out = append(c.out[:0], make([]byte, lengthSize)...)
	for _, part := range parts {
		c.out = append(c.out, part...)
	}
	binary.BigEndian.PutUint32(c.out, uint32(len(c.out)-lengthSize))
	_, err := c.Write(c.out)
	return err
}
