package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

const (
	nodeLabel        = Group + "/node"
	statusAnnotation = Group + "/status"
	leasePrefix      = "carrel-node-"
)

// Node is what a node says of itself in its Lease.
type Node struct {
	proto.FleetNode
	// Address is where the other members reach it.
	Address string `json:"address"`
	// Machines are those that it provides, and Images those that it has a template of.
	Machines []string `json:"machines"`
	Images   []string `json:"images"`
	// Usage is what each tenant has used on it.
	Usage map[string]Usage `json:"usage,omitempty"`
	// JournalFailing is for the gateways' metrics.
	JournalFailing bool `json:"journalFailing,omitempty"`
}

// Usage is the counts that only grow, since the start of a period.
type Usage struct {
	Period int64 `json:"period,omitempty"`
	proto.Budget
}

type leaseSpec struct {
	// Holder is the id of a state folder, and empty once its server has left.
	Holder  string `json:"holderIdentity"`
	Seconds int64  `json:"leaseDurationSeconds"`
	Renewed string `json:"renewTime"`
}

// sighting is a Lease as it was last seen. No clock but the observer's own is trusted, so what counts is how long
// that version has stood.
type sighting struct {
	Node
	lease   leaseSpec
	version string
	// since is zero if another node has seen it stand for its whole time.
	since time.Time
}

// NodeList is the nodes, as far as one member has heard.
type NodeList struct {
	cluster *Cluster

	mu    sync.RWMutex
	nodes map[string]sighting
	// relayed is set while another node watches the Leases for this one.
	relayed *relay

	digests digester
	// refreshing guards refreshed.
	refreshing sync.Mutex
	refreshed  time.Time
}

// NewNodeList is empty until it is kept or shared.
func (c *Cluster) NewNodeList() *NodeList { return &NodeList{cluster: c, nodes: map[string]sighting{}} }

// isDown and current are called with mu held.
func (r *NodeList) isDown(s sighting) bool {
	if s.lease.Holder == "" || s.since.IsZero() {
		return true
	}
	return r.relayed == nil && time.Since(s.since) > time.Duration(s.lease.Seconds)*time.Second
}

func (r *NodeList) current(s sighting) Node {
	if r.isDown(s) {
		s.State = proto.NodeDown
	}
	return s.Node
}

// Keep watches the Leases until ctx ends. It calls synced once it has them all.
func (r *NodeList) Keep(ctx context.Context, synced func()) {
	r.cluster.leases.Watch(ctx, nil, Watcher[leaseSpec]{
		Changed: func(o Object[leaseSpec]) { r.note(o) },
		Gone:    r.forget,
		Synced:  synced,
	})
}

// note returns the node as it then is.
func (r *NodeList) note(o Object[leaseSpec]) Node {
	seen := sighting{lease: o.Spec, version: o.ResourceVersion, since: time.Now()}
	_ = json.Unmarshal([]byte(o.Annotations[statusAnnotation]), &seen.Node) // Then it offers nothing.
	seen.Name = strings.TrimPrefix(o.Name, leasePrefix)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nodes[seen.Name].version != seen.version {
		r.nodes[seen.Name] = seen
	}
	return r.current(r.nodes[seen.Name])
}

func (r *NodeList) forget(lease string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := strings.TrimPrefix(lease, leasePrefix)
	// A node whose Lease is deleted does not know at once, so it is given its time like any other.
	if seen, known := r.nodes[name]; known && !r.isDown(seen) {
		return
	}
	delete(r.nodes, name)
}

// doubt gives every node its time afresh. It is for an observer who has been cut off, as they all may have been.
func (r *NodeList) doubt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, seen := range r.nodes {
		seen.since = time.Now()
		r.nodes[name] = seen
	}
	if r.relayed != nil {
		r.relayed.mark = Mark{}
	}
}

// Get describes a node. One that has not been heard of is down.
func (r *NodeList) Get(name string) Node {
	r.mu.RLock()
	defer r.mu.RUnlock()
	node := r.current(r.nodes[name])
	node.Name = name
	return node
}

// Lost reports whether a session has gone down with its node, whatever that node last wrote of it.
func (r *NodeList) Lost(s Session) bool {
	return s.State == proto.Lost || !s.Movable && r.Get(s.Node).State == proto.NodeDown
}

// Confirm is Get, but asks the API server before it says that a node is down. Such a node runs no session, and can
// start none without writing to that session's object.
func (r *NodeList) Confirm(ctx context.Context, name string) (Node, error) {
	// Its time must have been up before the question was asked.
	r.mu.RLock()
	seen := r.nodes[name]
	node := r.current(seen)
	r.mu.RUnlock()
	node.Name = name
	if node.State != proto.NodeDown {
		return node, nil
	}
	lease, err := r.cluster.leases.Get(ctx, leasePrefix+name)
	if proto.CodeOf(err) == proto.NotFound {
		return node, nil
	}
	if err != nil || lease.ResourceVersion == seen.version {
		return node, err
	}
	return r.note(lease), nil
}

// All lists the nodes, by name.
func (r *NodeList) All() []Node {
	r.mu.RLock()
	nodes := make([]Node, 0, len(r.nodes))
	for _, seen := range r.nodes {
		nodes = append(nodes, r.current(seen))
	}
	r.mu.RUnlock()
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// Up lists those that are not down.
func (r *NodeList) Up() []Node {
	return slices.DeleteFunc(r.All(), func(n Node) bool { return n.State == proto.NodeDown })
}

// UpExcept is Up without one node.
func (r *NodeList) UpExcept(name string) []Node {
	return slices.DeleteFunc(r.Up(), func(n Node) bool { return n.Name == name })
}
