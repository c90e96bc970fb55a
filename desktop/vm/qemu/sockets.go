package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// atSocket gives use a short address for a socket in dir. An address has room for 107 bytes, and a
// state folder's path may be longer.
func atSocket(dir, name string, use func(address string) error) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s.sock", folder.Fd(), name))
}

func listen(dir, name string) (*os.File, error) {
	kind := unix.SOCK_STREAM
	if name == networkSocket {
		kind = unix.SOCK_SEQPACKET
	}
	fd, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = atSocket(dir, name, func(address string) error { return unix.Bind(fd, &unix.SockaddrUnix{Name: address}) })
	if err == nil {
		err = unix.Listen(fd, 16)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}

func dial(ctx context.Context, dir, name string) (conn *net.UnixConn, err error) {
	kind := "unix"
	if name == networkSocket {
		kind = "unixpacket"
	}
	err = atSocket(dir, name, func(address string) error {
		plain, err := new(net.Dialer).DialContext(ctx, kind, address)
		conn, _ = plain.(*net.UnixConn)
		return err
	})
	return conn, err
}
