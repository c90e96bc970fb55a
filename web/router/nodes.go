package router

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// anyNodes orders all nodes by their state, and then at random. With a seed, every gateway gets the same order.
// Nodes that seem down come last but are not left out, since all seem down while the API server is.
func (x *exchange) anyNodes(seed string) []kube.Node {
	nodes, salt := x.nodeList.All(), rand.Uint64()
	if seed != "" {
		salt = xxhash.Sum64String(seed)
	}
	rank := map[proto.NodeState]int{proto.NodeDraining: 1, proto.NodeDown: 2}
	draw := func(n kube.Node) uint64 { return (xxhash.Sum64String(n.Name) ^ salt) * 0x9e3779b97f4a7c15 }
	slices.SortFunc(nodes, func(a, b kube.Node) int {
		return cmp.Or(cmp.Compare(rank[a.State], rank[b.State]), cmp.Compare(draw(a), draw(b)))
	})
	return nodes
}

// toAny is for a request that is about no session, unless its token is one's own.
func (x *exchange) toAny() (*http.Response, error) { return x.toSession("") }

// toAnyNode sends the repeats of a request to the same node, which has its answer.
func (x *exchange) toAnyNode() (*http.Response, error) {
	return x.offer(x.anyNodes(cmp.Or(x.seed, x.r.Header.Get(proto.KeyHeader))))
}

func (x *exchange) toNamed(name string) (*http.Response, error) {
	if node := x.nodeList.Get(name); node.Address != "" {
		return x.offer([]kube.Node{node})
	}
	if x.r.Header.Get(proto.NodeHeader) != "" {
		return nil, proto.Errorf(proto.NotFound, "node %s not found; carrel node ls lists them", proto.Quote(name))
	}
	return x.toAnyNode()
}

// place finds a node for new sessions. image is that of a request which names none.
func (x *exchange) place(asked request, image string) (*http.Response, error) {
	want := kube.Want{Image: cmp.Or(asked.Image, asked.TemplateID, image), MemoryMB: asked.MemoryMB}
	if id := cmp.Or(asked.Snapshot, asked.TemplateID); kube.IsSnapshotID(id) {
		// Whatever fails here, the node says.
		if o, err := x.cluster.Snapshots.Get(x.ctx(), id); err == nil {
			want = kube.Want{Parent: o.Spec.Node, Machine: o.Spec.Machine, MemoryMB: int(o.Spec.MemoryMB)}
		}
	}
	want.MemoryMB *= min(max(1, asked.Count), x.settings.Limits.ForkCount)
	nodes := kube.Place(x.nodeList.All(), want)
	if len(nodes) == 0 {
		nodes = x.anyNodes("")
	}
	x.r.Header.Set(kube.PlacedHeader, "true")
	response, err := x.offer(nodes, proto.Unavailable, proto.Unsupported)
	if err != nil || response.Header.Get(kube.AskHeader) == "" || !x.whole {
		return response, err
	}
	// If the node that had it first is gone, this answer says that the outcome is not known.
	x.codeOf(response)
	first, err := x.send(x.ctx(), x.nodeList.Get(response.Header.Get(kube.AskHeader)))
	if errors.Is(err, kube.ErrUnreached) {
		return response, nil
	}
	return first, err
}

// toWhoeverHasIt asks each node until one has what the request names.
func (x *exchange) toWhoeverHasIt() (last *http.Response, err error) {
	x.keepBody(true)
	for nodes := x.anyNodes(""); ; nodes = nodes[min(len(nodes), mostTries):] {
		discard(last)
		last, err = x.offer(nodes, proto.NotFound)
		moreToTry := len(nodes) > mostTries && nodes[mostTries].State != proto.NodeDown
		if err != nil || !moreToTry || x.codeOf(last) != proto.NotFound {
			return last, err
		}
	}
}

// toSigner is for a URL that E2B's SDK has signed. That names no session, so each node is asked whether it knows the signature.
func (x *exchange) toSigner() (*http.Response, error) {
	question := x.r.Clone(x.ctx())
	question.Method, question.Body, question.ContentLength = http.MethodOptions, http.NoBody, 0
	question.Header = http.Header{}
	for _, node := range x.nodeList.Up() {
		answer, err := (&exchange{Gateway: x.Gateway, w: x.w, r: question}).send(x.ctx(), node)
		discard(answer)
		if err == nil && answer.StatusCode == http.StatusOK {
			return x.offer([]kube.Node{node})
		}
	}
	return x.toAny()
}
