// Package sameuser tells whether a TCP connection comes from the user who runs this program. A port on loopback is
// otherwise open to every user of the machine.
package sameuser

import (
	"fmt"
	"net"
	"os"
)

// Check refuses an accepted connection unless this user holds its other end, on this machine. Only Linux tells who
// that is, and on other systems Check refuses nothing.
func Check(conn net.Conn) error { return check(conn, os.Geteuid()) }

func check(conn net.Conn, want int) error {
	if !supported {
		return nil
	}
	uid, err := peerUID(conn)
	if err != nil {
		return fmt.Errorf("find who connected from %s: %w", conn.RemoteAddr(), err)
	}
	if uid != want {
		return fmt.Errorf("the connection is from user %d, and this port is only for user %d", uid, want)
	}
	return nil
}
