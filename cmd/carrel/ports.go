package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tunnel"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/sdk/go/sameuser"
)

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("a port is a number from 1 to 65535, not %q", text)
	}
	return int(port), nil
}

func previewCommand() *cobra.Command {
	var ttl time.Duration
	cmd := sessionCommand("preview ID PORT", "Print a URL that opens a web app of the session's", 1, func(ctx context.Context, s *carrel.Session, args []string) error {
		port, err := parsePort(args[0])
		if err != nil {
			return err
		}
		link, err := s.Preview(ctx, proto.CreatePreview{Port: port, TTLSeconds: seconds(ttl)})
		if err == nil {
			fmt.Println(link.URL)
		}
		return err
	})
	cmd.Flags().DurationVar(&ttl, "ttl", 8*time.Hour, "how long the URL works")
	return cmd
}

const anyUserUsage = "take connections from every user of this machine; on Linux the default is only yours"

func forwardCommand() *cobra.Command {
	var anyUser bool
	cmd := sessionCommand("forward ID [[ADDRESS:]LOCAL:]PORT", "Forward a local TCP port to one of the session's", 1, func(ctx context.Context, s *carrel.Session, args []string) error {
		local, remote := args[0], args[0]
		if at := strings.LastIndex(local, ":"); at >= 0 {
			local, remote = local[:at], local[at+1:]
		}
		port, err := parsePort(remote)
		if err != nil {
			return err
		}
		if !strings.Contains(local, ":") {
			local = "127.0.0.1:" + local
		}
		if _, err := s.Info(ctx); err != nil {
			return err
		}
		listener, err := listenLocally(ctx, local)
		if err != nil {
			return err
		}
		// Other machines cannot say who their user is, so naming an address that they reach opens the port.
		if !anyUser && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
			fmt.Fprintln(os.Stderr, "carrel: whoever can reach this address can use the port")
			anyUser = true
		}
		return serveTunnels(ctx, listener, func(conn net.Conn) (*tunnel.Conn, error) {
			if !anyUser {
				if err := sameuser.Check(conn); err != nil {
					return nil, fmt.Errorf("%w; --any-user takes every connection", err)
				}
			}
			return s.Dial(ctx, port)
		})
	})
	cmd.Flags().BoolVar(&anyUser, "any-user", false, anyUserUsage)
	return cmd
}

// listenLocally listens, and prints the address.
func listenLocally(ctx context.Context, address string) (*net.TCPListener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	fmt.Println(listener.Addr())
	return listener.(*net.TCPListener), nil
}

// serveTunnels joins each connection to the tunnel that admit opens for it, until ctx ends. It closes the listener.
func serveTunnels(ctx context.Context, listener *net.TCPListener, admit func(net.Conn) (*tunnel.Conn, error)) error {
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.AcceptTCP()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			remote, err := admit(conn)
			if err != nil {
				fmt.Fprintln(os.Stderr, "carrel:", printable(err.Error(), ""))
				return
			}
			defer remote.Close()
			_ = tunnel.Join(conn, remote) // The client sees its connection end.
		}()
	}
}
