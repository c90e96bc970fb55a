package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"

	"github.com/carrel-vm/carrel/cmd/carrel/sshserver"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// hostSuffix makes a host name of a session's.
const hostSuffix = ".carrel"

func sshCommand() *cobra.Command {
	var stdio, config bool
	var user string
	cmd := &cobra.Command{
		Use:   "ssh [USER@]ID [SSH-OPTION...] [CMD...]",
		Short: "Run ssh to a session, which needs no sshd",
		RunE: func(cmd *cobra.Command, args []string) error {
			if config {
				return printSSHConfig()
			}
			if err := arguments(1, -1)(cmd, args); err != nil {
				return err
			}
			id := args[0]
			if name, rest, hasUser := strings.Cut(id, "@"); hasUser {
				user, id = name, rest
			}
			id = strings.TrimSuffix(id, hostSuffix)
			if err := proto.CheckName("session", id); err != nil {
				return err
			}
			if stdio {
				return serveSSH(cmd.Context(), id)
			}
			return runSSH(cmd.Context(), user, id, args[1:])
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.BoolVar(&stdio, "stdio", false, "be the server, on standard input and output, for ssh's ProxyCommand")
	flags.BoolVar(&config, "config", false, "print the lines for ~/.ssh/config that make ID.carrel a host")
	flags.StringVarP(&user, "user", "l", sshserver.DefaultUser, "log in as this user; the default stands for the image's")
	return cmd
}

// sshOptions are those that lead ssh to this program. The connection is a pipe, so there is no host whose key to check.
func sshOptions() ([]string, error) {
	program, err := os.Executable()
	if runtime.GOOS == "windows" {
		program = `"` + program + `"`
	} else {
		program = "'" + strings.ReplaceAll(program, "'", `'\''`) + "'"
	}
	return []string{
		"ProxyCommand " + strings.ReplaceAll(program, "%", "%%") + " ssh --stdio %n",
		"StrictHostKeyChecking no",
		"UserKnownHostsFile " + os.DevNull,
		"LogLevel ERROR",
	}, err
}

func printSSHConfig() error {
	options, err := sshOptions()
	if err != nil {
		return err
	}
	fmt.Printf("Host *%s\n  User %s\n  %s\n", hostSuffix, sshserver.DefaultUser, strings.Join(options, "\n  "))
	return nil
}

func runSSH(ctx context.Context, user, id string, more []string) error {
	options, err := sshOptions()
	if err != nil {
		return err
	}
	args := []string{"-l", user}
	for _, option := range options {
		args = append(args, "-o", option)
	}
	client := exec.CommandContext(ctx, "ssh", append(append(args, id+hostSuffix), more...)...)
	client.Stdin, client.Stdout, client.Stderr = os.Stdin, os.Stdout, os.Stderr
	err = client.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitCode(exit.ExitCode())
	}
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("ssh is not installed here; install OpenSSH's client, or use carrel exec -it ID -- bash")
	}
	return err
}

func serveSSH(ctx context.Context, id string) error {
	c, err := carrel.FromEnv()
	if err != nil {
		return err
	}
	// Before the handshake, an error is the last thing that the person reads.
	info, err := c.Session(id).Info(ctx)
	if err != nil {
		return err
	}
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(hostKeySeed()))
	if err != nil {
		return err
	}
	return sshserver.Serve(ctx, standardStreams{Reader: os.Stdin, Writer: os.Stdout}, key, c.Session(info.ID))
}

// hostKeySeed is the same each time if it can be kept, for the clients that remember a host's key.
func hostKeySeed() []byte {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // It never fails.
	dir, err := os.UserConfigDir()
	if err != nil {
		return seed
	}
	path := filepath.Join(dir, "carrel", "ssh_host_key")
	if kept, err := os.ReadFile(path); err == nil && len(kept) == len(seed) {
		return kept
	}
	if os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = os.WriteFile(path, seed, 0o600) // This connection works without it.
	}
	return seed
}

// standardStreams has as much of a connection as an SSH server uses.
type standardStreams struct {
	io.Reader
	io.Writer
	unusedConn
}

type unusedConn struct{ net.Conn }

func (standardStreams) Close() error         { return os.Stdout.Close() }
func (standardStreams) LocalAddr() net.Addr  { return &net.UnixAddr{} }
func (standardStreams) RemoteAddr() net.Addr { return &net.UnixAddr{} }
