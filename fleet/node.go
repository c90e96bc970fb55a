// Package fleet makes a server one node of many. It implements each of desktop.Seams on what the nodes share: objects
// in Kubernetes, through package kube, and an S3 bucket, through package objstore.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// Node is a server's part in a fleet. It implements desktop.Membership.
type Node struct {
	core *desktop.Core
	// name is the node's, and holder its state folder's.
	name, holder string
	// cpus are the models that guests can have here.
	cpus []string

	cluster *kube.Cluster
	secret  kube.Secret
	peers   *kube.Peers
	nodes   *kube.NodeList
	records *kube.RecordStore
	lease   *kube.Lease
	bucket  *objstore.Bucket

	// open is set while the node takes sessions: once it has fetched the popular templates, and not while it is drained.
	open      atomic.Bool
	recovered atomic.Bool
	// draining guards drained, and is held to change open.
	draining sync.Mutex
	drained  bool
	// ownAtStart has the objects that named this node as it started. It is used only while it recovers.
	ownAtStart map[string]sessionObject
	fetching   singleflight.Group
	// journalDue has the journal stored now. storingJournal is held while it is.
	journalDue     chan struct{}
	storingJournal background.Semaphore
	// leftIsCleared belongs to the holder of storingJournal. It is set once the bucket no longer says that the node has left.
	leftIsCleared bool
	// movingRecordings keeps the storing, fetching and dropping of a recording apart, and settledRecordings has the ids
	// of those here that need no storing.
	movingRecordings  [16]sync.Mutex
	settledRecordings sync.Map
	// lasting outlasts the server's own background, since the lease must be held while the last sessions are paused.
	lasting *background.Group
}

// Seams implements desktop.Membership.
func (n *Node) Seams() desktop.Seams {
	return desktop.Seams{
		Directory: directory{n},
		Templates: imageCache{n},
		Snapshots: snapshots{n},
		Reach:     reach{n},
		Census:    census{n},
		Records:   records{n},
		History:   history{n},
		Nodes:     nodeAdmin{n},
		Archive:   archive{n},
		Forks:     forks{n},
	}
}

// ctx ends when the server begins to close.
func (n *Node) ctx() context.Context { return n.core.Background.Context() }

// Start waits until the node knows what holds across the fleet, and has its lease.
func (n *Node) Start(ctx context.Context) error {
	n.core.Stores.Volumes.Fleet = volumes{n}
	life, synced := n.lasting.Context(), make(chan struct{}, 2)
	noteSynced := func() { synced <- struct{}{} }
	n.lasting.Go(func() { n.lease.FollowNodes(life, n.peers.AskForDigest, noteSynced) })
	n.lasting.Go(func() { n.peers.KeepHangingUp(life, n.nodes) })
	n.lasting.Go(func() { n.records.Keep(life, n.appliers(), n.core.Log, noteSynced) })
	for range cap(synced) {
		select {
		case <-synced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := n.lease.Acquire(ctx); err != nil {
		return err
	}
	watchdog, err := n.startWatchdog()
	if err != nil {
		return fmt.Errorf("start the watchdog: %w", err)
	}
	n.lasting.Go(func() { n.keepLease(watchdog) })
	clearing, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	_ = n.clearLeft(clearing) // The first storing of the journal tries again.
	return nil
}

func (n *Node) startWatchdog() (*kube.Watchdog, error) {
	return kube.StartWatchdog(n.core.Config.Home, n.core.Config.Driver, n.lease.Duration)
}

// keepLease renews the lease, and shows the watchdog that the server is alive.
func (n *Node) keepLease(watchdog *kube.Watchdog) {
	defer func() { _ = watchdog.Close() }() // It is a pipe.
	n.lease.Keep(n.lasting.Context(), func() {
		if watchdog.Beat() == nil {
			return
		}
		next, err := n.startWatchdog()
		n.core.Log.Warn("the watchdog has gone, and is started again", "error", err)
		if err == nil {
			_ = watchdog.Close()
			watchdog = next
		}
	})
}

// Begin has a node that has recovered its sessions take part.
func (n *Node) Begin() {
	n.recovered.Store(true)
	n.openWhenWarm()
	watcher := kube.Watcher[kube.Session]{Synced: n.reconcileAll, Gone: func(id string) {
		if s := n.core.Sessions.Get(id); s != nil {
			ownershipOf(s).reconcileNow()
		}
	}}
	n.lasting.Go(func() { n.cluster.Sessions.Watch(n.lasting.Context(), kube.Where{"node": n.name}, watcher) })
	n.core.Background.Go(n.keepJournalStored)
	n.core.Background.Go(n.keepSwept)
	n.core.Background.Go(n.keepCountingOthers)
	_ = n.lease.Renew(n.ctx()) // The next renewal says the same.
}

// Leave is the last that a node does. With a VM left running, it lets its lease run out, and the watchdog end that.
func (n *Node) Leave() {
	storing, cancel := context.WithTimeout(n.lasting.Context(), n.lease.Duration)
	defer cancel()
	err := n.storeLastOfJournal(storing)
	err = errors.Join(err, n.storeRecordings(storing))
	n.lasting.Stop()
	isRunning := func(s *session.Session) bool { return s.Record().State == proto.Running }
	if !slices.ContainsFunc(n.core.Sessions.All(), isRunning) {
		releasing, cancel := context.WithTimeout(context.Background(), n.lease.Duration)
		defer cancel()
		err = errors.Join(err, n.lease.Release(releasing))
	}
	if err != nil {
		n.core.Log.Warn("the fleet has not heard all of this node's leaving", "error", err)
	}
}

// Abort implements desktop.Membership.
func (n *Node) Abort() { n.lasting.Stop() }

// machineOf names a kind of VM. A saved VM runs only on a node that provides its kind.
func machineOf(h vm.Hardware) string {
	return strings.Join([]string{h.Driver, h.Accel, h.Machine, h.CPU}, "/")
}

// machines lists those that this node provides.
func (n *Node) machines() (machines []string) {
	hardware := n.core.Driver.Hardware(proto.Shape{})
	for _, cpu := range n.cpus {
		hardware.CPU = cpu
		machines = append(machines, machineOf(hardware))
	}
	return machines
}

// describe is the node as its lease tells the others.
func (n *Node) describe() kube.Node {
	c := n.core
	node := kube.Node{
		FleetNode: proto.FleetNode{
			Name:    n.name,
			State:   proto.NodeDraining,
			Version: proto.Version,
			Accel:   c.Host.Accel(),
			CPUs:    n.cpus,
		},
		Address:  c.Config.Fleet.Address,
		Machines: n.machines(),
		Images:   c.Templates.ReadyImages(),
		Usage:    n.usageHere(),
	}
	node.JournalFailing = c.Journal.Failing()
	if n.open.Load() {
		node.State = proto.NodeReady
	}
	node.Running, node.UsedMB, node.FreeMB = c.Host.Gate.Load()
	// The pool gives way to any session.
	warm := c.Sessions.PoolMemoryMB()
	node.UsedMB -= warm
	node.FreeMB += warm
	return node
}

// isFirst reports whether this is the first node by name that is up, which does what concerns them all.
func (n *Node) isFirst() bool {
	up := n.nodes.Up()
	return len(up) > 0 && up[0].Name == n.name
}

func (n *Node) isDown(node string) bool { return n.nodes.Get(node).State == proto.NodeDown }
