//go:build full

package fleet

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func TestKillingAGatewayRunsNothingTwice(t *testing.T) {
	begin(t)
	ctx, s := t.Context(), create(t, a, proto.CreateSession{})
	keyed := carrel.WithKey(ctx, "counted")
	count := proto.Exec{
		Command:   "echo ran >>count; until test -e go; do sleep 0.1; done; cat count",
		TimeoutMS: new(240_000),
	}
	cut := make(chan error, 1)
	go func() { cut <- errOf(s.Exec(keyed, count)) }()
	eventually(t, "ran", func() string { return sh(t, right.Session(s.ID), "cat count || true") })
	kill(t, left, syscall.SIGKILL)
	require.Error(t, <-cut)
	s = right.Session(s.ID)
	sh(t, s, "touch go")
	require.Equal(t, "ran\n", must(s.Exec(keyed, count))(t).Stdout)
	remember(t, s, "paused")
	require.NoError(t, s.Pause(ctx))
	require.NoError(t, s.Resume(ctx, proto.Wake{}))
	require.Equal(t, "paused", recalled(t, s))
}

func TestTheSessionsOfADeadNodeAreLostAndComeBackFromWhatWasStored(t *testing.T) {
	begin(t)
	ctx := t.Context()
	paused := create(t, a, proto.CreateSession{})
	snapshotted := create(t, a, proto.CreateSession{})
	unsaved := create(t, a, proto.CreateSession{Labels: map[string]string{"kept": "no"}})
	remember(t, paused, "paused")
	remember(t, snapshotted, "snapshotted")
	require.NoError(t, snapshotted.SetEgress(ctx, proto.Allow("a.test")))
	saved := must(snapshotted.Snapshot(ctx, ""))(t)
	require.NoError(t, left.DeleteSnapshot(ctx, saved.ID))
	remember(t, snapshotted, "later")
	require.NoError(t, snapshotted.SetEgress(ctx, proto.Egress{Allow: []proto.EgressRule{}}))
	require.NoError(t, paused.Pause(ctx))
	restart := kill(t, a, syscall.SIGKILL)
	require.NotEmpty(t, a.VMs(), "VMs outlive their server")

	refused(t, snapshotted.Resume(ctx, proto.Wake{}), proto.Unavailable, "node a does not answer")
	require.NoError(t, paused.Resume(ctx, proto.Wake{}), "a pause need not wait for the lease")
	require.Equal(t, "paused", recalled(t, paused))

	eventually(t, "lost on a", where(t, snapshotted))
	require.Empty(t, a.VMs(), "by the time that another node may start it, it has stopped")
	var listed []string
	for _, info := range must(right.Sessions(ctx))(t) {
		listed = append(listed, fmt.Sprint(info.State, " on ", info.Node))
	}
	require.Equal(t, []string{"running on b", "lost on a", "lost on a"}, listed)
	refused(t, errOf(snapshotted.Exec(ctx, proto.Exec{Command: "true"})),
		proto.Conflict, "resume it to go back to its last snapshot")
	refused(t, unsaved.Resume(ctx, proto.Wake{}), proto.Conflict, "was never paused or snapshotted")
	require.NoError(t, patient(right).Session(snapshotted.ID).Resume(ctx, proto.Wake{}))
	require.Equal(t, "snapshotted", recalled(t, snapshotted))
	require.Empty(t, must(snapshotted.Egress(ctx))(t).Allow, "withdrawn access stays so")
	require.Equal(t, []string{unsaved.ID}, must(patient(right).DeleteLabelled(ctx, "kept=no"))(t))

	restart()
	awaitWhole(t)
	require.Empty(t, a.VMs())
	require.Len(t, must(on(a).Sessions(ctx))(t), 2)
	require.Equal(t, "running on b", where(t, snapshotted)())
}

func TestANodeThatIsBackWithinItsLeaseKeepsItsSessionsRunning(t *testing.T) {
	begin(t)
	s := create(t, b, proto.CreateSession{})
	remember(t, s, "unsaved")
	vms := b.VMs()
	kill(t, b, syscall.SIGKILL)()
	// By now the first server's watchdog would have acted.
	time.Sleep(leaseSeconds * time.Second / 2)
	awaitWhole(t)
	require.Equal(t, vms, b.VMs())
	require.Equal(t, "unsaved", recalled(t, s))
}

func TestANodeThatIsStuckHasItsVMsEnded(t *testing.T) {
	begin(t)
	ctx, s := t.Context(), create(t, a, proto.CreateSession{})
	remember(t, s, "stored")
	must(s.Snapshot(ctx, ""))(t)
	require.NoError(t, syscall.Kill(a.PID(), syscall.SIGSTOP))
	thaw := once(t, func() { require.NoError(t, syscall.Kill(a.PID(), syscall.SIGCONT)) })
	eventually(t, true, func() bool {
		return left.Reports(`carrel_fleet_sessions{state="lost"} 1`)
	})
	require.Empty(t, a.VMs())
	require.NoError(t, patient(left).Session(s.ID).Resume(ctx, proto.Wake{}))
	thaw()
	awaitWhole(t)
	require.Equal(t, "stored", recalled(t, s))
	require.Equal(t, "running on b", where(t, s)())
	require.Empty(t, a.VMs())
}

func TestANodeThatIsCutOffPausesItsSessionsBeforeAnotherMayStartThem(t *testing.T) {
	begin(t)
	ctx := t.Context()
	taken, waited := create(t, a, proto.CreateSession{}), create(t, a, proto.CreateSession{})
	remember(t, taken, "stored")
	must(taken.Snapshot(ctx, ""))(t)
	remember(t, waited, "unsaved")
	a.Wire.Cut()
	mend := once(t, a.Wire.Mend)
	eventually(t, "lost on a", where(t, taken))
	for _, s := range []*carrel.Session{taken, waited} {
		require.Equal(t, proto.Paused, must(a.Session(s.ID).Info(ctx))(t).State, "as the node itself has it")
		refused(t, a.Session(s.ID).Resume(ctx, proto.Wake{}), proto.Unavailable, "lost touch")
	}
	require.Empty(t, a.VMs())
	require.NoError(t, patient(left).Session(taken.ID).Resume(ctx, proto.Wake{}))
	remember(t, taken, "elsewhere")

	mend()
	eventually(t, "running on a", where(t, waited))
	require.Equal(t, "unsaved", recalled(t, waited))
	eventually(t, proto.NotFound, func() proto.Code { return proto.CodeOf(errOf(a.Session(taken.ID).Info(ctx))) })
	require.Len(t, a.VMs(), 1)
	require.Equal(t, "elsewhere", recalled(t, taken))
}

func TestAnOutageOfTheAPIServerLosesNothing(t *testing.T) {
	begin(t)
	ctx := t.Context()
	running, paused := create(t, a, proto.CreateSession{}), create(t, b, proto.CreateSession{})
	remember(t, running, "unsaved")
	remember(t, paused, "paused")
	require.NoError(t, paused.Pause(ctx))
	parts.API.Kill()
	restart := once(t, func() { require.NoError(t, parts.API.Start()) })
	refused(t, errOf(left.Create(ctx, proto.CreateSession{Image: "headless"})), proto.Unavailable, "Kubernetes API server")
	refused(t, paused.Resume(ctx, proto.Wake{}), proto.Unavailable, "Kubernetes API server")
	eventually(t, "paused on a", where(t, running))
	time.Sleep(leaseSeconds * time.Second)
	require.Empty(t, append(a.VMs(), b.VMs()...))
	require.Equal(t, "paused on a", where(t, running)())

	restart()
	eventually(t, "running on a", where(t, running))
	require.Equal(t, "unsaved", recalled(t, running))
	awaitWhole(t)
	require.Equal(t, proto.Paused, must(paused.Info(ctx))(t).State)
	require.NoError(t, patient(right).Session(paused.ID).Resume(ctx, proto.Wake{}))
	require.Equal(t, "paused", recalled(t, paused))
}

func TestAPauseIsAcknowledgedOnlyOnceTheStoreHasIt(t *testing.T) {
	begin(t)
	ctx := t.Context()
	before, during := create(t, a, proto.CreateSession{}), create(t, a, proto.CreateSession{})
	remember(t, before, "before")
	require.NoError(t, before.Pause(ctx))
	parts.Store.Kill()
	restart := once(t, func() { require.NoError(t, parts.Store.Start()) })
	remember(t, during, "during")
	refused(t, errOf(during.Snapshot(ctx, "")), proto.Unavailable, "could not be stored")
	require.Empty(t, must(left.Snapshots(ctx, ""))(t))
	refused(t, during.Pause(ctx), proto.Unavailable, "would not outlast that node")

	restart()
	timeLimit, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	require.NoError(t, patient(left).Session(during.ID).Pause(timeLimit))
	kill(t, a, syscall.SIGKILL)
	for word, s := range map[string]*carrel.Session{"before": before, "during": during} {
		require.NoError(t, patient(left).Session(s.ID).Resume(ctx, proto.Wake{}))
		require.Equal(t, word, recalled(t, s))
		require.Equal(t, "running on b", where(t, s)())
	}
}
