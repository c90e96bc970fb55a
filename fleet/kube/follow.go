package kube

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/internal/background"
)

// If every node watched every Lease, the API server's work would grow with the square of the nodes. So only the first
// few nodes by name watch, and the rest ask one of them for a Digest. Nothing is elected: a node that gets no answer
// watches for itself, and to have more watchers than are needed does no harm.

const (
	// watchers is how many nodes watch while all is well.
	watchers = 3
	// mostAsked bounds the nodes that are asked in one round.
	mostAsked = 8
	// askPart is how often a node asks, as a part of a lease.
	askPart = 1.0 / 32
)

// Ask puts a question to another node's Lease.Digest.
type Ask func(context.Context, Node, Question) (Digest, error)

// AskForDigest is an Ask.
func (p *Peers) AskForDigest(ctx context.Context, node Node, question Question) (digest Digest, err error) {
	err = p.Call(ctx, node, DigestCall, question, &digest)
	return digest, err
}

// follower keeps one node's NodeList.
type follower struct {
	*Lease
	ask Ask
	// source is the node that answered last, and heard is when.
	source string
	heard  time.Time
	// watch is set while this node watches.
	watch *background.Group
}

// FollowNodes keeps a node's NodeList until ctx ends. It calls synced once that has all the nodes.
func (l *Lease) FollowNodes(ctx context.Context, ask Ask, synced func()) {
	pause := Part(l.Duration, askPart)
	for l.NodeList.readAll(ctx) != nil {
		if background.Sleep(ctx, pause) != nil {
			return
		}
	}
	synced()
	f := &follower{Lease: l, ask: ask, heard: time.Now()}
	defer f.stopWatching()
	// Even a node that is to watch asks first, to learn which nodes have long been silent.
	f.hear(ctx, f.NodeList.UpExcept(f.Node))
	f.step(ctx)
	every(ctx, pause, func() { f.step(ctx) })
}

func (f *follower) step(ctx context.Context) {
	before, rank := f.NodeList.upBefore(f.Node, mostAsked)
	if rank >= watchers && f.hear(ctx, before) {
		return
	}
	// One that is cut off from the API server would only add to the rush when that is back.
	if rank >= watchers && f.Term().Err() != nil && f.hasHadATerm() {
		f.heard = time.Now()
	}
	// If the watchers have gone, the next in line take their places before the rest give up on them.
	patience := min(f.Duration, time.Duration(rank-watchers+1)*Part(f.Duration, renewalPart))
	if f.watch == nil && time.Since(f.heard) >= patience {
		f.NodeList.stopRelying()
		watch := background.NewGroup(ctx)
		watch.Go(func() { f.NodeList.Keep(watch.Context(), f.NodeList.digests.start) })
		f.watch = watch
	}
}

// hear asks the first few of some nodes until one answers, and then relies on that one.
func (f *follower) hear(ctx context.Context, nodes []Node) bool {
	nodes = nodes[:min(len(nodes), mostAsked)]
	// The watchers share the work, and a node stays with one, which then need only tell it what has changed.
	rand.Shuffle(min(len(nodes), watchers), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	if last := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == f.source }); last > 0 {
		nodes[0], nodes[last] = nodes[last], nodes[0]
	}
	for _, node := range nodes {
		asking, cancel := context.WithTimeout(ctx, Part(f.Duration, renewalPart/2))
		digest, err := f.ask(asking, node, Question{From: f.Node, Mark: f.NodeList.lastMark()})
		cancel()
		if err == nil {
			f.stopWatching()
			f.NodeList.relyOn(digest)
			f.source, f.heard = node.Name, time.Now()
			return true
		}
	}
	return false
}

func (f *follower) stopWatching() {
	if f.watch != nil {
		f.watch.Stop()
		f.watch = nil
		f.NodeList.digests.stop()
	}
}

func (l *Lease) hasHadATerm() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.until != 0
}

// upBefore counts the nodes that are up and come before a name, and gives the first few of them.
func (r *NodeList) upBefore(name string, most int) (first []Node, count int) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var names []string
	for other, seen := range r.nodes {
		if other >= name || r.isDown(seen) {
			continue
		}
		count++
		if at, _ := slices.BinarySearch(names, other); at < most {
			names = slices.Insert(names, at, other)
			names = names[:min(len(names), most)]
		}
	}
	for _, other := range names {
		first = append(first, r.nodes[other].Node)
	}
	return first, count
}

func (r *NodeList) readAll(ctx context.Context) error {
	leases, err := r.cluster.leases.List(ctx, nil)
	for _, o := range leases {
		r.note(o)
	}
	return err
}

// Refresh reads all the Leases, unless they are being watched or were read within an age. A Digest leaves out changes
// of a node's load, and tells of a new node a moment late. If it fails, the list stays as it was.
func (r *NodeList) Refresh(ctx context.Context, age time.Duration) {
	asked := time.Now()
	if r.digests.isStarted() {
		return
	}
	r.refreshing.Lock()
	defer r.refreshing.Unlock()
	if began := time.Now(); asked.Sub(r.refreshed) > age && r.readAll(ctx) == nil {
		r.refreshed = began
	}
}
