//go:build vm

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

func (b *box) snapshot(name string) proto.Snapshot {
	b.t.Helper()
	return must(b.Snapshot(b.ctx, name))(b.t)
}

func (b *box) restore(snapshot string) {
	b.t.Helper()
	require.NoError(b.t, b.Restore(b.ctx, proto.Restore{Snapshot: snapshot}))
}

func TestCoreRestoreGoesBackAndTheJournalDoesNot(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"pages", "whole"} {
		t.Run(method, func(t *testing.T) {
			server := ownServer(t, "snapshots: "+method)
			b := create(t, server, proto.CreateSession{Image: "headless"})
			socket := b.socket()
			b.sh(counter + "echo one >file")
			b.add(1)
			first := b.snapshot("first")
			require.Equal(t, method, first.Method)
			b.sh("echo two >file; sync")
			b.add(10)
			second := b.snapshot("")
			entries := len(must(b.Journal(b.ctx))(t))

			b.restore("first")
			require.Equal(t, proto.SocketRestored, <-socket.Events)
			require.Equal(t, []string{"1", "one"}, []string{b.add(0), b.sh("cat file")})
			require.Greater(t, len(must(b.Journal(b.ctx))(t)), entries)
			require.Equal(t, []string{first.ID, first.ID}, []string{second.Parent, b.snapshot("branch").Parent})
			eventually(t, true, func() bool { return must(server.GetSnapshot(b.ctx, second.ID))(t).Durable })

			time.Sleep(2 * time.Second)
			_, headers, _ := raw(t, server, "POST", "/v1/sessions/"+b.ID+"/restore", `{"snapshot": "`+second.ID+`", "clock": "keep"}`)
			var host, guest, total float64
			must(fmt.Sscanf(headers.Get("Server-Timing"), "host;dur=%f, guest;dur=%f, total;dur=%f", &host, &guest, &total))(t)
			require.Positive(t, min(host, guest))
			require.LessOrEqual(t, host+guest, total+0.2)
			require.Less(t, must(strconv.ParseInt(b.sh("date +%%s"), 10, 64))(t), time.Now().Unix()-1,
				"the clock is the snapshot's")

			// A snapshot needs neither its session nor its parent.
			require.NoError(t, b.Delete(b.ctx))
			require.NoError(t, server.DeleteSnapshot(b.ctx, first.ID))
			heir := create(t, server, proto.CreateSession{Snapshot: second.ID})
			heir.clockIsRight()
			require.Equal(t, []string{"11", "two"}, []string{heir.add(0), heir.sh("cat file")})
		})
	}
}

func TestCoreForksShareThePastAndNothingAfter(t *testing.T) {
	t.Parallel()
	parent := create(t, shared, proto.CreateSession{Image: "headless", Labels: map[string]string{"family": "forks"}})
	parent.sh("echo past >inherited")
	seen := map[string]bool{}
	var children []*box
	eight := proto.Fork{Count: new(8), Labels: map[string]string{"child": "yes"}}
	for _, session := range must(parent.Fork(parent.ctx, eight))(t) {
		child := own(t, session)
		children = append(children, child)
		facts := strings.Fields(child.sh("head -c 32 /dev/urandom | base64; hostname; cat /etc/machine-id; touch %s", child.ID))
		for _, fact := range append(facts, session.Token) {
			require.False(t, seen[fact], "two children share %s", fact)
			seen[fact] = true
		}
	}
	require.Equal(t, "inherited", parent.sh("ls; touch later"))
	for _, child := range children {
		require.ElementsMatch(t, []string{child.ID, "inherited", "past"}, strings.Fields(child.sh("ls; cat inherited")))
		require.Len(t, must(child.Journal(child.ctx))(t), 3, "a child's journal starts with the child")
	}
	require.Len(t, must(shared.DeleteLabelled(parent.ctx, "family=forks", "child"))(t), 8)
}

// Each generation reads back from its disk, not from its cache, all that its ancestors wrote.
func TestLongChainsStayExactShortAndCollected(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	b := create(t, server, proto.CreateSession{Image: "headless"})
	_, templateLayers := stored(server, "")
	b.sh(counter + "head -c 20M /dev/urandom >large; sha256sum large >sums; sync")
	first := b.snapshot("")
	require.Greater(t, first.SizeBytes, int64(40<<20))
	// Each layer of the session's is in the size of one snapshot, those that merges have written too.
	seen := map[string]bool{}
	account := func(s proto.Snapshot) *snapshot.Manifest {
		m, added := newBurglar(t, server).manifest(s.ID), int64(0)
		for _, layer := range m.Layers() {
			if layer.Key != "" && !seen[layer.ID] {
				seen[layer.ID], added = true, added+layer.Size
			}
		}
		require.Equal(t, added, s.SizeBytes)
		return m
	}
	account(first)
	count := rounds(16, 200)
	var taken []proto.Snapshot
	for i := range count {
		b.sh("head -c 100k /dev/urandom | tee f%d | sha256sum | sed 's/-/f%[1]d/' >>sums; sync; echo 1 >/tmp/ask; cat /tmp/tell", i)
		taken = append(taken, b.snapshot(""))
		m := account(taken[i])
		captured := []snapshot.Layer{m.Memory[len(m.Memory)-1], m.Disk[len(m.Disk)-1], m.Devices}
		require.Less(t, snapshot.TotalSize(captured), int64(15<<20), "only what changed is stored")
		require.LessOrEqual(t, m.Depth(), snapshot.MaxDepth)
		// The first half is one VM's chain, flattened as it runs. In the second, each is a fork of the last.
		if i >= count/2 {
			child := own(t, must(b.Fork(b.ctx, proto.Fork{}))(t)[0])
			require.NoError(t, b.Delete(b.ctx))
			b = child
		}
	}
	for _, i := range []int{count - 1, 0, count/2 - 1, count / 4} {
		b.restore(taken[i].ID)
		require.Equal(t, fmt.Sprint(i+1), b.add(0))
		require.Equal(t, fmt.Sprint(i+2),
			b.sh("echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; sha256sum -c sums | grep -c OK"))
	}
	require.NoError(t, b.Delete(b.ctx))
	for _, s := range must(server.Snapshots(b.ctx, ""))(t) {
		require.NoError(t, server.DeleteSnapshot(b.ctx, s.ID))
	}
	eventually(t, templateLayers-1, func() int { _, count := stored(server, ""); return count })
	require.NotContains(t, server.Log(), "failed")
}

func TestALargeDifferenceBecomesASharedBase(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "snapshots: untracked")
	b := create(t, server, proto.CreateSession{Image: "headless"})
	sum := b.sh("head -c 1M /dev/urandom >/tmp/seed; for i in $(seq 15); do cat /tmp/seed{,,,,,,,,,}; done >/dev/shm/large; cksum </dev/shm/large")
	privateMB := func(pid int) int { return rig.ProcFigure(pid, "smaps_rollup", "Anonymous") >> 10 }
	parent := server.VMs()[0]
	require.Greater(t, privateMB(parent), 150)
	for _, child := range must(b.Fork(b.ctx, proto.Fork{Count: new(2)}))(t) {
		require.Equal(t, sum, own(t, child).sh("cksum </dev/shm/large"))
	}
	// The parent too moves onto a base, so that its snapshots stop reading what has not changed.
	eventually(t, false, func() bool {
		b.snapshot("")
		return slices.Contains(server.VMs(), parent)
	})
	require.Equal(t, sum, b.sh("cksum </dev/shm/large"))
	for _, pid := range server.VMs() {
		require.Less(t, privateMB(pid), 120)
	}
}

func TestSnapshotsCutABusyChannelCleanly(t *testing.T) {
	t.Parallel()
	b := headless(t)
	payload := bytes.Repeat([]byte("0123456789abcdef"), 40_000)
	b.write("payload", string(payload))
	ctx, stop := context.WithCancel(b.ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for _, work := range []func(n int) error{
		func(n int) error { return errOf(b.Exec(ctx, proto.Exec{Command: fmt.Sprintf("echo %d >>ran", n)})) },
		func(int) error { return b.WriteFile(ctx, "payload", payload) },
		func(int) error {
			data, err := b.ReadFile(ctx, "payload")
			if err == nil && !bytes.Equal(data, payload) {
				t.Error("a file came back changed")
			}
			if proto.CodeOf(err) == proto.Internal {
				return nil // A download that has begun can only be cut off.
			}
			return err
		},
	} {
		clients.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				err := work(n)
				if err != nil && ctx.Err() == nil && proto.CodeOf(err) != proto.Internal &&
					!strings.Contains(err.Error(), "was restored") {
					t.Errorf("a call ended with an unclear error: %v", err)
				}
			}
		})
	}
	for range rounds(6, 50) {
		b.restore(b.snapshot("").ID)
		require.Equal(t, "alive", b.sh("echo alive"))
	}
	stop()
	clients.Wait()
	require.Empty(t, b.sh("sort ran | uniq -d"), "no command ran twice")
	require.True(t, b.read("payload") == string(payload))
}

func TestADamagedOrForeignSnapshotIsRefusedAndHarmsNoOther(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	b := create(t, server, proto.CreateSession{Image: "headless"})
	b.write("file", "good")
	good := b.snapshot("good")
	spoil := func(path string, change func([]byte) []byte) {
		require.NoError(t, os.WriteFile(path, change(must(os.ReadFile(path))(t)), 0o600))
	}
	flip := func(data []byte) []byte { data[len(data)/2] ^= 1; return data }
	bad := map[string]proto.Code{}
	for _, pick := range []func(*snapshot.Manifest) snapshot.Layer{
		func(m *snapshot.Manifest) snapshot.Layer { return m.Memory[len(m.Memory)-1] },
		func(m *snapshot.Manifest) snapshot.Layer { return m.Disk[len(m.Disk)-1] },
		func(m *snapshot.Manifest) snapshot.Layer { return m.Devices },
	} {
		id := b.snapshot("").ID
		layer := filepath.Join(server.Home, "layers", pick(newBurglar(t, server).manifest(id)).ID)
		// Once it has been put to rest, it has only the one file.
		b.restore(good.ID)
		if filepath.Ext(layer) != snapshot.KindMemory {
			eventually(t, true, func() bool { return errOf(os.Stat(layer)) != nil })
			layer += ".age"
		}
		spoil(layer, flip)
		bad[id] = proto.Damaged
		refused(t, b.Restore(b.ctx, proto.Restore{Snapshot: id}), proto.Damaged, id)
		b.restore(good.ID)
	}
	for code, change := range map[proto.Code]func([]byte) []byte{
		proto.Damaged: flip,
		proto.Unsupported: func(data []byte) []byte {
			return bytes.Replace(data, []byte("snapshot 2 "), []byte("snapshot 99 "), 1)
		},
	} {
		id := b.snapshot("").ID
		spoil(filepath.Join(server.Home, "snapshots", id+".snapshot"), change)
		bad[id] = code
		refused(t, b.Restore(b.ctx, proto.Restore{Snapshot: id}), code, id)
	}
	require.NoError(t, server.Stop(syscall.SIGKILL))
	require.NoError(t, server.Start())
	b.write("file", "present")
	for id, code := range bad {
		refused(t, b.Restore(b.ctx, proto.Restore{Snapshot: id}), code, id)
		refused(t, errOf(server.ForkSnapshot(b.ctx, id, proto.Fork{Count: new(2)})), code, id)
		require.NoError(t, server.DeleteSnapshot(b.ctx, id))
	}
	require.Equal(t, "present", b.read("file"), "a refused restore leaves the session as it was")
	require.Len(t, server.VMs(), 1)
	b.restore("good")
	require.Equal(t, "good", b.read("file"))
}
