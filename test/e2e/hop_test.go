//go:build vm

package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

func TestALoadUsesTheWaitingVMOrGoesWithoutOne(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	awaitStandby := func() int {
		eventually(t, 1, func() int { return len(server.Standbys()) })
		return server.Standbys()[0]
	}
	create(t, server, proto.CreateSession{Image: "headless"}).write("file", "first")
	standby := awaitStandby()
	second := create(t, server, proto.CreateSession{Image: "headless"})
	require.Contains(t, server.VMs(), standby)
	require.Empty(t, second.sh("ls"))

	require.NoError(t, syscall.Kill(awaitStandby(), syscall.SIGKILL))
	require.Empty(t, create(t, server, proto.CreateSession{Image: "headless"}).sh("ls"))

	// The next server ends the one that was left, and a server that stops ends its own.
	awaitStandby()
	require.NoError(t, server.Stop(syscall.SIGKILL))
	require.NoError(t, server.Start())
	require.Empty(t, server.Standbys())
	require.Empty(t, second.sh("ls"))
	create(t, server, proto.CreateSession{Image: "headless"})
	awaitStandby()
	leavesNothing(t, server)
	require.Empty(t, server.Standbys())
}

func TestHopsBetweenBranchesShareOneBaseAndKeepNothingOfEachOther(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	b := create(t, server, proto.CreateSession{Image: "headless"})
	b.sh("head -c 1M /dev/urandom >/tmp/seed; for i in $(seq 10); do cat /tmp/seed{,,,,,,,,,}; done >/dev/shm/large")
	const state = "echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; cksum /dev/shm/* *"
	root := b.snapshot("").ID
	var branches, states []string
	for i := range 3 {
		b.restore(root)
		b.sh("head -c 2M /dev/urandom | tee disk%d | dd of=/dev/shm/large bs=1M seek=%[1]d conv=notrunc status=none; sync", i)
		states = append(states, b.sh(state))
		branches = append(branches, b.snapshot(fmt.Sprint("branch", i)).ID)
	}
	// A new server has no bases, and a second load of the first branch lays out that branch's memory.
	require.NoError(t, server.Stop(syscall.SIGKILL))
	require.NoError(t, server.Start())
	for range 2 {
		require.NoError(t, b.Pause(b.ctx))
		b.restore(branches[0])
	}
	for _, i := range []int{1, 2, 0, 2, 1} {
		b.restore(branches[i])
		privateMB := 0
		for _, pid := range server.VMs() {
			privateMB = max(privateMB, rig.ProcFigure(pid, "smaps_rollup", "Anonymous")>>10)
		}
		require.Less(t, privateMB, 100, "it has not been given a copy of the large file")
		require.Equal(t, states[i], b.sh(state))
	}
	require.Len(t, slices.Compact(states), 3)
}
