package fleet

import (
	"context"
	"encoding/json"

	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// sessionObject is what Kubernetes has of a session.
type sessionObject = kube.Object[kube.Session]

// sharedSession is what a session's object seals. Its JSON is a stored format.
type sharedSession struct {
	Record state.Record `json:"record"`
	Used   proto.Budget `json:"used"`
	// Seq is past every entry that its journal had by then.
	Seq int64 `json:"seq"`
}

// sharedPart is the part of a record that holds on any node. The keys of its layers stay out of Kubernetes.
func sharedPart(rec state.Record) state.Record {
	rec.Stacks = snapshot.Stacks{Content: rec.Stacks.WithoutLayers()}
	rec.VM, rec.Pause = "", ""
	return rec
}

// fingerprint differs between two records if their objects would.
func fingerprint(rec state.Record) []byte {
	data, _ := json.Marshal([]any{sharedPart(rec), rec.IsMovable()}) // Its fields are plain.
	return data
}

func (n *Node) specOf(rec state.Record, used proto.Budget) kube.Session {
	return kube.Session{
		Node:     rec.Node,
		Epoch:    rec.Epoch,
		Tenant:   rec.Tenant,
		Name:     rec.Name,
		Family:   rec.FamilyID(),
		Image:    rec.Image,
		State:    rec.State,
		MemoryMB: int64(rec.MemoryMB),
		Machine:  machineOf(rec.Stacks.Hardware),
		Movable:  rec.IsMovable(),
		Sealed:   n.secret.Seal(rec.ID, sharedSession{sharedPart(rec), used, n.core.Journal.Now()}),
	}
}

// owns reports whether an object says that the session is still this node's, since the record was made or taken.
func (n *Node) owns(o sessionObject, rec state.Record) bool {
	return o.Spec.Node == n.name && o.Spec.Epoch == rec.Epoch
}

// unseal is a session as its object and its node's lease have it.
func (n *Node) unseal(o sessionObject) (shared sharedSession, err error) {
	if err := n.secret.Open(o.Name, o.Spec.Sealed, &shared); err != nil {
		return shared, err
	}
	if shared.Record.State != proto.Lost && n.nodes.Lost(o.Spec) {
		err = shared.Record.Apply(state.Now(state.Lose, "node "+o.Spec.Node+" went down"))
	}
	return shared, err
}

// mayExist is false only of a session that is known to be on no node. A node's own notes cannot tell one that ended
// from one that left.
func (n *Node) mayExist(ctx context.Context, id string) bool {
	_, err := n.cluster.Sessions.Get(ctx, id)
	return proto.CodeOf(err) != proto.NotFound
}
