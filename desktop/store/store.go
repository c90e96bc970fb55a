// Package store is the server's SQLite database: its schema, and the records of sessions.
package store

import (
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/carrel-vm/carrel/proto"
)

// A migration, once released, never changes. The schema's version is how many have run.
//
//go:embed migrations/*.sql
var migrations embed.FS

// DB is the database. A commit survives the server's death at once, and a power cut after Sync.
type DB struct{ *sql.DB }

// Open opens or creates the database, and brings its schema up to date.
func Open(ctx context.Context, path string) (*DB, error) {
	// Records hold sessions' environment values. SQLite gives its other files the mode of this one.
	file, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Close(); err != nil {
		return nil, err
	}
	address := url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)"}
	handle, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, err
	}
	// SQLite has one writer at a time, and queueing here is cheaper than its retries.
	handle.SetMaxOpenConns(1)
	db := &DB{handle}
	if err := db.migrate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), handle.Close())
	}
	return db, nil
}

func (db *DB) migrate(ctx context.Context) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	var version int
	if err := db.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	if version > len(files) {
		return fmt.Errorf("its schema is version %d, and this Carrel knows up to %d; upgrade Carrel", version, len(files))
	}
	for i, file := range files[version:] {
		script, err := migrations.ReadFile("migrations/" + file.Name())
		if err != nil {
			return err
		}
		err = db.transact(ctx, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, fmt.Sprintf("%s\nPRAGMA user_version = %d;", script, version+i+1))
			return err
		})
		if err != nil {
			return fmt.Errorf("migration %s: %w", file.Name(), err)
		}
	}
	return nil
}

func (db *DB) transact(ctx context.Context, do func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := do(tx); err != nil {
		_ = tx.Rollback() // SQLite may have done so itself.
		return Explain(err)
	}
	return Explain(tx.Commit())
}

// Explain gives a full disk its code.
func Explain(err error) error {
	var failure *sqlite.Error
	if errors.As(err, &failure) && failure.Code()&0xff == sqlite3.SQLITE_FULL {
		return proto.Errorf(proto.NoCapacity, "the host's disk is full: %v", err)
	}
	return err
}

// Sync makes every commit so far survive a power cut.
func (db *DB) Sync(ctx context.Context) error {
	_, err := db.ExecContext(ctx, "PRAGMA wal_checkpoint(FULL)")
	return Explain(err)
}

// PutSessions stores records by session id, all or none.
func (db *DB) PutSessions(ctx context.Context, records map[string]any) error {
	return db.transact(ctx, func(tx *sql.Tx) error {
		for id, record := range records {
			data, err := json.Marshal(record)
			if err != nil {
				return err
			}
			if _, err := tx.ExecContext(ctx, "INSERT OR REPLACE INTO sessions VALUES (?, ?)", id, string(data)); err != nil {
				return err
			}
		}
		return nil
	})
}

// DeleteSession removes a record.
func (db *DB) DeleteSession(ctx context.Context, id string) error {
	_, err := db.ExecContext(ctx, "DELETE FROM sessions WHERE id = ?", id)
	return Explain(err)
}

// DeleteLeftovers removes what was kept for a session that has ended.
func (db *DB) DeleteLeftovers(ctx context.Context, id string) error {
	_, err := db.ExecContext(ctx, "DELETE FROM ledger WHERE session = ?1; DELETE FROM frames WHERE session = ?1", id)
	return Explain(err)
}

// Sweep removes what was kept for sessions that have no record.
func (db *DB) Sweep(ctx context.Context) error {
	const orphaned = " WHERE session NOT IN (SELECT id FROM sessions);"
	_, err := db.ExecContext(ctx, "DELETE FROM ledger"+orphaned+"DELETE FROM frames"+orphaned)
	return Explain(err)
}

// Sessions reads every record.
func Sessions[Record any](ctx context.Context, db *DB) ([]Record, error) {
	rows, err := db.QueryContext(ctx, "SELECT id, record FROM sessions")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var records []Record
	for rows.Next() {
		var id string
		var data []byte
		var record Record
		if err := errors.Join(rows.Scan(&id, &data), json.Unmarshal(data, &record)); err != nil {
			return nil, fmt.Errorf("read session %s: %w", id, err)
		}
		records = append(records, record)
	}
	return records, rows.Err()
}
