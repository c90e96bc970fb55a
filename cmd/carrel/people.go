package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tunnel"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func peopleCommands() []*cobra.Command {
	return []*cobra.Command{viewCommand(), vncCommand(), linksCommand(), revokeCommand(), controlCommand(), exportCommand(), recordingCommand()}
}

func viewCommand() *cobra.Command {
	var request proto.CreateLink
	var ttl time.Duration
	var manage bool
	cmd := clientCommand("view [ID]", "Print a link that opens a session in a browser, or with no ID all of them", 0, 1, func(ctx context.Context, c *carrel.Client, args []string) (err error) {
		var link proto.Link
		request.TTLSeconds = seconds(ttl)
		if manage {
			request.Access = proto.AccessManage
		}
		if len(args) > 0 {
			link, err = c.Session(args[0]).Link(ctx, request)
		} else if request != (proto.CreateLink{}) {
			err = errors.New("--ttl, --view-only and --manage are for a link to one session; give its ID")
		} else {
			link, err = c.Invite(ctx)
		}
		if err == nil {
			fmt.Println(link.URL)
		}
		return err
	})
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "how long the link works (default 8h)")
	cmd.Flags().BoolVar(&request.ViewOnly, "view-only", false, "allow only watching")
	cmd.Flags().BoolVar(&manage, "manage", false, "also allow pause, snapshot, fork and restore")
	cmd.MarkFlagsMutuallyExclusive("view-only", "manage")
	return cmd
}

func vncCommand() *cobra.Command {
	var listen string
	var viewOnly, takeOver bool
	cmd := sessionCommand("vnc ID", "Serve a session's screen to VNC clients, and print the address and a password", 0, func(ctx context.Context, s *carrel.Session, _ []string) error {
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		info, err := s.Info(ctx)
		if err != nil {
			return err
		}
		// Its clients are people, so they act under a link of their own, which ends with this command.
		s.ID = info.ID
		link, err := s.Link(ctx, proto.CreateLink{ViewOnly: viewOnly, TTLSeconds: seconds(7 * 24 * time.Hour)})
		if err != nil {
			return err
		}
		defer func() { _ = s.Revoke(context.WithoutCancel(ctx), link.ID) }() // The session may have gone.
		person := s.As(link)
		if takeOver {
			if err := person.TakeOver(ctx); err != nil {
				return err
			}
			defer func() { _ = person.HandBack(context.WithoutCancel(ctx), false) }() // The end of the link does so too.
		}
		listener, err := listenLocally(ctx, listen)
		if err != nil {
			return err
		}
		password := newVNCPassword()
		fmt.Println("password:", password)
		return serveTunnels(ctx, listener, func(client net.Conn) (*tunnel.Conn, error) {
			return admitVNCClient(ctx, client, password, person)
		})
	})
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:5900", "the address to listen on")
	cmd.Flags().BoolVar(&viewOnly, "view-only", false, "allow no mouse or keyboard")
	cmd.Flags().BoolVar(&takeOver, "take-over", false, "keep the agent out until this command ends")
	cmd.MarkFlagsMutuallyExclusive("view-only", "take-over")
	return cmd
}

// vncPasswordTimeout is long enough for a person to find the password and type it.
const vncPasswordTimeout = 5 * time.Minute

// admitVNCClient opens the session's screen for a client, once that has given the password.
func admitVNCClient(ctx context.Context, client net.Conn, password string, s *carrel.Session) (*tunnel.Conn, error) {
	timeout := time.AfterFunc(vncPasswordTimeout, func() { _ = client.Close() })
	err := authenticateVNCClient(client, password)
	timeout.Stop()
	if err != nil {
		return nil, err
	}
	screen, err := s.VNC(ctx)
	if err != nil {
		return nil, err
	}
	if err := greetVNCServer(screen); err != nil {
		_ = screen.Close() // The first error says more.
		return nil, err
	}
	return screen, nil
}

func linksCommand() *cobra.Command {
	var l listing
	return l.on(sessionCommand("links ID", "List a session's links and previews", 0, func(ctx context.Context, s *carrel.Session, _ []string) error {
		links, err := s.Links(ctx)
		if err != nil {
			return err
		}
		return list(&l, links, "LINK ACCESS EXPIRES", func(link proto.IssuedLink) []any { return []any{link.ID, link.Access, age(link.ExpiresAt)} })
	}))
}

func revokeCommand() *cobra.Command {
	var signIns bool
	cmd := clientCommand("revoke ID [LINK...]", "End some of a session's links and previews, or all", 0, -1, func(ctx context.Context, c *carrel.Client, args []string) error {
		switch {
		case signIns != (len(args) == 0):
			return errors.New("usage: carrel revoke ID [LINK...], or carrel revoke --sign-ins")
		case signIns:
			return c.SignOutAll(ctx)
		case len(args) == 1:
			return c.Session(args[0]).RevokeAll(ctx)
		}
		return each(args[1:], func(link string) error { return c.Session(args[0]).Revoke(ctx, link) })
	})
	cmd.Flags().BoolVar(&signIns, "sign-ins", false, "sign every browser out of the app")
	return cmd
}

func controlCommand() *cobra.Command {
	var reason string
	var takeBack bool
	var wait time.Duration
	cmd := sessionCommand("control ID", "Say who is driving a session, ask for a person, or take it back", 0, func(ctx context.Context, s *carrel.Session, _ []string) (err error) {
		if takeBack {
			err = errors.Join(s.HandBack(ctx, true), s.WithdrawHelp(ctx))
		} else if reason != "" {
			_, err = s.AskForHelp(ctx, proto.AskForHelp{Reason: reason})
		}
		if err != nil {
			return err
		}
		control, err := s.Control(ctx, wait)
		if err != nil {
			return err
		}
		return printJSON(control)
	})
	cmd.Flags().StringVar(&reason, "ask", "", "ask for a person, with this reason")
	cmd.Flags().DurationVar(&wait, "wait", 0, "wait this long for no person to have control or be wanted")
	cmd.Flags().BoolVar(&takeBack, "take-back", false, "end a takeover, and any request for one")
	cmd.MarkFlagsMutuallyExclusive("ask", "take-back")
	return cmd
}
