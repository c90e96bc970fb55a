package main

import (
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

func startCluster() (parts *cluster.Cluster, gateway *cluster.Member, stop func()) {
	parts, err := cluster.Start("gateway.plaintext=true")
	if err == nil {
		gateway, err = parts.Add(rig.Path("bin", "carrel"), "gateway", "gateway", "")
	}
	if err == nil {
		err = gateway.Start()
	}
	if err != nil {
		check(parts.Close())
		panic(err)
	}
	gateway.Retry = 0
	return parts, gateway, func() { check(parts.Close()) }
}

func awaitNodes(gateway *cluster.Member, count int) {
	for want := fmt.Sprintf("carrel_fleet_nodes{state=\"ready\"} %d\n", count); !gateway.Reports(want); {
		time.Sleep(100 * time.Millisecond)
	}
}

// benchGateway has two real nodes.
func benchGateway() {
	parts, gateway, stop := startCluster()
	defer stop()
	a := must(parts.AddNode(rig.Path("bin", "carrel"), "a", true, ""))
	b := must(parts.AddNode(rig.Path("bin", "carrel"), "b", false, ""))
	check(a.Start())
	awaitNodes(gateway, 1)
	check(gateway.ServerPolicy().Set(ctx, ceiling))
	check(gateway.TenantPolicy().Set(ctx, ceiling))
	must(gateway.BuildImage(ctx, proto.BuildImage{}, func(string) {}))
	writes := func(measure string, work func()) {
		before := must(parts.Calls(cluster.Writes, cluster.Resources))
		work()
		rest()
		written := float64(must(parts.Calls(cluster.Writes, cluster.Resources)) - before)
		bound("A real node's API writes for "+measure, samples{written}, 0)
	}
	var s *carrel.Session
	writes("a create", func() { s = must(gateway.Create(ctx, proto.CreateSession{})) })
	a.Retry = 0
	direct := a.Session(s.ID)
	near, far := must(direct.Connect(ctx)), must(s.Connect(ctx))
	writes("400 clicks", func() {
		for name, pair := range map[string][2]func(proto.Action){
			"over the socket": {func(a proto.Action) { must(far.Act(ctx, a)) }, func(a proto.Action) { must(near.Act(ctx, a)) }},
			"by HTTP":         {func(a proto.Action) { must(s.Act(ctx, a)) }, func(a proto.Action) { must(direct.Act(ctx, a)) }},
		} {
			var times [2]samples
			for i := range 200 {
				times[i%2].time(func() { pair[i%2](carrel.Click(300+i, 300)) })
				time.Sleep(50 * time.Millisecond)
			}
			compare("Click through a gateway, "+name, times[0][10:], "straight to the node", times[1][10:], 0.67)
		}
	})
	check(near.Close())
	check(far.Close())
	writes("a snapshot", func() { must(s.Snapshot(ctx, "")) })
	writes("a pause", func() { check(s.Pause(ctx)) })
	writes("a resume", func() { check(s.Resume(ctx, proto.Wake{})) })

	check(b.Start())
	awaitNodes(gateway, 2)
	var moves samples
	for i := range 6 {
		from := []string{"a", "b"}[i%2]
		moves.time(func() { must(gateway.Drain(ctx, from)) })
		check(gateway.Undrain(ctx, from))
		rest()
	}
	bound("Move a desktop to a new node, once that is ready", moves[:1], 0)
	bound("Move it between nodes that have run it", moves[1:], 0)
	writes("a delete", func() { check(s.Delete(ctx)) })
}
