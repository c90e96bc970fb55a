// Package desktop is the operations that a server offers. Each is a method of a Caller or a Handle, and does three
// things: it validates its request, has package auth authorize and journal it, and calls the
// package that does the work.
package desktop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/secrets"
	"github.com/carrel-vm/carrel/desktop/erasure"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/desktop/template"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/internal/background"
)

// Options are what a Service is made of.
type Options struct {
	Config config.Config
	Driver vm.Driver
	Log    *slog.Logger
	// Join makes the server a node of a fleet. Without it the server runs alone. It is called before the state folder is
	// read, when only the Options, Background and Library of the Core are set.
	Join func(context.Context, *Core) (Membership, error)
}

// Service is the server of one state folder, as its front doors see it. They reach sessions only through a Caller.
type Service struct {
	Config config.Config
	Log    *slog.Logger
	core   *Core
}

// Core is the parts of a server. Only the operations here, and a fleet's node, have it.
type Core struct {
	Options
	Background *background.Group
	Library    *images.Library

	Telemetry *telemetry.Telemetry
	Stores    *storage.Stores
	Journal   *journal.Journal
	Vault     *secrets.Vault
	Pipeline  *auth.Pipeline
	Host      *instance.Host
	Templates *template.Store
	Sessions  *session.Manager
	Eraser    *erasure.Eraser

	membership Membership
	seams      Seams
}

// Open picks up the sessions that an earlier server left in the state folder, which the caller has locked.
func Open(ctx context.Context, options Options) (*Service, error) {
	c := &Core{
		Options:    options,
		Background: background.NewGroup(ctx),
		Library:    &images.Library{Dir: options.Config.ImageDir, Mirror: options.Config.DebianMirror},
		Eraser:     &erasure.Eraser{},
	}
	c.membership = &alone{core: c}
	if err := c.open(ctx); err != nil {
		c.Background.Stop()
		c.membership.Abort()
		return nil, errors.Join(err, c.closeStores())
	}
	c.startBackground()
	c.membership.Begin()
	return &Service{Config: c.Config, Log: c.Log, core: c}, nil
}

// open goes in the order that a fleet's node needs: join, open the stores, take the lease, recover.
func (c *Core) open(ctx context.Context) error {
	if c.Join != nil {
		membership, err := c.Join(ctx, c)
		if err != nil {
			return err
		}
		c.membership = membership
	}
	if err := c.openStores(ctx); err != nil {
		return err
	}
	c.seams = c.membership.Seams()
	if err := c.openHost(); err != nil {
		return err
	}
	if err := c.openSessions(ctx); err != nil {
		return err
	}
	if err := c.membership.Start(ctx); err != nil {
		return err
	}
	return c.Sessions.Recover(context.WithoutCancel(ctx))
}

func (c *Core) openStores(ctx context.Context) (err error) {
	if c.Telemetry, err = telemetry.Open(ctx, c.Config.Telemetry.OTLPEndpoint, c.Log); err != nil {
		return err
	}
	if c.Stores, err = storage.Open(ctx, c.Config); err != nil {
		return err
	}
	c.Journal, err = journal.Open(ctx, journal.Options{
		Home:       c.Config.Home,
		DB:         c.Stores.DB,
		Ring:       c.Stores.Keys,
		Log:        c.Log,
		SyncAlways: c.Config.Journal.Sync == config.SyncAlways,
		Node:       c.Config.Fleet.Node,
	})
	if err != nil {
		return err
	}
	c.Vault, err = secrets.Open(ctx, c.Config.Home, c.Stores.DB)
	return err
}

// openHost readies what starts VMs. When memory is short, it turns to the sessions, which are opened next.
func (c *Core) openHost() error {
	measure := func() (capacity.Usage, error) { return capacity.Measure(c.Config.Home) }
	usage, err := measure()
	if err != nil {
		return fmt.Errorf("measure the host's memory and disk: %w", err)
	}
	network, err := egress.Open(c.Config.Home, c.Config.Egress)
	if err != nil {
		return err
	}
	guestAgent, err := os.ReadFile(c.Config.GuestAgent)
	if err != nil {
		return fmt.Errorf("read the guest agent: %w", err)
	}
	reserveMemory := func(ctx context.Context, bytes int64) (func(), error) { return c.Sessions.ReserveMemory(ctx, bytes) }
	c.Stores.Bases.Reserve = reserveMemory
	c.Host = &instance.Host{
		Dir:            filepath.Join(c.Config.Home, "vms"),
		Driver:         c.Driver,
		Limits:         c.Config.Limits,
		Log:            c.Log,
		Layers:         c.Stores.Layers,
		Bases:          c.Stores.Bases,
		Gate:           capacity.NewGate(c.Config.Capacity, measure, func() bool { return c.Sessions.Reclaim() }),
		Library:        c.Library,
		Network:        network,
		GuestAgent:     guestAgent,
		FixedAddresses: c.Config.FixedAddresses,
		ReserveMemory:  reserveMemory,
	}
	c.Templates = template.NewStore(template.Options{
		Host: c.Host, Cache: c.seams.Templates, Background: c.Background, HostMemoryMB: usage.TotalMemory,
	})
	return nil
}

func (c *Core) openSessions(ctx context.Context) (err error) {
	c.Sessions, err = session.NewManager(session.Options{
		Log:        c.Log,
		Background: c.Background,
		Stores:     c.Stores,
		Snapshots:  c.seams.Snapshots,
		Host:       c.Host,
		Templates:  c.Templates,
		Directory:  c.seams.Directory,
		Pool:       c.Config.Pool,
		Supervise:  c.supervise,
	})
	if err != nil {
		return err
	}
	c.Pipeline, err = auth.Open(ctx, auth.Options{
		Config:     c.Config,
		Log:        c.Log,
		Background: c.Background,
		Stores:     c.Stores,
		Journal:    c.Journal,
		Telemetry:  c.Telemetry,
		Sessions:   subjects{c},
	})
	if err != nil {
		return err
	}
	*c.Eraser = erasure.Eraser{
		Retention: c.Config.Retention,
		Log:       c.Log,
		Stores:    c.Stores,
		Snapshots: c.seams.Snapshots,
		Journal:   c.Journal,
		Pipeline:  c.Pipeline,
		Sessions:  c.Sessions,
		Templates: c.Templates,
		Library:   c.Library,
		Reach:     c.seams.Reach,
	}
	return nil
}

func (c *Core) startBackground() {
	ctx := c.Background.Context()
	c.Background.Go(func() { c.Stores.Catalogue.KeepSynced(ctx, c.Log) })
	c.Background.Go(func() { c.Stores.Layers.KeepEncrypted(ctx, c.Log) })
	c.Background.Go(func() { c.Pipeline.KeepMetering(ctx) })
	c.Background.Go(func() { c.Eraser.KeepRetention(ctx) })
	c.Sessions.Start()
}

// Close pauses every session. One that cannot be paused is left running, for the next server to adopt.
// Callers must have finished.
func (s *Service) Close() error {
	c := s.core
	c.Background.Stop()
	err := c.Sessions.Close()
	c.membership.Leave()
	c.Templates.UnloadAll()
	c.Stores.PutToRest(c.Log)
	if err := c.Pipeline.Meters.Store(context.Background()); err != nil {
		c.Log.Warn("what the budgets have counted could not be stored", "error", err)
	}
	return errors.Join(err, c.closeStores())
}

// closeStores closes those that have been opened.
func (c *Core) closeStores() error {
	c.Telemetry.Close()
	if c.Journal != nil {
		if err := c.Journal.Close(); err != nil {
			c.Log.Warn("the journal's heads could not be stored", "error", err)
		}
	}
	if c.Stores == nil {
		return nil
	}
	return c.Stores.DB.Close()
}
