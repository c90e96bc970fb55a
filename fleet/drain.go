package fleet

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// nodeAdmin implements desktop.Nodes.
type nodeAdmin struct{ *Node }

func (a nodeAdmin) List(ctx context.Context) []proto.FleetNode {
	a.nodes.Refresh(ctx, 0)
	list := []proto.FleetNode{}
	for _, node := range a.nodes.All() {
		list = append(list, node.FleetNode)
	}
	return list
}

// checkIsThisNode refuses a request about another node. A gateway sends it to that node, if it is up.
func (a nodeAdmin) checkIsThisNode(name string) error {
	if name == a.name {
		return nil
	}
	if slices.ContainsFunc(a.nodes.All(), func(node kube.Node) bool { return node.Name == name }) {
		return proto.Errorf(proto.Conflict, "node %s is down, or this request did not come through a gateway", name)
	}
	return proto.Errorf(proto.NotFound, "node %s not found; carrel node ls lists them", proto.Quote(name))
}

func (a nodeAdmin) Drain(ctx context.Context, name string) (proto.Drained, error) {
	if err := a.checkIsThisNode(name); err != nil {
		return proto.Drained{}, err
	}
	return a.drain(ctx)
}

func (a nodeAdmin) Undrain(ctx context.Context, name string) error {
	if err := a.checkIsThisNode(name); err != nil {
		return err
	}
	a.setDrained(false)
	a.reconcileAll()
	return a.lease.Renew(ctx)
}

func (n *Node) setDrained(drained bool) {
	n.draining.Lock()
	defer n.draining.Unlock()
	n.drained = drained
	n.open.Store(!drained)
}

// openUnlessDrained reports whether that is a change.
func (n *Node) openUnlessDrained() bool {
	n.draining.Lock()
	defer n.draining.Unlock()
	return !n.drained && !n.open.Swap(true)
}

// DrainToStop is for a node that is about to stop. It logs how far it got.
func (n *Node) DrainToStop(ctx context.Context) {
	drained, err := n.drain(ctx)
	n.core.Log.Info("drained", "moved", len(drained.Moved), "paused", len(drained.Paused), "error", err)
}

// drainReport gathers what became of each session.
type drainReport struct {
	mu       sync.Mutex
	drained  proto.Drained
	failures []error
}

func (r *drainReport) add(s *session.Session, ran, moved bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err != nil && s.Exists():
		r.failures = append(r.failures, err)
	case moved:
		r.drained.Moved = append(r.drained.Moved, s.ID())
	case ran && err == nil:
		r.drained.Paused = append(r.drained.Paused, s.ID())
	}
}

func (n *Node) drain(ctx context.Context) (proto.Drained, error) {
	report := &drainReport{drained: proto.Drained{Moved: []string{}, Paused: []string{}}}
	n.setDrained(true)
	if err := n.lease.Renew(ctx); err != nil {
		return report.drained, err
	}
	n.core.Sessions.DrainPool()
	// A session may have been starting as the node closed, so they are looked for until there are no new ones.
	for tried := map[string]bool{}; n.moveUntried(ctx, tried, report); {
		continue
	}
	// A socket on a session that sleeps could never wake it here.
	for _, s := range n.core.Sessions.All() {
		if s.Record().IsMovable() {
			ownershipOf(s).calls.cut(proto.Errorf(proto.Cancelled, "the node of session %s is being drained", s.ID()), false)
		}
	}
	slices.Sort(report.drained.Moved)
	slices.Sort(report.drained.Paused)
	if failures := report.failures; failures != nil {
		return report.drained, fmt.Errorf("%d sessions could not leave node %s: %w", len(failures), n.name, failures[0])
	}
	return report.drained, nil
}

// moveUntried moves the sessions that are not in tried, and adds them to it. It reports whether there were any.
func (n *Node) moveUntried(ctx context.Context, tried map[string]bool, report *drainReport) (found bool) {
	var moves errgroup.Group
	moves.SetLimit(runtime.GOMAXPROCS(0))
	for _, s := range n.core.Sessions.All() {
		if tried[s.ID()] || s.Owner().IsRemote() || s.Record().OneShot {
			continue
		}
		tried[s.ID()], found = true, true
		moves.Go(func() error {
			ran, moved, err := ownershipOf(s).move(ctx)
			report.add(s, ran, moved, err)
			return nil
		})
	}
	_ = moves.Wait() // None fails.
	return found
}

// move stores a session, and if it ran has another node resume it. Requests about it wait meanwhile.
func (o *ownership) move(ctx context.Context) (ran, moved bool, _ error) {
	s, moving := o.session, make(chan struct{})
	if !o.moving.CompareAndSwap(nil, &moving) {
		return false, false, proto.Errorf(proto.Conflict, "session %s is being moved already", s.ID())
	}
	defer close(moving)
	defer o.moving.Store(nil)
	err := s.Change(ctx, func(l session.Locked) error {
		if l.VM() == nil {
			return nil
		}
		return displace(ctx, l, "its node is being drained")
	})
	rec := s.Record()
	if err != nil || !rec.Displaced {
		return false, false, err
	}
	if !o.node.offer(ctx, rec) {
		return true, false, nil
	}
	// The requests that have waited must not find it here. The lock fails if it has gone already.
	_ = s.WithLock(ctx, func(l session.Locked) error { return o.reconcile(ctx, l, true) })
	return true, true, nil
}

// offer asks the nodes that suit a displaced session to resume it, one by one, and reports whether one has.
func (n *Node) offer(ctx context.Context, rec state.Record) bool {
	want := kube.Want{Machine: machineOf(rec.Stacks.Hardware), MemoryMB: rec.MemoryMB, Image: rec.Image}
	for _, node := range n.place(ctx, want) {
		err := n.peers.Call(ctx, node, resumeCall, rec.ID, nil)
		if err == nil {
			return true
		}
		n.core.Log.Info("a node did not take a session", "session", rec.ID, "error", err)
	}
	return false
}

// takeDisplaced takes on a session that ran on a node which is being drained.
func (n *Node) takeDisplaced(ctx context.Context, id string) error {
	ctx, done, err := n.Receive(ctx, id)
	defer done()
	s := n.core.Sessions.Get(id)
	if errors.Is(err, ErrElsewhere) || err == nil && s == nil {
		return nil // It has been woken or deleted meanwhile.
	}
	if err != nil {
		return err
	}
	return s.Change(ctx, func(l session.Locked) error {
		rec := l.Record()
		if !rec.Displaced {
			return nil
		}
		if !n.describe().Fits(rec.MemoryMB) {
			return proto.Errorf(proto.NoCapacity, "it has no room for %d MiB", rec.MemoryMB)
		}
		return ownershipOf(s).resumeDisplaced(ctx, l)
	})
}

// CheckWelcome fails if the session could go anywhere, and this node would not start it. A gateway hears of a drain a
// moment after the one who asked for it, and would otherwise take the node's refusal for the fleet's.
func (n *Node) CheckWelcome(id string) error {
	if s := n.core.Sessions.Get(id); s != nil && !n.open.Load() && s.Record().IsMovable() {
		return errDraining
	}
	return nil
}
