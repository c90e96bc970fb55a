package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/erasure"
	"github.com/carrel-vm/carrel/desktop/storage/keyring"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// inheritanceFolder has an empty object for each time that a session took on another's data:
	// SOURCE/AS_OF-AT-DESCENDANT.
	inheritanceFolder = "heirs/"
	// purgeOrderLife is how long a node that was down can stay so, and still hear of a purge.
	purgeOrderLife = 365 * 24 * time.Hour
)

// reach implements erasure.Reach.
type reach struct{ *Node }

func (r reach) Descendants(ctx context.Context, sessions []string) (map[string]time.Time, error) {
	return keyring.DescendantsBy(sessions, func(source string, since int64) (found []keyring.Inheritance, _ error) {
		items, err := r.bucket.List(ctx, inheritanceFolder+source+"/", "")
		for _, item := range items {
			var one keyring.Inheritance
			var asOf int64
			if _, err := fmt.Sscanf(item.Name, "%d-%d-%s", &asOf, &one.At, &one.Descendant); err == nil && asOf >= since {
				found = append(found, one)
			}
		}
		return found, err
	})
}

// Labelled reads every key that is stored.
func (r reach) Labelled(ctx context.Context, tenant string, labels []string) ([]string, error) {
	const atOnce = 32
	ids, err := erasure.Alone{Eraser: r.core.Eraser}.Labelled(ctx, tenant, labels)
	if err != nil {
		return nil, err
	}
	keys, err := r.bucket.List(ctx, keyFolder, "")
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(atOnce)
	for _, key := range keys {
		reads.Go(func() error {
			shared, err := r.storedKey(ctx, key.Name)
			if err != nil || shared.Tenant != tenant {
				return err
			}
			has, err := r.core.Stores.Keys.LabelsOf(key.Name, shared)
			if err != nil || !proto.HasLabels(has, labels) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			ids = append(ids, key.Name)
			return nil
		})
	}
	err = reads.Wait()
	slices.Sort(ids)
	return slices.Compact(ids), err
}

func (r reach) Standing(ctx context.Context, session string) (keyring.Standing, error) {
	if _, err := r.cluster.Sessions.Get(ctx, session); proto.CodeOf(err) != proto.NotFound {
		return keyring.Standing{}, err
	}
	shared, err := r.storedKey(ctx, session)
	if err != nil && proto.CodeOf(err) != proto.NotFound {
		return keyring.Standing{}, err
	}
	return keyring.Standing{Ended: true, Wiped: shared.Wrapped == nil}, nil
}

// purgeOrder has a node destroy what it has of a session. Its JSON is a stored format.
type purgeOrder struct {
	Session string `json:"session"`
	Tenant  string `json:"tenant"`
	Actor   string `json:"actor"`
}

// Destroy takes a session off every node, the record and the bucket. The stored key goes last.
func (r reach) Destroy(ctx context.Context, p *erasure.Purge, id string) error {
	tenant := p.Receipt.Tenant
	itsSnapshots, err := snapshots(r).List(ctx, tenant, id, anySnapshot)
	if err != nil {
		return err
	}
	if err := r.doomKey(ctx, id); err != nil {
		return err
	}
	_, err = r.bucket.Open(ctx, recordingFolder+id)
	hasStoredRecording, recordingsBefore := err == nil, p.Receipt.Recordings
	order := purgeOrder{Session: id, Tenant: tenant, Actor: p.Caller.Who.Name}
	missed := r.orderPeers(ctx, p, order)
	if r.hasAnythingOf(id) {
		if err := p.DestroyHere(ctx, id); err != nil {
			return err
		}
	}
	// What fails from here on is left for the next purge, and the rest is still done.
	errs := []error{r.leaveOrder(ctx, p, order, missed)}
	for _, entry := range itsSnapshots {
		p.Add(proto.Receipt{Snapshots: []string{entry.ID}})
		errs = append(errs, snapshots(r).Remove(ctx, entry.ID))
	}
	errs = append(errs,
		r.cluster.Sessions.Delete(ctx, id, ""),
		r.discardStates(ctx, id),
		r.discardRecording(ctx, id),
		r.bucket.Prune(ctx, journalFolder+id+"/", objstore.Everything),
	)
	if hasStoredRecording {
		// However many nodes had a copy.
		p.Receipt.Recordings = recordingsBefore + 1
	}
	p.Add(proto.Receipt{}) // This drops what both this node and another have listed.
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	return r.replaceKey(ctx, id, keyring.Shared{Tenant: tenant})
}

func (n *Node) hasAnythingOf(session string) bool {
	_, err := n.core.Stores.Keys.Get(session)
	return proto.CodeOf(err) != proto.NotFound
}

// doomKey gives this node a session's key, and marks the stored one so that no other takes it.
func (n *Node) doomKey(ctx context.Context, id string) error {
	if err := n.fetchKey(ctx, id); err != nil && proto.CodeOf(err) != proto.NotFound {
		return err
	}
	stored, err := n.storedKey(ctx, id)
	if proto.CodeOf(err) == proto.NotFound {
		return nil
	}
	if err != nil {
		return err
	}
	stored.Doomed = true
	return n.replaceKey(ctx, id, stored)
}

// orderPeers adds the other nodes' receipts to the purge's, and returns the nodes that gave none.
func (n *Node) orderPeers(ctx context.Context, p *erasure.Purge, order purgeOrder) (missed []string) {
	var mu sync.Mutex
	return n.eachPeer(ctx, func(node kube.Node) error {
		var theirs proto.Receipt
		err := n.peers.Call(ctx, node, destroyCall, order, &theirs)
		mu.Lock()
		defer mu.Unlock()
		p.Add(theirs)
		return err
	})
}

// leaveOrder puts an order on record for the nodes that missed it, and lists them as holders.
func (n *Node) leaveOrder(ctx context.Context, p *erasure.Purge, order purgeOrder, missed []string) error {
	if missed == nil {
		return nil
	}
	for _, node := range missed {
		p.Add(proto.Receipt{HeldBy: []proto.Holder{{Kind: "node", ID: node}}})
	}
	data, _ := json.Marshal(order) // Its fields are plain.
	return n.put(ctx, purgeKind, order.Session, data, time.Now().Add(purgeOrderLife))
}

// destroyHere carries out another node's order.
func (n *Node) destroyHere(ctx context.Context, order purgeOrder) (proto.Receipt, error) {
	p := n.core.Eraser.NewPurge(n.core.Pipeline.ServerFor(order.Actor), order.Tenant)
	if !n.hasAnythingOf(order.Session) {
		return p.Receipt, nil
	}
	ctx = context.WithoutCancel(ctx)
	destroyErr := p.DestroyHere(ctx, order.Session)
	scrubErr := p.Scrub(ctx)
	return p.Receipt, cmp.Or(destroyErr, scrubErr)
}

// applyPurge carries out an order that this node was not there for.
func (n *Node) applyPurge(_ string, value []byte) error {
	var order purgeOrder
	if err := json.Unmarshal(value, &order); err != nil {
		return err
	}
	if _, err := n.core.Stores.Keys.Key(order.Session); err != nil {
		return nil // It has nothing of the session's.
	}
	if !n.recovered.Load() {
		return fmt.Errorf("node %s is starting", n.name)
	}
	// A purge changes records, and so cannot run as one is being applied.
	n.core.Background.Go(func() {
		if _, err := n.destroyHere(n.ctx(), order); err != nil {
			n.core.Log.Error("a purge could not be carried out here", "session", order.Session, "error", err)
		}
	})
	return nil
}

func (r reach) RemoveImage(ctx context.Context, tenant string, image images.Image) error {
	if err := r.put(ctx, desktop.ImageKind, desktop.ImageKey(tenant, image.Name), nil, time.Time{}); err != nil {
		return err
	}
	paths, err := r.core.Eraser.EraseImage(image)
	if err != nil {
		return err
	}
	isItsFile := func(item objstore.Item) bool {
		return slices.ContainsFunc(paths, func(path string) bool {
			return strings.HasPrefix(imageFolder+item.Name, r.imageName(path))
		})
	}
	return errors.Join(r.bucket.Prune(ctx, objstore.ManifestFolder+imageFolder, isItsFile), r.bucket.Sweep(ctx))
}
