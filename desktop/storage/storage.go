// Package storage opens what a server keeps in its state folder. Each kind of thing has a package below this one.
package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/desktop/storage/keyring"
	"github.com/carrel-vm/carrel/desktop/storage/recording"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/proto"
)

// DatabaseFile is in the state folder.
const DatabaseFile = "carrel.db"

// Stores are the open stores of one state folder.
type Stores struct {
	DB   *database.DB
	Keys *keyring.Ring
	// Catalogue has the manifests of snapshots and pauses, Layers their files, and Bases their memory once it is loaded.
	Catalogue  *snapshot.Catalogue
	Layers     *snapshot.Layers
	Bases      *snapshot.Bases
	Volumes    *volume.Store
	Recordings *recording.Store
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
	_, err := lock.TryLockContext(ctx, 20*time.Millisecond)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf(
			"another Carrel server is using the state folder %s; stop it, or set CARREL_HOME to another folder", home)
	}
	if err != nil {
		return nil, fmt.Errorf("lock the state folder %s: %w", home, err)
	}
	return lock, nil
}

// Open opens the stores of a state folder that the caller has locked. Closing DB closes them all.
func Open(ctx context.Context, settings config.Config) (*Stores, error) {
	db, err := database.Open(ctx, filepath.Join(settings.Home, DatabaseFile))
	if err != nil {
		return nil, err
	}
	s := &Stores{DB: db}
	if err := s.openFiles(ctx, settings); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

func (s *Stores) openFiles(ctx context.Context, settings config.Config) (err error) {
	home := settings.Home
	if s.Keys, err = keyring.Open(ctx, settings.MasterKeyFile, s.DB); err != nil {
		return err
	}
	if s.Volumes, err = volume.Open(ctx, filepath.Join(home, "volumes"), s.DB, s.Keys); err != nil {
		return fmt.Errorf("open the volumes: %w", err)
	}
	if s.Layers, err = snapshot.OpenLayers(filepath.Join(home, "layers")); err != nil {
		return fmt.Errorf("open the layers: %w", err)
	}
	if s.Catalogue, err = snapshot.OpenCatalogue(filepath.Join(home, "snapshots"), s.Layers, s.Keys); err != nil {
		return fmt.Errorf("open the snapshots: %w", err)
	}
	s.Bases = snapshot.NewBases(s.Layers)
	s.Recordings = &recording.Store{
		Dir:      filepath.Join(home, "recordings"),
		MaxBytes: int64(settings.Limits.RecordingMB) << 20,
		Key:      s.Keys.Key,
	}
	return nil
}

// PutToRest syncs the snapshots and encrypts the layers, once nothing runs on them. What fails is logged.
func (s *Stores) PutToRest(log *slog.Logger) {
	s.Bases.Trim()
	for _, entry := range s.Catalogue.List(func(e *snapshot.Entry) bool { return !e.Durable && e.Err == nil }) {
		if err := s.Catalogue.Sync(entry.ID); err != nil {
			log.Warn("a snapshot could not be synced", "snapshot", entry.ID, "error", err)
		}
	}
	if err := s.Layers.Rest(s.Layers.Idle(0)...); err != nil {
		log.Warn("some layers could not be stored as they should be", "error", err)
	}
}

// SyncSnapshot makes a new snapshot outlast a power cut, with the key that is in the database. If it cannot, the
// snapshot is removed.
func (s *Stores) SyncSnapshot(id string) error {
	if err := errors.Join(s.Catalogue.Sync(id), s.DB.Flush()); err != nil {
		return fmt.Errorf("the snapshot could not be synced, and is not kept: %w", errors.Join(err, s.Catalogue.Remove(id)))
	}
	return nil
}

// VolumesSize is the size of the volumes of a tenant, or with a session of those that it wrote.
func (s *Stores) VolumesSize(tenant, session string) (bytes int64) {
	chosen := func(v *volume.Version) bool { return v.Tenant == tenant && (session == "" || v.Session == session) }
	for _, v := range s.Volumes.List(chosen) {
		bytes += v.SizeBytes
	}
	return bytes
}

// ExplainFullDisk gives the error of a full disk on the host its code. Any other error comes back as it is.
func ExplainFullDisk(err error) error {
	if proto.CodeOf(err) != proto.Internal {
		return err
	}
	// QEMU reports one only in words.
	saysSo := strings.Contains(err.Error(), "No space left on device")
	if saysSo || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return proto.Errorf(proto.NoCapacity, "the host's disk is full; delete sessions or snapshots: %v", err)
	}
	return err
}
