package egress

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
)

// meteredSocket is the host's end of a websocket.
type meteredSocket struct {
	io.Reader
	io.WriteCloser
	count func(int) error
}

func (s meteredSocket) Write(p []byte) (int, error) {
	if err := s.count(len(p)); err != nil {
		return 0, err
	}
	return s.WriteCloser.Write(p)
}

// socket counts what the guest sends, and masks what the host does.
func (m masks) socket(header http.Header, upstream io.ReadWriteCloser, count func(int) error) io.ReadWriteCloser {
	if m == nil {
		return meteredSocket{upstream, upstream, count}
	}
	m.header(header)
	return meteredSocket{&maskedFrames{from: bufio.NewReader(upstream), stream: maskedStream{masks: m}}, upstream, count}
}

// The bits of a frame's first two bytes (RFC 6455).
const (
	finalBit, extensionBits, opcodeBits, controlBit = 0x80, 0x70, 0x0f, 0x08
	maskedBit, lengthBits                           = 0x80, 0x7f
	length16, length64                              = 126, 127
)

// maskedFrames masks each message as a whole. It cuts them into fragments of its own, as any go-between may.
type maskedFrames struct {
	from   *bufio.Reader
	stream maskedStream
	ready  []byte
	// left is how much of the present frame is unread, and final whether the frame ends its message.
	left  uint64
	final bool
	// opcode goes on the first fragment of a message.
	opcode byte
}

func (f *maskedFrames) Read(p []byte) (int, error) {
	for len(f.ready) == 0 {
		if err := f.advance(); err != nil {
			return 0, err
		}
	}
	n := copy(p, f.ready)
	f.ready = f.ready[n:]
	return n, nil
}

func (f *maskedFrames) advance() error {
	if f.left == 0 {
		first, size, err := f.readHeader()
		if err != nil {
			return err
		}
		if first&controlBit != 0 {
			payload := make([]byte, size)
			if _, err := io.ReadFull(f.from, payload); err != nil {
				return err
			}
			f.stream.masks.apply(payload)
			f.ready = frame(first, payload)
			return nil
		}
		f.left, f.final, f.opcode = size, first&finalBit != 0, f.opcode|first&opcodeBits
	}
	piece := make([]byte, min(f.left, smallBuffer/2))
	if _, err := io.ReadFull(f.from, piece); err != nil {
		return err
	}
	f.left -= uint64(len(piece))
	last := f.left == 0 && f.final
	if payload := f.stream.next(piece, last); last {
		f.ready, f.opcode = frame(f.opcode|finalBit, payload), 0
	} else if len(payload) > 0 {
		f.ready, f.opcode = frame(f.opcode, payload), 0
	}
	return nil
}

func (f *maskedFrames) readHeader() (first byte, size uint64, err error) {
	var head [2]byte
	if _, err := io.ReadFull(f.from, head[:]); err != nil {
		return 0, 0, err
	}
	size = uint64(head[1] & lengthBits)
	switch {
	case head[0]&extensionBits != 0 || head[1]&maskedBit != 0 || head[0]&controlBit != 0 && size >= length16:
		err = errors.New("the host sent a websocket frame that cannot be checked for secrets")
	case size == length16:
		var short uint16
		err = binary.Read(f.from, binary.BigEndian, &short)
		size = uint64(short)
	case size == length64:
		err = binary.Read(f.from, binary.BigEndian, &size)
	}
	return head[0], size, err
}

func frame(first byte, payload []byte) []byte {
	switch size := len(payload); {
	case size < length16:
		return append([]byte{first, byte(size)}, payload...)
	case size < 1<<16:
		return append(binary.BigEndian.AppendUint16([]byte{first, length16}, uint16(size)), payload...)
	}
	return append(binary.BigEndian.AppendUint64([]byte{first, length64}, uint64(len(payload))), payload...)
}
