package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

// sealedBytes is about what a real node seals of a session with no labels, variables or policy, beside what a list shows.
const sealedBytes = 1700

// simulated is a node with no VMs and no bucket. It keeps its lease and its watches with a real node's code, and
// answers a create by writing the session's object.
type simulated struct {
	*kube.Cluster
	name    string
	secret  kube.Secret
	lease   *kube.Lease
	running atomic.Int64
}

func (n *simulated) record(ctx context.Context) (string, error) {
	id, now := snapshot.NewID(8), time.Now().UTC()
	info := proto.Session{ID: id, Tenant: "default", Image: "desktop", Node: n.name, State: proto.Running, CreatedAt: now}
	sealed := n.secret.Seal(id, map[string]any{"record": info, "rest": strings.Repeat("x", sealedBytes)})
	session := kube.Session{
		Node:     n.name,
		Epoch:    1,
		Tenant:   "default",
		Family:   id,
		Image:    "desktop",
		State:    proto.Running,
		MemoryMB: 2048,
		Sealed:   sealed,
	}
	object := kube.Named(id, session)
	object.SetMadeAt(now)
	_, err := n.Sessions.Put(ctx, object)
	n.running.Add(1)
	return id, err
}

func (n *simulated) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var answer any
	var err error
	if r.URL.Path == kube.CallPrefix+kube.DigestCall {
		var question kube.Question
		check(json.NewDecoder(r.Body).Decode(&question))
		answer, err = n.lease.Digest(question)
	} else {
		created := proto.Session{Node: n.name}
		created.ID, err = n.record(r.Context())
		answer = created
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(answer) // The caller reports a failure.
}

// simulate runs a node, with room for so many desktops, until ctx ends.
func simulate(ctx context.Context, workers *sync.WaitGroup, settings config.Fleet, name string, room int) *simulated {
	n := &simulated{Cluster: must(kube.Connect(settings)), name: name, secret: must(kube.ReadSecret(settings.SecretFile))}
	peers := must(kube.OpenPeers(settings, kube.NodeRole))
	listener := peers.Secure(must(net.Listen("tcp", "127.0.0.1:0")))
	server := &http.Server{Handler: n, ErrorLog: log.New(io.Discard, "", 0)}
	n.lease = kube.NewLease(kube.LeaseOptions{
		Node: name, Holder: name, Duration: settings.Lease(), NodeList: n.NewNodeList(), Log: slog.Default(),
		Regained: func() {},
		Describe: func() kube.Node {
			running := int(n.running.Load())
			return kube.Node{Address: listener.Addr().String(), Images: []string{"desktop"}, FleetNode: proto.FleetNode{
				State: proto.NodeReady, Running: running, UsedMB: 2048 * running, FreeMB: 2048 * max(0, room-running),
			}}
		},
	})
	context.AfterFunc(ctx, func() { _ = server.Close() })
	workers.Go(func() { _ = server.Serve(listener) })
	synced := make(chan struct{})
	workers.Go(func() { n.lease.FollowNodes(ctx, peers.AskForDigest, func() { close(synced) }) })
	<-synced
	check(n.lease.Acquire(ctx))
	workers.Go(func() { n.lease.Keep(ctx, func() {}) })
	workers.Go(func() { n.Sessions.Watch(ctx, kube.Where{"node": name}, kube.Watcher[kube.Session]{}) })
	return n
}

// simulation is a gateway with simulated nodes.
type simulation struct {
	*cluster.Cluster
	gateway *cluster.Member
	nodes   []*simulated
}

func startSimulation(count int) (s simulation, stop func()) {
	parts, gateway, stopCluster := startCluster()
	rendered, _, err := parts.Settings("node", "simulated")
	check(err)
	path := filepath.Join(parts.Dir, "simulated.yaml")
	check(os.WriteFile(path, must(json.Marshal(rendered)), 0o600))
	settings := must(config.Load(parts.Dir, path)).Fleet
	var workers sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	s = simulation{parts, gateway, make([]*simulated, count)}
	for i := range s.nodes {
		s.nodes[i] = simulate(ctx, &workers, settings, fmt.Sprintf("node-%04d", i), 200_000/count)
	}
	awaitNodes(gateway, count)
	return s, func() {
		cancel()
		workers.Wait()
		stopCluster()
	}
}

// sixteenAtOnce does something so many times, and returns how many a second.
func sixteenAtOnce(count int, work func(i int) error) float64 {
	var group errgroup.Group
	group.SetLimit(16)
	began := time.Now()
	for i := range count {
		group.Go(func() error { return work(i) })
	}
	check(group.Wait())
	return float64(count) / time.Since(began).Seconds()
}

func benchPlacement() {
	var events [2]samples
	for i, count := range []int{100, 1000} {
		s, stop := startSimulation(count)
		events[i] = s.measureIdle()
		s.measurePlacement()
		stop()
	}
	compare("1,000 idle nodes: Lease events a second for each", events[1], "of 100", events[0], 0.8)
}

// measureIdle returns how many events of Leases the API server sends in a second for each node.
func (s simulation) measureIdle() samples {
	const span = 30 * time.Second
	// Those that began to watch as they started have stopped by then.
	time.Sleep(span / 3)
	counts := func() (writes, events float64) {
		return float64(must(s.Calls(cluster.Writes, "leases"))), float64(must(s.Events("leases")))
	}
	writes, events := counts()
	began, busy := time.Now(), cpuTime(s.API.PID())
	time.Sleep(span)
	busy = cpuTime(s.API.PID()) - busy
	laterWrites, laterEvents := counts()
	at, seconds := fmt.Sprintf("%d idle nodes: ", len(s.nodes)), time.Since(began).Seconds()
	bound(at+"the API server's % of a core", samples{100 * busy.Seconds() / span.Seconds()}, 0)
	bound(at+"Lease writes a second", samples{(laterWrites - writes) / seconds}, 0)
	bound(at+"Lease events a second", samples{(laterEvents - events) / seconds}, 0)
	return samples{(laterEvents - events) / seconds / float64(len(s.nodes))}
}

func (s simulation) measurePlacement() {
	const filling, timed = 800, 100
	at, writes := fmt.Sprintf("%d nodes: ", len(s.nodes)), must(s.Calls(cluster.Writes, cluster.Resources))
	rate := sixteenAtOnce(filling, func(int) error {
		_, err := s.gateway.Create(ctx, proto.CreateSession{})
		return err
	})
	writes = must(s.Calls(cluster.Writes, cluster.Resources)) - writes
	rest()
	var ours, bare samples
	for i := range timed {
		ours.time(func() { must(s.gateway.Create(ctx, proto.CreateSession{})) })
		bare.time(func() { must(s.nodes[i].record(ctx)) })
	}
	compare(at+"placement", ours, "the object's write alone", bare, 0)
	bound(at+"API writes for each session", samples{float64(writes) / filling}, 0)
	bound(at+"placed a second, 16 at once", samples{rate}, 0)
}
