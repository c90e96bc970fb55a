package sameuser

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// connect returns both ends of a connection on loopback.
func connect(t *testing.T) (client *net.TCPConn, accepted net.Conn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	client, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	accepted, err = listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), accepted.Close() })
	return client, accepted
}

func TestOnlyTheSameUsersConnectionPasses(t *testing.T) {
	client, accepted := connect(t)
	require.NoError(t, Check(accepted))
	require.ErrorContains(t, check(accepted, os.Geteuid()+1), "this port is only for user")
	require.NoError(t, client.CloseWrite())
	require.NoError(t, Check(accepted))
}

func TestAConnectionThatWasClosedIsNotTakenForRoots(t *testing.T) {
	client, accepted := connect(t)
	require.NoError(t, client.Close())
	require.Error(t, check(accepted, 0))
}

func TestAListenerOnThePeersPortIsNotTakenForThePeer(t *testing.T) {
	client, accepted := connect(t)
	require.NoError(t, client.SetLinger(0))
	require.NoError(t, client.Close())
	listener, err := net.ListenTCP("tcp", accepted.RemoteAddr().(*net.TCPAddr))
	require.NoError(t, err)
	defer listener.Close()
	require.ErrorIs(t, Check(accepted), errNoSocket)
}
