//go:build vm

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

// fillAndExit fills 300 MiB, and between its pieces leaves 10 MiB in use.
const fillAndExit = `python3 -c "
import os
piece, filled = os.urandom(1 << 20), []
with open('/dev/shm/kept', 'wb', buffering=0) as kept:
    for i in range(300):
        filled.append(piece + bytes(i))
        kept.write(piece[i:i + 35000])"; sha256sum /dev/shm/kept >/dev/shm/sum`

func TestASnapshotLeavesOutFreedMemoryAndTheHostHasItBack(t *testing.T) {
	t.Parallel()
	// The larger guest has its memory in two parts, below and above its devices.
	for _, memoryMB := range []int{512, 4096} {
		t.Run(fmt.Sprint(memoryMB), func(t *testing.T) {
			server := ownServer(t, "")
			b := create(t, server, proto.CreateSession{Image: "headless", Shape: proto.Shape{MemoryMB: memoryMB}})
			vm := server.VMs()[0]
			privateMB := func() int { return rig.ProcFigure(vm, "smaps_rollup", "Anonymous") >> 10 }
			b.sh("%s", fillAndExit)
			before := privateMB()
			saved := b.snapshot("")
			require.Less(t, saved.SizeBytes, int64(30<<20))
			require.Greater(t, before-privateMB(), 250)

			// The pages come into use again, both in the VM that gave them back and in one that never had them.
			const useAgain = "sha256sum -c /dev/shm/sum; head -c 1M /dev/urandom >/tmp/seed; " +
				"for i in $(seq 8); do cat /tmp/seed{,,,,,,,,,}; done | tee /dev/shm/large | cksum >/tmp/sum"
			const isWhole = "set -e; sha256sum --quiet -c /dev/shm/sum; cksum </dev/shm/large | cmp - /tmp/sum"
			b.sh("set -e; " + useAgain)
			later := b.snapshot("")
			b.restore(saved.ID)
			b.sh("set -e; " + useAgain + "; " + isWhole)
			b.restore(later.ID)
			b.sh(isWhole)
		})
	}
}

func TestAPauseLeavesOutDeletedFilesAndTheNextSnapshotCountsTheRest(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	b := create(t, server, proto.CreateSession{Image: "headless"})
	template, _ := stored(server, "")
	b.sh("head -c 20M /dev/urandom >kept; sha256sum kept >sum; for i in $(seq 10); do cat kept; done >deleted; sync; rm deleted")
	require.NoError(t, b.Pause(b.ctx))
	paused, _ := stored(server, "")
	// The file that is kept is both on the disk and in the guest's cache.
	require.Less(t, paused-template, int64(70<<20))

	require.NoError(t, b.Resume(b.ctx, proto.Wake{}))
	size := b.snapshot("").SizeBytes
	require.GreaterOrEqual(t, size, (paused-template)*9/10)
	require.Less(t, b.snapshot("").SizeBytes, int64(10<<20))
	b.sh("echo 3 | sudo tee /proc/sys/vm/drop_caches; sha256sum -c sum")
}
