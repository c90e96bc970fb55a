package desktop

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// Nodes lists a fleet's nodes. A server that runs alone has none.
func (c *Caller) Nodes(ctx context.Context) (proto.NodeList, error) {
	list := proto.NodeList{Nodes: []proto.FleetNode{}}
	if err := c.allow(ctx, operation{kind: ops.NodeList, refusal: c.unlessOperator("list the nodes")}); err != nil || c.svc.fleet == nil {
		return list, err
	}
	for _, node := range c.svc.fleet.roster.All() {
		list.Nodes = append(list.Nodes, node.FleetNode)
	}
	return list, nil
}

// onNode passes an operation on a node, which a gateway has sent to that node.
func (c *Caller) onNode(ctx context.Context, kind *ops.Op, node string, work func(*member) error) error {
	return c.pass(ctx, operation{kind: kind, args: args{"node": clip(node)}, refusal: c.unlessOperator("drain a node")}, func() error {
		if m := c.svc.fleet; m == nil {
			return proto.Errorf(proto.Unsupported, "this server runs alone, and has no nodes; docs/fleet.md says how to run many")
		} else if m.name == node {
			return work(m)
		} else if slices.ContainsFunc(m.roster.All(), func(n kube.Node) bool { return n.Name == node }) {
			return proto.Errorf(proto.Conflict, "node %s is down, or this request did not come through a gateway", node)
		}
		return proto.Errorf(proto.NotFound, "node %s not found; carrel node ls lists them", proto.Quote(node))
	})
}

// DrainNode has a node take no more sessions, and moves those that it runs to others.
func (c *Caller) DrainNode(ctx context.Context, node string) (drained proto.Drained, err error) {
	err = c.onNode(ctx, ops.NodeDrain, node, func(m *member) (err error) { drained, err = m.drain(ctx); return err })
	return drained, err
}

// UndrainNode has a node take sessions again.
func (c *Caller) UndrainNode(ctx context.Context, node string) error {
	return c.onNode(ctx, ops.NodeUndrain, node, func(m *member) error {
		m.open.Store(true)
		m.squareAll()
		return m.lease.Renew(ctx)
	})
}

// Drain is for a server that is about to stop, and does nothing on one that runs alone.
func (s *Service) Drain(ctx context.Context) {
	if s.fleet != nil {
		drained, err := s.fleet.drain(ctx)
		s.Log.Info("drained", "moved", len(drained.Moved), "paused", len(drained.Paused), "error", err)
	}
}

func (m *member) drain(ctx context.Context) (proto.Drained, error) {
	drained := proto.Drained{Moved: []string{}, Paused: []string{}}
	m.open.Store(false)
	if err := m.lease.Renew(ctx); err != nil {
		return drained, err
	}
	m.svc.pool.drain()
	var mu sync.Mutex
	var failures []error
	// A session may have been starting as the node closed.
	for tried, found := map[string]bool{}, true; found; {
		var moves errgroup.Group
		moves.SetLimit(runtime.GOMAXPROCS(0))
		found = false
		for _, s := range m.svc.all() {
			if tried[s.id] || s.visiting.Load() || s.record().OneShot {
				continue
			}
			tried[s.id], found = true, true
			moves.Go(func() error {
				ran, moved, err := s.move(ctx)
				mu.Lock()
				defer mu.Unlock()
				if err != nil && s.alive.Err() == nil {
					failures = append(failures, err)
				} else if moved {
					drained.Moved = append(drained.Moved, s.id)
				} else if ran && err == nil {
					drained.Paused = append(drained.Paused, s.id)
				}
				return nil
			})
		}
		_ = moves.Wait() // None fails.
	}
	// A socket on a session that sleeps could never wake it here.
	for _, s := range m.svc.all() {
		if s.record().movable() {
			s.cutCalls()
		}
	}
	slices.Sort(drained.Moved)
	slices.Sort(drained.Paused)
	if failures != nil {
		return drained, fmt.Errorf("%d sessions could not leave node %s: %w", len(failures), m.name, failures[0])
	}
	return drained, nil
}

// CheckWelcome fails if the session could go anywhere, and this node would not start it. A gateway hears of a drain a moment
// after the one who asked for it, and would otherwise take the node's refusal for the fleet's.
func (s *Service) CheckWelcome(id string) error {
	if session := s.byID(id); session != nil && !s.fleet.open.Load() && session.record().movable() {
		return errDraining
	}
	return nil
}

// presentCalls is the context of a request that comes now.
func (s *session) presentCalls() (calls context.Context) {
	s.set(func() {
		if s.calls == nil {
			s.calls, s.endCalls = context.WithCancelCause(s.here)
		}
		calls = s.calls
	})
	return calls
}

func (s *session) cutCalls() {
	s.set(func() {
		if s.calls != nil {
			s.endCalls(proto.Errorf(proto.Cancelled, "the node of session %s is being drained", s.id))
			s.calls = nil
		}
	})
}

// move stores a session, and if it ran has another node resume it. Requests about it wait meanwhile.
func (s *session) move(ctx context.Context) (ran, moved bool, err error) {
	m, moving := s.svc.fleet, make(chan struct{})
	if !s.moving.CompareAndSwap(nil, &moving) {
		return false, false, proto.Errorf(proto.Conflict, "session %s is being moved already", s.id)
	}
	defer func() { s.moving.Store(nil); close(moving) }()
	err = s.changing(ctx, func() error {
		if s.inst == nil {
			return nil
		}
		return s.displace(ctx, "its node is being drained")
	})
	rec := s.record()
	if err != nil || !rec.Displaced {
		return false, false, err
	}
	for _, node := range kube.Place(m.roster.All(), kube.Want{Machine: machineOf(rec.Stacks.Hardware), MemoryMB: rec.MemoryMB, Image: rec.Image}) {
		if node.Name == m.name {
			continue
		} else if err := m.peers.Call(ctx, node, resumeCall, s.id, nil); err != nil {
			s.svc.Log.Info("a node did not take a session", "session", s.id, "error", err)
			continue
		}
		// The requests that have waited must not find it here.
		_ = s.locked(ctx, func() error { return s.square(ctx, true) }) // It fails if it has gone already.
		return true, true, nil
	}
	return true, false, nil
}

// resumeDisplaced takes on a session that ran on a node which is being drained.
func (m *member) resumeDisplaced(ctx context.Context, id string) error {
	ctx, done, err := m.svc.Receive(ctx, id)
	defer done()
	s := m.svc.byID(id)
	if errors.Is(err, ErrElsewhere) || err == nil && s == nil {
		return nil // It has been woken or deleted meanwhile.
	} else if err != nil {
		return err
	}
	return s.changing(ctx, func() error {
		if rec := s.record(); !rec.Displaced {
			return nil
		} else if !m.describe().Fits(rec.MemoryMB) {
			return proto.Errorf(proto.NoCapacity, "it has no room for %d MiB", rec.MemoryMB)
		}
		return s.resumeDisplaced(ctx)
	})
}
