//go:build vm

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

// unsyncedMB is how much of a server's layers is only in the host's cache.
func unsyncedMB(t *testing.T, server *rig.Server) int {
	var pages uint64
	for _, path := range must(filepath.Glob(filepath.Join(filepath.Dir(server.Home), "*", "layers", "*")))(t) {
		file, err := os.Open(path)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		var stat unix.Cachestat_t
		err = unix.Cachestat(uint(must(file, err)(t).Fd()), &unix.CachestatRange{}, &stat, 0)
		require.NoError(t, file.Close())
		require.NoError(t, err, "this test needs Linux 6.5 or later")
		pages += stat.Dirty + stat.Writeback
	}
	return int(pages) * os.Getpagesize() >> 20
}

// The package's test in test/full cuts a host's power. This asks the host's kernel what it would lose.
func TestWhatIsAcknowledgedAsSyncedHasLeftTheHostsCache(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	const fill = "head -c 8M /dev/zero | tr '\\0' x >$(mktemp -p .)"

	quick := create(t, server, proto.CreateSession{Image: "headless", Durable: new(false)})
	require.Equal(t, new(false), quick.info().Durable)
	// Anything on the host may sync it meanwhile, so it is enough to see this once.
	eventually(t, true, func() bool { quick.sh("%s; sync", fill); return unsyncedMB(t, server) >= 8 })
	require.True(t, quick.snapshot("").Durable)
	require.Zero(t, unsyncedMB(t, server), "a snapshot is synced with the layers beneath it")
	require.NoError(t, quick.Delete(quick.ctx))

	b := create(t, server, proto.CreateSession{Image: "headless"})
	b.sh("%s; sync", fill)
	require.Zero(t, unsyncedMB(t, server))
	require.False(t, must(b.SnapshotWith(b.ctx, proto.CreateSnapshot{Durable: new(false)}))(t).Durable)
	child := own(t, must(b.Fork(b.ctx, proto.Fork{}))(t)[0])
	require.Nil(t, child.info().Durable)
}
