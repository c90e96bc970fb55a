package fleet

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// forkFolder has a stored state for each fork that is being spread over several nodes.
const forkFolder = "forks/"

// forks implements desktop.Forks.
type forks struct{ *Node }

// room is how many more sessions of a size this node would start. The pool gives way to them.
func (n *Node) room(memoryMB int) int {
	if !n.open.Load() {
		return 0
	}
	return n.core.Host.Gate.Room(memoryMB) + n.core.Sessions.PoolMemoryMB()/max(1, memoryMB)
}

// Divide fills as few nodes as it can, since the children on one node share their memory.
func (f forks) Divide(ctx context.Context, count int, hardware vm.Hardware) map[string]int {
	// A Lease is seconds old, so each node is asked. So many that have no room after all end the search.
	const mostRefusals = 8
	left := count - f.room(hardware.MemoryMB)
	if left <= 0 {
		return nil
	}
	shares, refusals := map[string]int{}, 0
	for _, node := range f.place(ctx, kube.Want{Machine: machineOf(hardware), MemoryMB: hardware.MemoryMB}) {
		if room := f.roomOn(ctx, node, hardware.MemoryMB); room > 0 {
			shares[node.Name] = min(room, left)
			left -= shares[node.Name]
		} else {
			refusals++
		}
		if left == 0 {
			return shares
		}
		if refusals == mostRefusals {
			break
		}
	}
	return nil
}

func (f forks) roomOn(ctx context.Context, node kube.Node, memoryMB int) (room int) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	_ = f.peers.Call(ctx, node, roomCall, memoryMB, &room) // Then it has none.
	return room
}

// forkOrder has a node start its share of a fork from a stored state, which is under a session's key.
type forkOrder struct {
	desktop.Share
	State   string `json:"state"`
	Session string `json:"session"`
}

func (f forks) StartShares(
	ctx context.Context, from *snapshot.Manifest, shares map[string]desktop.Share,
) (made []proto.Session, _ error) {
	if len(shares) == 0 {
		return nil, nil
	}
	name := forkFolder + rand.Text()
	if err := f.storeState(ctx, name, stateMetadata{Manifest: from}, nil); err != nil {
		return nil, err
	}
	defer func() { _ = f.bucket.Discard(f.ctx(), name) }() // Or a sweep does.
	var mu sync.Mutex
	var calls errgroup.Group
	for node, share := range shares {
		calls.Go(func() error {
			var theirs []proto.Session
			err := f.peers.Call(ctx, f.nodes.Get(node), forkCall, forkOrder{share, name, from.Session}, &theirs)
			mu.Lock()
			defer mu.Unlock()
			made = slices.Concat(made, theirs)
			return err
		})
	}
	err := calls.Wait()
	return made, err
}

func (n *Node) startShare(ctx context.Context, order forkOrder) ([]proto.Session, error) {
	listing, metadata, err := n.openState(ctx, order.State, order.Session)
	if err != nil {
		return nil, err
	}
	hold, err := n.fetchFiles(ctx, listing, metadata.Manifest, nil)
	defer hold.Release()
	if err != nil {
		return nil, err
	}
	return n.core.StartShare(ctx, metadata.Manifest, order.Share)
}
