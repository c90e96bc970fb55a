// Package sshserver speaks SSH to one client, and turns what it asks into calls of Carrel's API. The guest so needs no
// sshd, and the policy and the journal see each command, file and port.
//
// It runs on the client's own machine, at the other end of a pipe. The API's token is the only credential, so it asks the
// client for none.
package sshserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tunnel"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// DefaultUser stands for the image's own user.
const DefaultUser = "carrel"

type server struct {
	session *carrel.Session
	// user is empty for the image's.
	user string
}

// Serve answers a client until it leaves.
func Serve(ctx context.Context, client net.Conn, hostKey ssh.Signer, session *carrel.Session) error {
	settings := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: "SSH-2.0-Carrel"}
	settings.AddHostKey(hostKey)
	conn, channels, requests, err := ssh.NewServerConn(client, settings)
	if err != nil {
		return fmt.Errorf("the SSH handshake: %w", err)
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// This refuses forwarding from the guest to the client, which would be a way round the egress rules.
	workers.Go(func() { ssh.DiscardRequests(requests) })
	s := server{session, accountFor(ctx, session, conn.User())}
	for channel := range channels {
		workers.Go(func() { s.open(ctx, channel) })
	}
	return nil
}

// accountFor takes a name that the guest lacks to mean the image's user, since ssh sends the local one unasked.
func accountFor(ctx context.Context, session *carrel.Session, name string) string {
	if name == DefaultUser {
		return ""
	}
	if result, err := session.Exec(ctx, proto.Exec{Argv: []string{"id", "--", name}}); err == nil && result.ExitCode != 0 {
		return ""
	}
	return name
}

func (s server) open(ctx context.Context, request ssh.NewChannel) {
	switch request.ChannelType() {
	case "session":
		if channel, requests, err := request.Accept(); err == nil {
			s.serveSession(ctx, channel, requests)
		}
	case "direct-tcpip":
		if err := s.forward(ctx, request); err != nil {
			_ = request.Reject(ssh.ConnectionFailed, err.Error()) // The client may have gone.
		}
	default:
		_ = request.Reject(ssh.UnknownChannelType, "Carrel does not serve this") // The client may have gone.
	}
}

// forward joins a channel to a port of the guest. It returns an error only if it has not accepted the channel.
func (s server) forward(ctx context.Context, request ssh.NewChannel) error {
	var target struct {
		Host     string
		Port     uint32
		From     string
		FromPort uint32
	}
	if err := ssh.Unmarshal(request.ExtraData(), &target); err != nil {
		return err
	}
	address, _ := netip.ParseAddr(target.Host) // A name gives an address that is not loopback.
	if !address.IsLoopback() && !strings.EqualFold(target.Host, "localhost") {
		return fmt.Errorf("only the session's own ports are forwarded; give localhost, not %s", proto.Quote(target.Host))
	}
	port, err := s.session.Dial(ctx, int(target.Port))
	if err != nil {
		return err
	}
	defer port.Close()
	channel, requests, err := request.Accept()
	if err != nil {
		return nil // The client has gone.
	}
	defer channel.Close()
	defer context.AfterFunc(ctx, func() { _ = port.Close() })()
	go ssh.DiscardRequests(requests) // It ends with the channel.
	_ = tunnel.Join(channel, port)   // The client sees its connection end.
	return nil
}

// complain tells the person what went wrong. On a terminal a line needs both its ends.
func complain(to io.Writer, message any) { fmt.Fprintf(to, "carrel: %v\r\n", message) }
