//go:build !linux

package sameuser

import (
	"errors"
	"net"
)

const supported = false

func peerUID(net.Conn) (int, error) { return 0, errors.ErrUnsupported }
