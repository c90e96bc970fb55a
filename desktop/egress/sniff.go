package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"regexp"
)

// opening is what a client's first bytes show it to speak.
type opening int

const (
	undecided opening = iota
	opensTLS
	opensHTTP
	opensOther
)

const (
	// maxRequestLine is more than web servers take.
	maxRequestLine = 64 << 10
	// Some skip any number of blank lines before a request.
	maxBlank = 1 << 10
)

var (
	// These are as loose as the loosest server, since what they miss goes unchecked.
	requestLine  = regexp.MustCompile(`(?i)^[\w!#$%&'*+.^|~-]+\s.*\sHTTP/\d`)
	requestStart = regexp.MustCompile(`^[\w!#$%&'*+.^|~-]{1,64}(\s|$)`)
)

func classify(first []byte) opening {
	const firstRecordType, lastRecordType, majorVersion = 20, 23, 3
	if len(first) > 0 && first[0] >= firstRecordType && first[0] <= lastRecordType {
		if len(first) == 1 {
			return undecided
		}
		if first[1] == majorVersion {
			return opensTLS
		}
	}
	text := bytes.TrimLeft(first, " \t\r\n")
	line, _, whole := bytes.Cut(text, []byte("\n"))
	switch {
	case whole && requestLine.Match(line) || len(first)-len(text) > maxBlank:
		return opensHTTP
	case whole || len(line) > 0 && !requestStart.Match(line) || len(line) > maxRequestLine:
		return opensOther
	}
	return undecided
}

// replayed is a connection whose first bytes have been read already.
type replayed struct {
	net.Conn
	reader io.Reader
}

func replay(conn net.Conn, first []byte) net.Conn {
	return &replayed{conn, io.MultiReader(bytes.NewReader(first), conn)}
}

func (r *replayed) Read(p []byte) (int, error) { return r.reader.Read(p) }

// eavesdropped lets crypto/tls read, and not answer.
type eavesdropped struct{ replayed }

func (*eavesdropped) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }

// readHello reads on from first to the end of a TLS ClientHello. It returns the name in it, which may be
// empty, and all the bytes so far.
func readHello(conn io.Reader, first []byte) (name string, all []byte, err error) {
	const mostRead = 128 << 10
	var seen bytes.Buffer
	source := io.TeeReader(io.LimitReader(conn, mostRead), &seen)
	found := false
	err = tls.Server(&eavesdropped{replayed{reader: io.MultiReader(bytes.NewReader(first), source)}}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name, found = hello.ServerName, true
			return nil, io.EOF
		},
	}).Handshake()
	if found {
		err = nil
	}
	return name, append(first, seen.Bytes()...), err
}

// accessDenied is the TLS alert of that name.
var accessDenied = []byte{21, 3, 3, 0, 2, 2, 49}
