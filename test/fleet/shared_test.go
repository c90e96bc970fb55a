//go:build full

package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/audit"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

func TestTokensPoliciesSecretsAndLinksHoldOnEveryNodeAtOnce(t *testing.T) {
	begin(t)
	ctx := t.Context()
	made := must(on(a).CreateToken(ctx, proto.CreateToken{Name: "agent", Tenant: "team", Scopes: []string{"all"}}))(t)
	onA, onB := on(a).WithToken(made.Token), on(b).WithToken(made.Token)
	must(onA.SetSecret(ctx, "key", proto.SetSecret{
		Value:     "made-up value",
		SecretUse: proto.SecretUse{Hosts: []string{"a.test"}},
	}))(t)
	s := must(onB.Create(ctx, proto.CreateSession{Image: "headless", Name: "twin"}))(t)
	require.Equal(t, "key", must(onB.Secrets(ctx))(t)[0].Name)
	refused(t, errOf(onA.Create(ctx, proto.CreateSession{Image: "headless", Name: "twin"})),
		proto.Conflict, "is taken by session "+s.ID)
	other := create(t, a, proto.CreateSession{Name: "twin"})
	require.Equal(t, []string{s.ID, other.ID, s.ID}, []string{
		must(right.WithToken(made.Token).Session("twin").Info(ctx))(t).ID,
		must(right.Session("twin").Info(ctx))(t).ID,
		must(right.Session(s.ID[:8]).Info(ctx))(t).ID,
	})
	refused(t, errOf(right.WithToken(made.Token).Session(other.ID).Info(ctx)), proto.NotFound, "not found")
	require.Len(t, must(onA.Sessions(ctx))(t), 1)

	require.NoError(t, onA.TenantPolicy().Set(ctx, "rules: [{deny: commands}]"))
	refused(t, errOf(s.Exec(ctx, proto.Exec{Command: "true"})), proto.Denied, "line 1 of the tenant's policy")
	require.NoError(t, onA.TenantPolicy().Set(ctx, "rules: [{ask: commands}]"))
	ran := make(chan error, 1)
	go func() { ran <- errOf(s.Exec(ctx, proto.Exec{Command: "true"})) }()
	eventually(t, 1, func() int { return len(must(right.Approvals(ctx, ""))(t)) })
	require.NoError(t, right.Answer(ctx, must(left.Approvals(ctx, ""))(t)[0].ID, proto.ApproveOnce))
	require.NoError(t, <-ran)
	require.NoError(t, onA.DeleteSecret(ctx, "key"))
	require.Empty(t, must(onB.Secrets(ctx))(t))

	_, invitation, _ := strings.Cut(must(onA.Invite(ctx))(t).URL, "#")
	signIn := func(node string) string {
		return request(t, "POST", left.URL+"/v1/sign-in", "", "Authorization", "Link "+invitation, proto.NodeHeader, node)
	}
	require.Contains(t, signIn("b"), "credential")
	require.Contains(t, signIn("a"), "revoked")

	// A node that was away hears of it before it serves anyone.
	restart := kill(t, b, syscall.SIGKILL)
	require.NoError(t, on(a).RevokeToken(ctx, made.ID))
	restart()
	refused(t, errOf(onB.Sessions(ctx)), proto.Unauthorized, "has ended")

	record := must(parts.Kubectl("get", "records,sessions", "--output=json"))(t)
	require.NotContains(t, record, "made-up")
	require.NotContains(t, record, "deny")
}

func TestATenantsBudgetIsOfAllNodesTogether(t *testing.T) {
	begin(t)
	ctx, onA, onB := t.Context(), on(a).In("thrifty"), on(b).In("thrifty")
	headless := proto.CreateSession{Image: "headless"}
	require.NoError(t, onA.SetBudget(ctx, proto.Budget{Sessions: 2, MemoryMB: 512, Actions: 3}))
	first := must(onA.Create(ctx, headless))(t)
	refused(t, errOf(onB.Create(ctx, headless)), proto.BudgetSpent, "memory_mb")
	sh(t, first, "true")
	sh(t, first, "true")
	require.NoError(t, first.Pause(ctx))
	second := must(onB.Create(ctx, headless))(t)
	refused(t, first.Resume(ctx, proto.Wake{}), proto.BudgetSpent, "memory_mb")
	require.NoError(t, onB.SetBudget(ctx, proto.Budget{Sessions: 2, Actions: 3}))
	refused(t, errOf(onB.Create(ctx, headless)), proto.BudgetSpent, "sessions")
	require.Len(t, must(onA.Sessions(ctx))(t), 2)

	eventually(t, 2, func() int64 { return must(onB.Usage(ctx))(t).Used.Actions })
	sh(t, second, "true")
	refused(t, errOf(second.Exec(ctx, proto.Exec{Command: "true"})), proto.BudgetSpent, "actions")
	require.NoError(t, onA.ResetUsage(ctx))
	require.Zero(t, must(onB.Usage(ctx))(t).Used.Actions)
}

func TestDeletingASnapshotFreesNoStorageThatALaterOneNeeds(t *testing.T) {
	begin(t)
	ctx, onA, onB := t.Context(), on(a).In("hoarder"), on(b).In("hoarder")
	stored := func() int64 { return must(onB.Usage(ctx))(t).Used.StorageBytes }
	const fileBytes = 16 << 20
	s := must(onA.Create(ctx, proto.CreateSession{Image: "headless"}))(t)
	sh(t, s, fmt.Sprintf("head -c %d /dev/urandom >file; sync", fileBytes))
	parent := must(s.Snapshot(ctx, "parent"))(t)
	child := must(s.Snapshot(ctx, "child"))(t)
	require.Less(t, child.SizeBytes, int64(fileBytes))
	require.Equal(t, parent.SizeBytes+child.SizeBytes, stored())

	require.NoError(t, onA.SetBudget(ctx, proto.Budget{StorageBytes: fileBytes}))
	require.NoError(t, onB.DeleteSnapshot(ctx, parent.ID))
	refused(t, errOf(s.Snapshot(ctx, "")), proto.BudgetSpent, "storage_bytes")
	require.NoError(t, onB.DeleteSnapshot(ctx, child.ID))
	require.Zero(t, stored())
}

func TestImagesSnapshotsAndVolumesAreMadeOnOneNodeAndUsedOnAnother(t *testing.T) {
	begin(t)
	ctx := t.Context()
	must(on(a).BuildImage(ctx, proto.BuildImage{Recipe: "name: made\nrun: [echo built >step]"}, func(string) {}))(t)
	s := create(t, b, proto.CreateSession{Image: "made"})
	require.Equal(t, "built", sh(t, s, "cat step; mkdir out; echo first >out/file"))
	require.NotContains(t, b.Log(), "to make its template", "node b has fetched each")
	require.NoError(t, on(b).RemoveImage(ctx, "made"))
	refused(t, errOf(on(a).Create(ctx, proto.CreateSession{Image: "made"})), proto.NotFound, "not found")

	remember(t, s, "parent")
	saved := must(s.Snapshot(ctx, "base"))(t)
	require.True(t, saved.Durable)
	for range 3 {
		child := must(right.ForkSnapshot(ctx, saved.ID, proto.Fork{}))(t)[0]
		require.Equal(t, "running on b", where(t, child)(), "the parent's node is preferred")
		require.NoError(t, child.Delete(ctx))
	}
	child := left.Session(must(on(a).ForkSnapshot(ctx, "base", proto.Fork{}))(t)[0].ID)
	require.Equal(t, "parent", recalled(t, child))

	require.Equal(t, 1, must(s.WriteVolume(ctx, proto.WriteVolume{Name: "out", Path: "out"}))(t).Version)
	sh(t, child, "echo second >out/file")
	require.Equal(t, 2, must(child.WriteVolume(ctx, proto.WriteVolume{Name: "out", Path: "out"}))(t).Version)
	must(s.AttachVolume(ctx, proto.Mount{Name: "out", Path: "theirs"}))(t)
	require.Equal(t, "second", sh(t, s, "cat theirs/file"))
	require.NoError(t, on(b).DeleteVolume(ctx, "out", 0))
	require.Empty(t, must(on(a).Volumes(ctx, ""))(t))

	require.NoError(t, on(b).DeleteSnapshot(ctx, "base"))
	refused(t, child.Restore(ctx, proto.Restore{Snapshot: saved.ID}), proto.NotFound, "not found")
}

func TestARepeatedCreateMakesOneSessionWhereverItIsSent(t *testing.T) {
	begin(t)
	keyed, ids := carrel.WithKey(t.Context(), "made once"), map[string]bool{}
	for i := range 12 {
		gateway := []*carrel.Client{left.Client, right.Client}[i%2]
		ids[must(gateway.Create(keyed, proto.CreateSession{Image: "headless"}))(t).ID] = true
	}
	require.Len(t, ids, 1)
	require.Len(t, append(a.VMs(), b.VMs()...), 1)
}

func TestEventsAndTheAuditTrailAreOfAllNodes(t *testing.T) {
	begin(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	sessions := []*carrel.Session{create(t, a, proto.CreateSession{}), create(t, b, proto.CreateSession{})}
	events := must(left.Events(ctx, "", -1))(t)
	for i := range 4 {
		sh(t, sessions[i%2], fmt.Sprint("echo ", i))
	}
	ended := func(events *carrel.Events, count int) (commands []any) {
		for len(commands) < count {
			if event := must(events.Next())(t); event.Phase == proto.PhaseOutcome && event.Entry.Op == "exec" {
				commands = append(commands, fmt.Sprint(event.Entry.Args["command"], " on ", event.Node))
			}
		}
		return commands
	}
	require.Equal(t, []any{"echo 0 on a", "echo 1 on b"}, ended(events, 2))
	require.Equal(t, []any{"echo 2 on a", "echo 3 on b"}, ended(must(right.Events(ctx, "", events.Cursor))(t), 2))

	var heads []proto.AuditHead
	for decoder := json.NewDecoder(bytes.NewReader(must(left.AuditHeads(ctx))(t))); decoder.More(); {
		var line proto.AuditLine
		require.NoError(t, decoder.Decode(&line))
		heads = append(heads, *line.Head)
	}
	nodes := map[string]bool{}
	for _, chain := range must(audit.Verify(must(right.Audit(ctx))(t), audit.Trust{Heads: heads}))(t) {
		nodes[chain.Head.Node] = true
	}
	require.Subset(t, nodes, map[string]bool{"a": true, "b": true})
	require.ErrorContains(t, errOf(audit.Verify(must(on(a).Audit(ctx))(t), audit.Trust{Heads: heads})), "the end is cut")

	require.NoError(t, sessions[0].Delete(ctx))
	eventually(t, "create exec exec delete", func() string {
		var ops []string
		for _, entry := range must(on(b).Session(sessions[0].ID).Journal(ctx))(t) {
			ops = append(ops, entry.Op)
		}
		return strings.Join(ops, " ")
	})
	var page proto.Journal
	journalURL := left.URL + "/v1/sessions/" + sessions[0].ID + "/journal?last=3&limit=2"
	require.NoError(t, json.Unmarshal([]byte(request(t, "GET", journalURL, "", proto.NodeHeader, "b")), &page))
	require.Equal(t, []any{"echo 0", "echo 2"}, []any{page.Entries[0].Args["command"], page.Entries[1].Args["command"]})
	require.NotEmpty(t, page.Next)

	var latestFirst []any
	for before := "end"; before != ""; before = page.Next {
		journalURL := left.URL + "/v1/sessions/" + sessions[0].ID + "/journal?op=commands&limit=1&before=" + before
		page = proto.Journal{}
		require.NoError(t, json.Unmarshal([]byte(request(t, "GET", journalURL, "", proto.NodeHeader, "b")), &page))
		latestFirst = append(latestFirst, page.Entries[0].Args["command"])
	}
	require.Equal(t, []any{"echo 2", "echo 0"}, latestFirst)
}

func TestAPurgeReachesEveryNodeAndTheBucket(t *testing.T) {
	begin(t)
	ctx := t.Context()
	s := create(t, a, proto.CreateSession{Labels: map[string]string{"person": "gone"}})
	saved := must(s.Snapshot(ctx, ""))(t)
	heir := must(on(b).Create(ctx, proto.CreateSession{Snapshot: saved.ID}))(t)
	require.NoError(t, s.Pause(ctx))
	require.NotZero(t, storedBytes(t, "journals/"+s.ID)*storedBytes(t, "parcels/sessions/"+s.ID))

	restart := kill(t, a, syscall.SIGKILL)
	receipt := must(on(b).Purge(ctx, proto.Purge{Labels: []string{"person=gone"}}))(t)
	require.Equal(t, []any{[]string{s.ID}, []string{saved.ID}}, []any{receipt.Sessions, receipt.Snapshots})
	require.Equal(t, []proto.Holder{
		{Kind: "node", ID: "a"},
		{Kind: "session", ID: heir.ID, Session: heir.ID},
	}, receipt.HeldBy)
	require.Zero(t, storedBytes(t, "journals/"+s.ID)+storedBytes(t, "parcels/sessions/"+s.ID)+
		storedBytes(t, "parcels/snapshots/"+saved.ID))
	restart()
	eventually(t, true, func() bool { return must(a.Session(s.ID).Journal(ctx))(t)[0].Erased })

	awaitWhole(t)
	receipt = must(on(a).Purge(ctx, proto.Purge{Session: s.ID, Cascade: true}))(t)
	require.Equal(t, []any{proto.PurgeComplete, []string{heir.ID}}, []any{receipt.Status, receipt.Sessions})
	require.Empty(t, b.VMs())
	require.Empty(t, must(parts.Kubectl("get", "sessions,snapshots", "--output=name"))(t))
	export := must(io.ReadAll(must(left.Audit(ctx))(t)))(t)
	require.NotContains(t, string(export), `"person":"gone"`)
	must(audit.Verify(bytes.NewReader(export), audit.Trust{}))(t)
}
