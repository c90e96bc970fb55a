//go:build full

package fleet

import (
	"bytes"
	"io"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/audit"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

// takeDown returns once both gateways count the node as down.
func takeDown(t *testing.T, node *cluster.Member, signal syscall.Signal) (restart func()) {
	restart = kill(t, node, signal)
	for _, gateway := range []*cluster.Member{left, right} {
		eventually(t, true, func() bool { return gateway.Reports(`carrel_fleet_nodes{state="down"} 1`) })
	}
	return restart
}

func TestAnExportHasTheChainOfANodeThatIsDownAndMarksWhatIsMissing(t *testing.T) {
	begin(t)
	ctx, s := t.Context(), create(t, a, proto.CreateSession{})
	sh(t, s, "echo stored before the end")
	// A pause stores the journal.
	require.NoError(t, s.Pause(ctx))
	chainOfA := func() (export []byte, gap *proto.AuditGap) {
		export = must(io.ReadAll(must(left.Audit(ctx))(t)))(t)
		chains := must(audit.Verify(bytes.NewReader(export), audit.Trust{}))(t)
		chains = slices.DeleteFunc(chains, func(c audit.Chain) bool { return c.Head.Node != "a" || c.Head.Tenant != "default" })
		require.Len(t, chains, 1)
		return export, chains[0].Gap
	}
	_, gap := chainOfA()
	require.Nil(t, gap)

	restart := takeDown(t, a, syscall.SIGKILL)
	export, gap := chainOfA()
	require.Contains(t, string(export), "stored before the end")
	require.False(t, gap.Whole)
	require.NotContains(t, gap.Erased, s.ID)
	require.Contains(t, string(must(left.Command(ctx, "audit", "verify").Output())(t)), "the node is down: whatever it did after")
	heads := fileOf(t, must(left.AuditHeads(ctx))(t))

	must(left.Purge(ctx, proto.Purge{Session: s.ID}))(t)
	export, gap = chainOfA()
	require.NotContains(t, string(export), "stored before the end")
	require.Contains(t, gap.Erased, s.ID)

	restart()
	awaitWhole(t)
	must(left.Command(ctx, "audit", "verify", "--heads", heads).Output())(t)
	takeDown(t, a, syscall.SIGTERM)
	_, gap = chainOfA()
	require.True(t, gap.Whole)
}

func TestADeletedSessionsRecordingOutlastsItsNode(t *testing.T) {
	begin(t)
	ctx := t.Context()
	record := func(text string) *carrel.Session {
		s := create(t, a, proto.CreateSession{Image: "desktop", Record: true, Name: text})
		must(s.Act(ctx, carrel.Type(text)))(t)
		return s
	}
	deleted, paused := record("deleted"), record("paused")
	require.NoError(t, deleted.Delete(ctx))
	require.NoError(t, paused.Pause(ctx))
	eventually(t, true, func() bool { return storedBytes(t, "recordings/") > 0 })
	video := request(t, "GET", left.URL+"/v1/sessions/"+deleted.ID+"/recording", "", proto.NodeHeader, "a")
	names := func() (all string) {
		for _, r := range must(right.Recordings(ctx))(t) {
			if r.Session == deleted.ID || r.Session == paused.ID {
				all += r.Name + " "
			}
		}
		return all
	}
	require.Equal(t, "deleted paused ", names(), "each is listed once")

	restart := takeDown(t, a, syscall.SIGKILL)
	require.Equal(t, "deleted ", names())
	require.NoError(t, paused.Delete(ctx))
	eventually(t, "deleted paused ", names)
	require.Equal(t, video, request(t, "GET", left.URL+"/v1/sessions/"+deleted.ID+"/recording", ""))
	for text, s := range map[string]*carrel.Session{"deleted": deleted, "paused": paused} {
		require.Contains(t, request(t, "GET", left.URL+"/v1/sessions/"+s.ID+"/trajectory", ""), `"text":"`+text+`"`)
	}

	require.NoError(t, deleted.DeleteRecording(ctx))
	restart()
	awaitWhole(t)
	require.Equal(t, "paused ", names(), "the node that was down has dropped its copy")
	require.Equal(t, 1, must(left.Purge(ctx, proto.Purge{Session: paused.ID}))(t).Recordings)
	require.Empty(t, names())
	require.Zero(t, storedBytes(t, "parcels/recordings/"+deleted.ID)+storedBytes(t, "parcels/recordings/"+paused.ID))
}
