//go:build full

package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestAFreezeAPolicyAndARevocationHoldOnTheOtherNode(t *testing.T) {
	begin(t)
	ctx := t.Context()
	boss := must(on(a).CreateToken(ctx, proto.CreateToken{Name: "boss", Scopes: []string{"all"}}))(t)
	made := must(on(b).WithToken(boss.Token).CreateToken(ctx, proto.CreateToken{Name: "intern"}))(t)
	created := must(on(a).WithToken(made.Token).Create(ctx, proto.CreateSession{Image: "headless"}))(t)
	s, intern := left.Session(created.ID), on(b).WithToken(made.Token)
	saved := must(s.Snapshot(ctx, ""))(t)
	fromSnapshot := proto.CreateSession{Snapshot: saved.ID}

	require.NoError(t, s.Policy().Set(ctx, `rules: [{deny: [files, fork], actors: ["agent:boss"]}]`))
	refused(t, errOf(intern.ForkSnapshot(ctx, saved.ID, proto.Fork{})), proto.Denied, "agent:boss")
	copied := must(intern.Create(ctx, fromSnapshot))(t)
	agent := right.WithToken(copied.Token).Session(copied.ID)
	require.Equal(t, "ran", sh(t, agent, "echo ran"))
	refused(t, errOf(agent.ReadFile(ctx, "/etc/hostname")), proto.Denied, "agent:boss")

	require.NoError(t, s.Freeze(ctx))
	refused(t, errOf(intern.Create(ctx, fromSnapshot)), proto.Frozen, s.ID)
	refused(t, errOf(on(b).ForkSnapshot(ctx, saved.ID, proto.Fork{})), proto.Frozen, s.ID)
	refused(t, left.Session(copied.ID).Restore(ctx, proto.Restore{Snapshot: saved.ID}), proto.Frozen, s.ID)
	refused(t, intern.DeleteSnapshot(ctx, saved.ID), proto.Frozen, "may thaw")
	refused(t, left.WithToken(made.Token).Session(s.ID).Delete(ctx), proto.Frozen, "may thaw")

	require.NoError(t, on(a).RevokeToken(ctx, boss.ID))
	refused(t, errOf(intern.Sessions(ctx)), proto.Unauthorized, "has ended")
	refused(t, errOf(agent.Info(ctx)), proto.Unauthorized, "agent:intern")
	require.NoError(t, on(b).DeleteSnapshot(ctx, saved.ID))
}
