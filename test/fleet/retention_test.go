//go:build full

package fleet

import (
	"bytes"
	"io"
	"path"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/audit"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

func TestRetentionKeepsTheJournalOfASessionThatHasOnlyMoved(t *testing.T) {
	begin(t)
	ctx, moved, ended := t.Context(), create(t, a, proto.CreateSession{}), create(t, a, proto.CreateSession{})
	sh(t, moved, "echo it has moved")
	sh(t, ended, "mkdir out; echo it has ended >out/file")
	must(ended.WriteVolume(ctx, proto.WriteVolume{Name: "heir", Path: "out"}))(t)
	must(left.Drain(ctx, "a"))(t)
	require.NoError(t, ended.Delete(ctx))
	trail := func() string { return string(must(io.ReadAll(must(on(a).Audit(ctx))(t)))(t)) }
	require.Contains(t, trail(), "it has ended")

	sweepOften(t, "retention: {journal: 2s}")
	awaitWhole(t)
	eventually(t, false, func() bool { return strings.Contains(trail(), "it has ended") })
	eventually(t, 0, func() int64 { return storedBytes(t, "journals/"+ended.ID) })
	require.True(t, strings.Contains(trail(), "it has moved"), "the node that it left has erased its entries")
	require.NotZero(t, storedBytes(t, "journals/"+moved.ID))

	require.NotZero(t, storedBytes(t, "keys/"+ended.ID), "its labels are how a purge finds its volume")
	require.NoError(t, left.DeleteVolume(ctx, "heir", 0))
	require.NoError(t, moved.Delete(ctx))
	eventually(t, 0, func() int64 { return storedBytes(t, "keys/"+ended.ID) + storedBytes(t, "keys/"+moved.ID) })
	eventually(t, false, func() bool { return strings.Contains(trail(), "it has moved") })
}

func TestRetentionTakesAnyNodesVolumesAndANodesOwnRecordingsAndAuditTrail(t *testing.T) {
	begin(t)
	ctx := t.Context()
	recorded := create(t, a, proto.CreateSession{Image: "desktop", Record: true})
	writer := create(t, b, proto.CreateSession{})
	// No other test clicks there. Node b keeps its whole chain, with their clicks.
	must(recorded.Act(ctx, carrel.Click(417, 239)))(t)
	eventually(t, 1, func() int { return len(must(on(a).Recordings(ctx))(t)) })
	require.NoError(t, recorded.Delete(ctx))
	sh(t, writer, "mkdir out; echo old >out/file")
	must(writer.WriteVolume(ctx, proto.WriteVolume{Name: "old", Path: "out"}))(t)
	trail := func() []byte { return must(io.ReadAll(must(on(a).Audit(ctx))(t)))(t) }
	require.Len(t, must(on(a).Recordings(ctx))(t), 1)
	require.NotZero(t, storedBytes(t, "parcels/volumes/"))
	const click = `"x":417,"y":239`
	require.Contains(t, string(trail()), click)

	sweepOften(t, "retention: {recordings: 1s, volumes: 1s, audit: 1s}")
	restarted := time.Now()
	awaitWhole(t)
	eventually(t, 0, func() int { return len(must(on(a).Recordings(ctx))(t)) + len(must(on(b).Volumes(ctx, ""))(t)) })
	eventually(t, 0, func() int64 { return storedBytes(t, "parcels/volumes/") })
	eventually(t, 0, func() int64 { return storedBytes(t, "recordings/") + storedBytes(t, "parcels/recordings/") })
	eventually(t, false, func() bool { return bytes.Contains(trail(), []byte(click)) })
	must(audit.Verify(must(left.Audit(ctx))(t), audit.Trust{}))(t)

	// The bucket's copy of the chain is trimmed too, and still verifies.
	eventually(t, false, func() bool { return hasPiecesOfAFrom(t, restarted) })
	takeDown(t, a, syscall.SIGTERM)
	export := must(io.ReadAll(must(left.Audit(ctx))(t)))(t)
	require.NotContains(t, string(export), click)
	must(audit.Verify(bytes.NewReader(export), audit.Trust{}))(t)
}

// hasPiecesOfAFrom reports whether the bucket has any records of node a's audit chains that were stored by some time.
func hasPiecesOfAFrom(t *testing.T, by time.Time) bool {
	options := minio.ListObjectsOptions{Prefix: "audit/a/", Recursive: true}
	for object := range parts.S3.ListObjectsIter(t.Context(), cluster.BucketName, options) {
		require.NoError(t, object.Err)
		if strings.HasPrefix(path.Base(object.Key), "0") && !object.LastModified.After(by) {
			return true
		}
	}
	return false
}

func TestRetentionReachesWhatIsOfANodeThatIsDownUnlessItIsFrozen(t *testing.T) {
	begin(t)
	ctx, frozen, paused := t.Context(), create(t, b, proto.CreateSession{}), create(t, b, proto.CreateSession{})
	remember(t, frozen, "evidence")
	kept := must(frozen.Snapshot(ctx, ""))(t)
	require.NoError(t, frozen.Freeze(ctx))
	must(paused.Snapshot(ctx, ""))(t)
	require.NoError(t, paused.Pause(ctx))
	kill(t, b, syscall.SIGKILL)

	sweepOften(t, "retention: {paused_sessions: 1s, snapshots: 1s}")
	eventually(t, frozen.ID+" "+kept.ID, func() string {
		return must(parts.Kubectl("get", "sessions,snapshots", "--output=jsonpath={.items[*].metadata.name}"))(t)
	})
	eventually(t, 0, func() int64 { return storedBytes(t, "parcels/sessions/"+paused.ID) })
	require.NotZero(t, storedBytes(t, "parcels/sessions/"+frozen.ID))
}
