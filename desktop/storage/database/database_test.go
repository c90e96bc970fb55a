package database

import (
	"bytes"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func open(t *testing.T) *DB {
	// The name has what a URL would take for its own.
	db, err := Open(t.Context(), filepath.Join(t.TempDir(), "my db?#%41"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func stored(t *testing.T, db *DB) []Record {
	records, err := db.Sessions(t.Context())
	require.NoError(t, err)
	return records
}

func TestOnlyItsOwnerCanReadTheDatabase(t *testing.T) {
	db := open(t)
	for _, suffix := range []string{"", "-wal", "-shm"} {
		info, err := os.Stat(db.path + suffix)
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode(), suffix)
	}
}

func TestALaterReleasesDatabaseIsRefused(t *testing.T) {
	db := open(t)
	_, err := db.ExecContext(t.Context(), "PRAGMA user_version = 999")
	require.NoError(t, err)
	_, err = Open(t.Context(), db.path)
	require.ErrorContains(t, err, "upgrade Carrel")
}

func TestAFailedTransactionChangesNothing(t *testing.T) {
	db := open(t)
	failure := errors.New("failure")
	err := db.Transact(t.Context(), func(tx *sql.Tx) error {
		_, err := tx.ExecContext(t.Context(), "INSERT INTO sessions VALUES ('a', '{}')")
		require.NoError(t, err)
		return failure
	})
	require.ErrorIs(t, err, failure)
	require.Empty(t, stored(t, db))
}

func TestAFullDiskIsCalledSoAndLosesNothing(t *testing.T) {
	db := open(t)
	kept := Record{"a", []byte("kept")}
	require.NoError(t, db.PutSessions(t.Context(), kept))
	// SQLite takes this to mean the size that the file has.
	_, err := db.ExecContext(t.Context(), "PRAGMA max_page_count = 1")
	require.NoError(t, err)

	err = db.PutSessions(t.Context(), Record{"a", make([]byte, 1<<20)})
	require.Equal(t, proto.NoCapacity, proto.CodeOf(err))
	require.Equal(t, []Record{kept}, stored(t, db))
}

func TestAScrubLeavesNoCopyOfWhatWasDeleted(t *testing.T) {
	db := open(t)
	private := []byte("something private")
	onDisk := func() bool {
		for _, suffix := range []string{"", "-wal"} {
			data, err := os.ReadFile(db.path + suffix)
			require.NoError(t, err)
			if bytes.Contains(data, private) {
				return true
			}
		}
		return false
	}
	require.NoError(t, db.PutSessions(t.Context(), Record{"a", private}))
	require.NoError(t, db.DeleteSession(t.Context(), "a"))
	require.True(t, onDisk())
	require.NoError(t, db.Scrub(t.Context()))
	require.False(t, onDisk())
}

func TestASweepTakesOnlyWhatHasNoSession(t *testing.T) {
	db, ctx := open(t), t.Context()
	ledger := Ledger{"names": {"a.test": 7}}
	require.NoError(t, db.PutSessions(ctx, Record{"live", []byte("{}")}))
	for _, id := range []string{"live", "orphan"} {
		require.NoError(t, db.PutLedger(ctx, id, ledger))
		require.NoError(t, db.PutFrame(ctx, id, []byte("png")))
	}
	require.NoError(t, db.Sweep(ctx))

	ledgers, err := db.Ledgers(ctx)
	require.NoError(t, err)
	require.Equal(t, map[string]Ledger{"live": ledger}, ledgers)
	_, err = db.Frame(ctx, "live")
	require.NoError(t, err)
	_, err = db.Frame(ctx, "orphan")
	require.ErrorIs(t, err, sql.ErrNoRows)
}

func TestAKeyFileIsMadeOnceAndNeverEmpty(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	for _, fresh := range []string{"first", "second"} {
		key, err := KeyFile(path, func() string { return fresh })
		require.NoError(t, err)
		require.Equal(t, "first", key)
	}
	require.NoError(t, os.WriteFile(path, []byte("\r\n"), 0o600))
	_, err := KeyFile(path, nil)
	require.ErrorContains(t, err, "is empty")
}
