//go:build full

package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

func TestOneForkFillsSeveralHostsOrNone(t *testing.T) {
	begin(t)
	ctx := t.Context()
	// Each node has room for eight.
	parent := create(t, a, proto.CreateSession{Access: proto.Access{
		Policy: "rules: [{deny: commands, commands: ['rm *']}]",
		Egress: new(proto.Allow("a.test")),
		Budget: &proto.Budget{Sessions: 10},
	}})
	remember(t, parent, "inherited")
	children := must(parent.Fork(ctx, proto.Fork{Count: new(9), Labels: map[string]string{"batch": "1"}}))(t)
	require.Equal(t, []int{8, 2}, []int{len(a.VMs()), len(b.VMs())})
	far := children[8]
	info := must(far.Info(ctx))(t)
	require.Equal(t, []string{"b", parent.ID, "1"}, []string{info.Node, info.ForkedFrom, info.Labels["batch"]})
	require.Equal(t, "inherited", recalled(t, left.WithToken(far.Token).Session(far.ID)))
	require.Equal(t, must(parent.Egress(ctx))(t), must(far.Egress(ctx))(t))
	refused(t, errOf(far.Exec(ctx, proto.Exec{Command: "rm disk"})), proto.Denied, "policy")
	refused(t, errOf(far.Fork(ctx, proto.Fork{})), proto.BudgetSpent, "beside the 10 in use")
	require.Equal(t, must(parent.Journal(ctx))(t)[0].Actor, must(far.Journal(ctx))(t)[0].Actor)
	require.Zero(t, storedBytes(t, "parcels/forks/"))

	// The first node knows of only its own seven sessions, and so finds the budget spent once the children have started.
	require.NoError(t, children[0].Delete(ctx))
	refused(t, errOf(parent.Fork(ctx, proto.Fork{Count: new(2)})), proto.BudgetSpent, "sessions")
	require.Len(t, must(left.Sessions(ctx))(t), 9)
	eventually(t, 9, func() int { return len(a.VMs()) + len(b.VMs()) })

	require.NoError(t, parent.SetBudget(ctx, proto.Budget{}))
	refused(t, errOf(parent.Fork(ctx, proto.Fork{Count: new(8)})), proto.NoCapacity, "capacity")
	saved := must(parent.Snapshot(ctx, ""))(t)
	for _, child := range must(left.ForkSnapshot(ctx, saved.ID, proto.Fork{Count: new(7)}))(t) {
		require.Equal(t, saved.ID, must(child.Info(ctx))(t).FromSnapshot)
	}
	// After a snapshot, a node also has a spare VM.
	perNode := map[string]int{}
	for _, s := range must(left.Sessions(ctx))(t) {
		perNode[s.Node]++
	}
	require.Equal(t, map[string]int{"a": 8, "b": 8}, perNode)
	require.Len(t, b.VMs(), 8)
}

func TestPagesOfTheListHaveEverySessionOnceAndInOrder(t *testing.T) {
	begin(t)
	ctx, settings := t.Context(), settingsOf(t, "node").Fleet
	record, secret := must(kube.Connect(settings))(t), must(kube.ReadSecret(settings.SecretFile))(t)
	var all, rare []string
	put := func(i int, dated bool) {
		// Some are made in the same microsecond, and their ids are in no order.
		info := proto.Session{ID: fmt.Sprintf("%02x%014x", 200-i/3, i), Tenant: "default", CreatedAt: time.Unix(int64(1000+i/3), 0)}
		info.State, info.Labels = proto.Lost, map[string]string{"rare": fmt.Sprint(i%25 == 24)}
		spec := kube.Session{Node: "gone", Tenant: info.Tenant, State: info.State}
		spec.Sealed = secret.Seal(info.ID, map[string]any{"record": info})
		object := kube.Named(info.ID, spec)
		if dated {
			object.SetMadeAt(info.CreatedAt)
		}
		must(record.Sessions.Put(ctx, object))(t)
		all = append(all, info.ID)
		if i%25 == 24 {
			rare = append(rare, info.ID)
		}
	}
	listed := func(query string) (ids []string) {
		for after, more := "", true; more; {
			var page proto.SessionList
			require.NoError(t, json.Unmarshal([]byte(request(t, "GET", left.URL+"/v1/sessions?"+query+"&after="+url.QueryEscape(after), "")), &page))
			for _, s := range page.Sessions {
				ids = append(ids, s.ID)
			}
			after, more = page.Next, page.Next != ""
		}
		return ids
	}
	for i := range 60 {
		put(i, true)
	}
	require.Equal(t, all, listed("limit=7"))
	require.Equal(t, rare, listed("limit=1&label=rare%3Dtrue"))

	// The last release gave its objects no time.
	put(60, false)
	eventually(t, true, func() bool { return left.Reports(`carrel_fleet_sessions{state="lost"} 61`) })
	require.Equal(t, all, listed("limit=20"))
	must(parts.Kubectl("delete", "--raw", "/apis/"+kube.Group+"/v1/namespaces/"+cluster.Namespace+"/sessions"))(t)
}

func TestANewNodeHasThePopularTemplatesBeforeItTakesSessions(t *testing.T) {
	begin(t)
	// The nodes also keep the templates of many images that no session here has used.
	create(t, a, proto.CreateSession{})
	fresh := must(parts.AddNode(rig.Path("bin", "carrel"), "fresh", false, ""))(t)
	require.NoError(t, fresh.Start())
	t.Cleanup(func() {
		require.NoError(t, fresh.Stop(syscall.SIGTERM))
		must(parts.Kubectl("delete", "lease", "carrel-node-fresh"))(t)
	})
	isReady := func(node proto.FleetNode) bool { return node.Name == "fresh" && node.State == proto.NodeReady }
	eventually(t, true, func() bool { return slices.ContainsFunc(must(left.Nodes(t.Context()))(t), isReady) })
	require.NotEmpty(t, must(filepath.Glob(filepath.Join(parts.Path("fresh-images"), "templates", "*", "manifest")))(t))
	before := storedBytes(t, "parcels/images/")
	require.Equal(t, "ready", sh(t, create(t, fresh, proto.CreateSession{}), "echo ready"))
	require.Equal(t, before, storedBytes(t, "parcels/images/"), "it has built nothing")
	require.NoError(t, errOf(parts.Kubectl("delete", "sessions", "--all")))
}

// bareNodes keep Leases in a namespace of their own, and call each other directly.
type bareNodes struct {
	leases sync.Map
	groups map[string]*background.Group
}

func (f *bareNodes) ask(_ context.Context, node kube.Node, question kube.Question) (kube.Digest, error) {
	lease, isUp := f.leases.Load(node.Name)
	if !isUp {
		return kube.Digest{}, kube.ErrUnreached
	}
	return lease.(*kube.Lease).Digest(question)
}

func (f *bareNodes) start(t *testing.T, name string) *kube.NodeList {
	settings := settingsOf(t, "node").Fleet
	settings.Kubeconfig, settings.Namespace = parts.Path("admin.kubeconfig"), "default"
	list := must(kube.Connect(settings))(t).NewNodeList()
	lease := kube.NewLease(kube.LeaseOptions{
		Node: name, Holder: name, Duration: 8 * time.Second, NodeList: list, Log: slog.Default(), Regained: func() {},
		Describe: func() kube.Node { return kube.Node{FleetNode: proto.FleetNode{State: proto.NodeReady}} },
	})
	group, synced := background.NewGroup(t.Context()), make(chan struct{})
	t.Cleanup(group.Stop)
	group.Go(func() { lease.FollowNodes(group.Context(), f.ask, func() { close(synced) }) })
	<-synced
	require.NoError(t, lease.Acquire(t.Context()))
	group.Go(func() { lease.Keep(group.Context(), func() {}) })
	f.groups[name] = group
	f.leases.Store(name, lease)
	return list
}

func (f *bareNodes) kill(names ...string) {
	for _, name := range names {
		f.leases.Delete(name)
		f.groups[name].Stop()
	}
}

func TestOnlyAFewNodesWatchTheLeasesAndAllKnowWhoIsDown(t *testing.T) {
	begin(t)
	watches := func() int { return must(parts.Watches("leases"))(t) }
	before, nodes := watches(), &bareNodes{groups: map[string]*background.Group{}}
	// Each newcomer comes first by name, and so takes over from a watcher.
	last := nodes.start(t, "n9")
	for i := 8; i > 0; i-- {
		nodes.start(t, fmt.Sprint("n", i))
	}
	up := func() (names string) {
		for _, node := range last.Up() {
			names += node.Name
		}
		return names
	}
	eventually(t, "n1n2n3n4n5n6n7n8n9", up)
	eventually(t, before+3, watches)

	nodes.kill("n5")
	require.Equal(t, proto.NodeReady, must(last.Confirm(t.Context(), "n5"))(t).State, "its lease has yet to run out")
	eventually(t, "n1n2n3n4n6n7n8n9", up)
	require.Equal(t, proto.NodeDown, must(last.Confirm(t.Context(), "n5"))(t).State)

	nodes.kill("n1", "n2", "n3")
	eventually(t, "n4n6n7n8n9", up)
	eventually(t, before+3, watches)
}
