package fleet

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// The calls that nodes make on each other.
const (
	awaitCall   = "await"
	resumeCall  = "resume"
	destroyCall = "destroy"
	roomCall    = "room"
	forkCall    = "fork"
	// dropCall has a node delete its copy of a recording.
	dropCall = "drop-recording"
)

// AnswerPeer serves a call of another node's.
func (n *Node) AnswerPeer(ctx context.Context, call string, body []byte) (any, error) {
	switch call {
	case awaitCall:
		return answer(body, func(revision kube.Revision) (any, error) { return nil, n.records.Await(ctx, revision) })
	case kube.DigestCall:
		return answer(body, func(question kube.Question) (any, error) { return n.lease.Digest(question) })
	case roomCall:
		return answer(body, func(memoryMB int) (any, error) { return n.room(memoryMB), nil })
	case forkCall:
		return answer(body, func(order forkOrder) (any, error) { return n.startShare(ctx, order) })
	case dropCall:
		return answer(body, func(id string) (any, error) { return nil, n.dropRecording(id, nil) })
	case resumeCall:
		return answer(body, func(id string) (any, error) { return nil, n.takeDisplaced(ctx, id) })
	case destroyCall:
		return answer(body, func(order purgeOrder) (any, error) { return n.destroyHere(ctx, order) })
	}
	return nil, proto.Errorf(proto.Unsupported, "this node does not know the call %s; upgrade Carrel", proto.Quote(call))
}

func answer[In any](body []byte, serve func(In) (any, error)) (any, error) {
	var in In
	if err := json.Unmarshal(body, &in); err != nil {
		return nil, proto.Errorf(proto.Invalid, "the call cannot be read: %v", err)
	}
	return serve(in)
}

// eachPeer calls on all other nodes that are up, at once. It returns the names of those that failed or are down.
func (n *Node) eachPeer(ctx context.Context, call func(kube.Node) error) (missed []string) {
	n.nodes.Refresh(ctx, 0)
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, node := range n.nodes.All() {
		if node.Name == n.name {
			continue
		}
		calls.Go(func() {
			if node.State == proto.NodeDown || call(node) != nil {
				mu.Lock()
				defer mu.Unlock()
				missed = append(missed, node.Name)
			}
		})
	}
	calls.Wait()
	return missed
}

// place orders the other nodes that could take some sessions, best first.
func (n *Node) place(ctx context.Context, want kube.Want) []kube.Node {
	// The Leases themselves are about this old.
	n.nodes.Refresh(ctx, n.lease.Duration/8)
	return slices.DeleteFunc(kube.Place(n.nodes.All(), want), func(node kube.Node) bool { return node.Name == n.name })
}

// tellPeers is eachPeer for a call that has no answer, and that is not waited for long.
func (n *Node) tellPeers(ctx context.Context, call string, in any) (missed []string) {
	return n.eachPeer(ctx, func(node kube.Node) error {
		ctx, cancel := context.WithTimeout(ctx, peerTimeout)
		defer cancel()
		return n.peers.Call(ctx, node, call, in, nil)
	})
}

// requestFolder, in the bucket, has which node has had which idempotency key.
const requestFolder = "requests/"

// WithKeyClaim marks the context of a request that a gateway could have sent to any node. If its idempotency key has
// been to another, the request fails, and ask is told which.
func (n *Node) WithKeyClaim(ctx context.Context, ask func(node string)) context.Context {
	return auth.WithKeyClaim(ctx, func(ctx context.Context, owner, key string) (release func(), _ error) {
		name := requestFolder + n.secret.Digest(owner+"\n"+key)
		first, err := n.bucket.Create(ctx, name, []byte(n.name))
		if err != nil {
			return nil, err
		}
		if node := string(first); node != n.name {
			ask(node)
			return nil, proto.Errorf(proto.OutcomeUnknown,
				"the request with this idempotency key went to node %s, which does not answer, and may have taken effect", node)
		}
		return func() {
			ctx, cancel := context.WithTimeout(n.lasting.Context(), 5*time.Second)
			defer cancel()
			_ = n.bucket.Delete(ctx, name) // A repeat then comes here again, and is tried again.
		}, nil
	})
}
