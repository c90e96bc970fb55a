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

func forwardCommand() *cobra.Command {
	return sessionCommand("forward ID [[ADDRESS:]LOCAL:]PORT", "Forward a local TCP port to one of the session's", 1, func(ctx context.Context, s *carrel.Session, args []string) error {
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
		return serveLocally(ctx, local, func() (*tunnel.Conn, error) { return s.Dial(ctx, port) })
	})
}

// serveLocally prints the address that it listens on, and joins each connection to a tunnel of its own. It runs until ctx ends.
func serveLocally(ctx context.Context, address string, dial func() (*tunnel.Conn, error)) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	fmt.Println(listener.Addr())
	for {
		conn, err := listener.(*net.TCPListener).AcceptTCP()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			remote, err := dial()
			if err != nil {
				fmt.Fprintln(os.Stderr, "carrel:", printable(err.Error(), ""))
				return
			}
			defer remote.Close()
			_ = tunnel.Join(conn, remote) // The client sees its connection end.
		}()
	}
}
