package boot

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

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
	return port{file, raw}, err
}

type port struct {
	*os.File
	raw syscall.RawConn
}

// Read waits while no host is connected, where the device would report end of file again and again.
func (p port) Read(buf []byte) (n int, err error) {
	waitErr := p.raw.Read(func(fd uintptr) bool {
		for n, err = unix.Read(int(fd), buf); errors.Is(err, unix.EINTR); {
			n, err = unix.Read(int(fd), buf)
		}
		return n > 0 || err != nil && !errors.Is(err, unix.EAGAIN)
	})
	if waitErr != nil {
		return 0, waitErr
	}
	return max(n, 0), err
}
