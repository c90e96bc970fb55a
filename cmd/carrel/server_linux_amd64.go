package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/cmd/carrel/agentfile"
	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/drivers"
	"github.com/carrel-vm/carrel/desktop/vm/firecracker"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/web"
)

// urlFile, in the state folder, says where the folder's server listens.
const urlFile = "url"

const (
	listenUsage = "the address to listen on (default 127.0.0.1:7700)"
	configUsage = "a YAML file of settings (default $CARREL_HOME/config.yaml, if it exists)"
)

func loadConfig(path string) (config.Config, error) {
	home, err := carrel.Home()
	if err != nil {
		return config.Config{}, err
	}
	return config.Load(home, path)
}

func serverCommands() []*cobra.Command {
	return []*cobra.Command{serveCommand(), doctorCommand(), gatewayCommand(), watchdogCommand()}
}

// serveFlags are the flags of serve. Most of them override a setting.
type serveFlags struct {
	configPath, listen, open string
	node, nodeIP, publicIP   string
}

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{Use: "serve", Short: "Run the server", Args: arguments(0, 0), RunE: f.run}
	flags := cmd.Flags()
	flags.StringVar(&f.configPath, "config", "", configUsage)
	flags.StringVar(&f.listen, "listen", "", listenUsage)
	flags.StringVar(&f.open, "open", "", "also open a session of this image, named after it, and print its link")
	flags.StringVar(&f.node, "node", "", "in a fleet, this node's name, in place of fleet.node")
	flags.StringVar(&f.nodeIP, "node-ip", "",
		"in a fleet, the IP address at which the others reach fleet.listen's port")
	flags.StringVar(&f.publicIP, "webrtc-ip", "",
		"the IP address that browsers are told for video, in place of webrtc.public_address")
	return cmd
}

func (f *serveFlags) run(cmd *cobra.Command, _ []string) error {
	settings, err := loadConfig(f.configPath)
	if err != nil {
		return err
	}
	settings.Listen = cmp.Or(f.listen, settings.Listen)
	settings.Fleet.Node = cmp.Or(f.node, settings.Fleet.Node)
	settings.WebRTC.PublicAddress = cmp.Or(f.publicIP, settings.WebRTC.PublicAddress)
	if f.nodeIP != "" {
		_, port, _ := net.SplitHostPort(settings.Fleet.Listen) // The configuration has been checked.
		settings.Fleet.Address = net.JoinHostPort(f.nodeIP, port)
	}
	return runServer(cmd.Context(), settings, settings.Telemetry.Level(), f.openAndWait)
}

// openAndWait opens the desktop that --open names, if any, and returns when ctx ends.
func (f *serveFlags) openAndWait(ctx context.Context, c *carrel.Client) error {
	if f.open != "" {
		if err := openDesktop(ctx, os.Stdout, c, f.open); err != nil && ctx.Err() == nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

func newLog(settings config.Config, level slog.Level) *slog.Logger {
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	if settings.Telemetry.LogFormat == "json" {
		log = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	}
	kube.LogTo(log)
	return log
}

// runServer serves for as long as meanwhile runs. A signal ends its context; a second one ends the process.
func runServer(
	ctx context.Context,
	settings config.Config,
	level slog.Level,
	meanwhile func(context.Context, *carrel.Client) error,
) (err error) {
	log := newLog(settings, level)
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	host := vm.Inspect()
	host.MayEmulate = web.AllowsEmulation(settings)
	driver, err := drivers.Open(ctx, settings, host)
	if err != nil {
		return err
	}
	lock, err := storage.Lock(settings.Home)
	if err != nil {
		return err
	}
	defer lock.Close()
	if settings.GuestAgent, err = provideAgent(ctx, settings, log); err != nil {
		return err
	}
	// Whoever has KVM and cannot open it must be told how to, and not how to do without.
	if host.CPUHasKVM() && host.Accel != proto.AccelKVM && !web.AllowsEmulation(settings) {
		return fmt.Errorf("this host has KVM, and the server cannot use it: %s", host.WhyEmulated)
	}
	listener, err := web.Listen(ctx, settings, host.Accel)
	if err != nil {
		return err
	}
	defer listener.Close()
	options := desktop.Options{Config: settings, Driver: driver, Log: log}
	role, err := openRole(ctx, &options, host.Accel)
	if err != nil {
		return err
	}
	defer role.close()
	svc, err := desktop.Open(ctx, options)
	if err != nil {
		return err
	}
	defer func() {
		stop()
		log.Info("shutting down, and pausing every session")
		err = errors.Join(err, svc.Close())
	}()
	client := &carrel.Client{}
	client.URL, client.HTTP = web.LocalClient(listener)
	if client.Token, err = carrel.ReadToken(settings.Home); err != nil {
		return err
	}
	urlPath := filepath.Join(settings.Home, urlFile)
	_ = os.WriteFile(urlPath, []byte(client.URL+"\n"), 0o600) // A full disk must not keep the server from starting.
	defer os.Remove(urlPath)
	if host.Accel != proto.AccelKVM && level <= slog.LevelInfo {
		log.Warn("VMs run under software emulation, which is slow and is not a security boundary",
			"why", host.WhyEmulated)
	}
	if settings.Driver == firecracker.Name {
		log.Warn(firecracker.Caveat)
	}
	log.Info("serving", "url", client.URL, "accel", host.Accel, "home", settings.Home)
	ctx, cancel := context.WithCancel(ctx)
	// A node goes on serving while its sessions move.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	served := make(chan error, 1)
	go func() {
		defer cancel()
		served <- web.Serve(serving, svc, listener, role.ports(svc)...)
	}()
	err = meanwhile(ctx, client)
	stop()
	role.drain(serving)
	stopServing()
	return errors.Join(err, <-served)
}

// provideAgent gives the path of the guest agent, which it builds if this carrel came without one.
func provideAgent(ctx context.Context, settings config.Config, log *slog.Logger) (string, error) {
	agent, err := agentfile.Find(settings)
	if err != nil || agent.Source == "" {
		return agent.Path, err
	}
	log.Warn("building the guest agent with go, once", "source", agent.Source)
	return agent.Path, agent.Build(ctx)
}

// withAnyServer uses the server that the environment names, or else the state folder's own, or else
// one that it runs for the purpose.
func withAnyServer(ctx context.Context, use func(context.Context, *carrel.Client) error) error {
	settings, err := loadConfig("")
	if err != nil {
		return err
	}
	client, err := carrel.FromEnv()
	if err == nil {
		err = findServer(ctx, client, settings.Home)
	}
	if err == nil {
		return use(ctx, client)
	}
	// With a token of its own, the environment means some other machine's server.
	if os.Getenv("CARREL_TOKEN") != "" {
		return err
	}
	settings.Listen = "127.0.0.1:0"
	settings.Pool = nil
	return runServer(ctx, settings, slog.LevelWarn, func(ctx context.Context, c *carrel.Client) error {
		c.Tenant = os.Getenv("CARREL_TENANT")
		return use(ctx, c)
	})
}

// findServer checks that a client's server answers. Unless the environment names a server, it first points the client
// at the state folder's own, if that has left its URL.
func findServer(ctx context.Context, client *carrel.Client, home string) error {
	ownURL, err := os.ReadFile(filepath.Join(home, urlFile))
	if err == nil && os.Getenv("CARREL_URL") == "" {
		client.URL = strings.TrimSpace(string(ownURL))
	}
	_, err = client.Server(ctx)
	return err
}
