// Package desktop runs sessions: their lifecycle, the warm pool, and the one road that every
// operation takes to a guest.
package desktop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/auth/approval"
	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/secrets"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/journal/idempotency"
	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/desktop/storage/keyring"
	"github.com/carrel-vm/carrel/desktop/storage/recording"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// Options are what a Service is made of. All are required.
type Options struct {
	Config config.Config
	Driver vm.Driver
	Log    *slog.Logger
}

// Service is the sessions of one state folder. Callers reach them through a Caller.
type Service struct {
	Options
	keys       *identity.Keys
	db         *database.DB
	ring       *keyring.Ring
	replies    *idempotency.Store
	tenants    tenants
	meters     *budget.Meters
	desk       approval.Queue
	hooks      []approval.Hook
	volumes    *volume.Store
	telemetry  *telemetry.Telemetry
	journal    *journal.Journal
	vault      *secrets.Vault
	network    *egress.Network
	layers     *snapshot.Layers
	catalogue  *snapshot.Catalogue
	bases      *snapshot.Bases
	gate       *capacity.Gate
	library    *images.Library
	templates  *templates
	pool       *pool
	recordings *recording.Store
	fleet      *member
	spares     spares
	// hostMemoryMB bounds the memory of one session.
	hostMemoryMB int

	// ctx ends when the service begins to close.
	ctx     context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*session
	// registering has those whose records are being written.
	registering map[string]*session
}

// Lock takes a state folder for this process, until it is closed or the process ends.
func Lock(home string) (io.Closer, error) {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(home, "lock"))
	// A child that a dying server was starting shares the lock for a moment.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another Carrel server is using the state folder %s; stop it, or set CARREL_HOME to another folder", home)
	} else if err != nil {
		return nil, err
	}
	return lock, nil
}

const databaseFile = "carrel.db"

var errShuttingDown = proto.Errorf(proto.Cancelled, "the server is shutting down")

// Open picks up the sessions that an earlier server left in the state folder, which the caller has locked.
func Open(ctx context.Context, options Options) (_ *Service, err error) {
	s := &Service{
		Options: options, sessions: map[string]*session{}, registering: map[string]*session{},
		library: &images.Library{Dir: options.Config.ImageDir, Mirror: options.Config.DebianMirror},
	}
	if err := os.MkdirAll(s.vmDir(""), 0o700); err != nil {
		return nil, err
	}
	s.ctx, s.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := s.openParts(ctx); err != nil {
		s.halt()
		s.fleet.end()
		return nil, errors.Join(err, s.closeParts())
	}
	s.spawn(func() { s.catalogue.KeepSynced(s.ctx, s.Log) })
	s.spawn(func() { s.layers.KeepEncrypted(s.ctx, s.Log) })
	s.spawn(s.pool.keepFull)
	s.spawn(s.keepMetering)
	s.spawn(s.keepRoom)
	if s.spawn(s.keepRetention); s.fleet != nil {
		s.fleet.begin()
	}
	return s, nil
}

func (s *Service) openParts(ctx context.Context) (err error) {
	home := s.Config.Home
	measure := func() (capacity.Usage, error) { return capacity.Measure(home) }
	usage, err := measure()
	if err != nil {
		return err
	}
	s.hostMemoryMB = usage.TotalMemory
	if s.fleet, err = s.join(ctx); err != nil {
		return err
	}
	if err := s.openRecords(ctx); err != nil {
		return err
	}
	if s.network, err = egress.Open(home, s.Config.Egress); err != nil {
		return err
	}
	if s.layers, err = snapshot.OpenLayers(filepath.Join(home, "layers")); err != nil {
		return err
	}
	if s.catalogue, err = snapshot.OpenCatalogue(filepath.Join(home, "snapshots"), s.layers, s.ring); err != nil {
		return err
	}
	if s.templates, err = newTemplates(s); err != nil {
		return err
	}
	if s.pool, err = newPool(s); err != nil {
		return err
	}
	s.bases = snapshot.NewBases(s.layers)
	s.bases.Reserve = s.reserveMemory
	s.gate = capacity.NewGate(s.Config.Capacity, measure, func() bool { return s.pool.evict() || s.dropSparesAndBases() })
	if s.fleet != nil {
		if err := s.fleet.start(ctx); err != nil {
			return err
		}
	}
	return s.recover(context.WithoutCancel(ctx))
}

// openRecords opens the database, and all that is kept in it or under its keys.
func (s *Service) openRecords(ctx context.Context) (err error) {
	settings, home := s.Config, s.Config.Home
	if s.telemetry, err = telemetry.Open(ctx, settings.Telemetry.OTLPEndpoint, s.Log); err != nil {
		return err
	} else if s.hooks, err = approval.OpenHooks(settings.Webhooks); err != nil {
		return err
	} else if s.db, err = database.Open(ctx, filepath.Join(home, databaseFile)); err != nil {
		return err
	} else if s.ring, err = keyring.Open(ctx, settings.MasterKeyFile, s.db); err != nil {
		return err
	} else if s.keys, err = identity.Load(ctx, settings, s.db); err != nil {
		return err
	} else if s.journal, err = journal.Open(ctx, journal.Options{Home: home, DB: s.db, Ring: s.ring, Log: s.Log, SyncAlways: settings.Journal.Sync == config.SyncAlways, Node: settings.Fleet.Node}); err != nil {
		return err
	} else if s.replies, err = idempotency.Open(ctx, s.db, s.ring, int64(settings.Journal.RepliesMB)<<20); err != nil {
		return err
	} else if s.vault, err = secrets.Open(ctx, home, s.db); err != nil {
		return err
	} else if s.meters, err = budget.Open(ctx, s.db); err != nil {
		return err
	} else if s.volumes, err = volume.Open(ctx, filepath.Join(home, "volumes"), s.db, s.ring); err != nil {
		return err
	}
	s.recordings = &recording.Store{Dir: filepath.Join(home, "recordings"), MaxBytes: int64(settings.Limits.RecordingMB) << 20, Key: s.ring.Key}
	if err := s.recordings.AdoptPlain(func(session string) error { _, err := s.ring.For(proto.DefaultTenant, session); return err }); err != nil {
		s.Log.Warn("some recordings are left as they were, and are not listed", "error", err)
	}
	return s.loadTenants(ctx)
}

// spawn runs background work that Close waits for. It refuses once the service is closing.
func (s *Service) spawn(work func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.workers.Go(work)
	}
	return s.ctx.Err() == nil
}

func (s *Service) halt() {
	s.mu.Lock()
	s.stop(errShuttingDown)
	s.mu.Unlock()
	s.workers.Wait()
}

// Close pauses every session. One that cannot be paused is left running, for the next server to adopt.
// Callers must have finished.
func (s *Service) Close() error {
	s.halt()
	s.pool.drain()
	var pauses errgroup.Group
	pauses.SetLimit(runtime.GOMAXPROCS(0))
	for _, session := range s.all() {
		pauses.Go(session.shutDown)
	}
	err := pauses.Wait()
	if s.fleet != nil {
		s.fleet.leave(!slices.ContainsFunc(s.all(), func(session *session) bool { return session.record().State == proto.Running }))
	}
	s.templates.unload(func(string) bool { return true })
	s.bases.Trim()
	for _, entry := range s.catalogue.List(func(e *snapshot.Entry) bool { return !e.Durable && e.Err == nil }) {
		if err := s.catalogue.Sync(entry.ID); err != nil {
			s.Log.Warn("a snapshot could not be synced", "snapshot", entry.ID, "error", err)
		}
	}
	if err := errors.Join(s.layers.Rest(s.layers.Idle(0)...), s.meters.Store(context.Background())); err != nil {
		s.Log.Warn("some layers or counts could not be stored as they should be", "error", err)
	}
	return errors.Join(err, s.closeParts())
}

func (s *Service) closeParts() error {
	if s.telemetry.Close(); s.db == nil {
		return nil
	}
	if s.journal != nil {
		if err := s.journal.Close(); err != nil {
			s.Log.Warn("the journal's heads could not be stored", "error", err)
		}
	}
	return s.db.Close()
}

func (s *Service) vmDir(name string) string { return filepath.Join(s.Config.Home, "vms", name) }

// Accel is how this server runs VMs.
func (s *Service) Accel() string { return s.Driver.Hardware(proto.Shape{}).Accel }
