package boot

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/guest-agent/rawio"
	"github.com/carrel-vm/carrel/proto/guest"
)

// OpenPort opens the channel to the host.
func OpenPort() (guest.Port, error) {
	var file *os.File
	err := await("the port "+guest.PortName, func() bool {
		paths, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
		for _, path := range paths {
			if name, _ := os.ReadFile(path); strings.TrimSpace(string(name)) == guest.PortName {
				file, _ = os.OpenFile("/dev/"+filepath.Base(filepath.Dir(path)), os.O_RDWR|unix.O_NONBLOCK, 0)
			}
		}
		return file != nil
	})
	if err != nil {
		return nil, err
	}
	raw, err := file.SyscallConn()
	// While no host is connected, the device reports its end again and again.
	return port{rawio.IO{Conn: raw, WaitAtEOF: true}, file}, err
}

type port struct {
	rawio.IO
	file *os.File
}

func (p port) SetDeadline(t time.Time) error { return p.file.SetDeadline(t) }
