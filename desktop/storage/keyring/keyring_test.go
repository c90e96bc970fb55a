package keyring

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/proto"
)

func openRing(t *testing.T) *Ring {
	dir := t.TempDir()
	db, err := database.Open(t.Context(), filepath.Join(dir, "db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	ring, err := Open(t.Context(), filepath.Join(dir, "key"), db)
	require.NoError(t, err)
	for _, session := range []string{"a", "b", "c", "d"} {
		_, err := ring.Enrol(proto.DefaultTenant, session, nil)
		require.NoError(t, err)
	}
	return ring
}

func TestOnlyWhatWasSealedForASessionAndAPurposeOpens(t *testing.T) {
	ring := openRing(t)
	sealed, err := ring.Seal("a", "frame", []byte("plain"))
	require.NoError(t, err)
	plain, err := ring.Unseal("a", "frame", sealed)
	require.NoError(t, err)
	require.Equal(t, "plain", string(plain))
	refused := func(session, purpose string, stored []byte) {
		plain, err := ring.Unseal(session, purpose, stored)
		require.Error(t, err)
		require.Empty(t, plain)
	}
	refused("b", "frame", sealed)
	refused("a", "record", sealed)
	// A confined token is whatever its sender says, so text that was never sealed must not come back as if it had been.
	refused("a", "frame", []byte("plain"))
	refused("a", "frame", nil)
	require.NoError(t, ring.Destroy("a"))
	refused("a", "frame", sealed)
}

func TestDataPassesOnOnlyThroughStateThatIsNewerThanIt(t *testing.T) {
	ring, before := openRing(t), time.Now().Add(-time.Hour)
	require.NoError(t, ring.Inherit("b", "a", before))
	require.NoError(t, ring.Inherit("c", "b", before))
	require.NoError(t, ring.Inherit("d", "b", time.Now()))
	descendants, err := ring.Descendants(t.Context(), []string{"a"})
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"b", "d"}, slices.Collect(maps.Keys(descendants)))
}
