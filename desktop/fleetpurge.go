package desktop

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/storage/keyring"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// heirFolder has an empty object for each time that a session took on another's data: SOURCE/AS_OF-AT-HEIR.
	heirFolder = "heirs/"
	// purgeOrderLife is how long a node that was down can stay so, and still hear of a purge.
	purgeOrderLife = 365 * 24 * time.Hour
)

// inherit notes that a session is about to take on what another had at some time.
func (s *Service) inherit(ctx context.Context, heir, source string, asOf time.Time) error {
	if err := s.ring.Inherit(heir, source, asOf); err != nil || s.fleet == nil || source == "" || source == heir {
		return err
	}
	return s.fleet.bucket.Put(ctx, fmt.Sprintf("%s%s/%d-%d-%s", heirFolder, source, asOf.UnixNano(), time.Now().UnixNano(), heir), nil)
}

func (s *Service) heirs(ctx context.Context, sessions []string) (map[string]time.Time, error) {
	if s.fleet == nil {
		return s.ring.Descendants(ctx, sessions)
	}
	return keyring.DescendantsBy(sessions, func(source string, since int64) (bequests []keyring.Inheritance, _ error) {
		items, err := s.fleet.bucket.List(ctx, heirFolder+source+"/", "")
		for _, item := range items {
			var b keyring.Inheritance
			var asOf int64
			if _, err := fmt.Sscanf(item.Name, "%d-%d-%s", &asOf, &b.At, &b.Descendant); err == nil && asOf >= since {
				bequests = append(bequests, b)
			}
		}
		return bequests, err
	})
}

// labelled lists those of a tenant's sessions, live or not, whose labels match. In a fleet it reads every key that is stored.
func (s *Service) labelled(ctx context.Context, tenant string, labels []string) ([]string, error) {
	matches := func(has map[string]string) bool { return hasLabels(has, labels) }
	ids, err := s.ring.Labelled(ctx, tenant, matches)
	if s.fleet == nil || err != nil {
		return ids, err
	}
	keys, err := s.fleet.bucket.List(ctx, keyFolder, "")
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(32)
	for _, key := range keys {
		reads.Go(func() error {
			shared, err := s.fleet.storedKey(ctx, key.Name)
			if err != nil || shared.Tenant != tenant {
				return err
			}
			has, err := s.ring.LabelsOf(key.Name, shared)
			mu.Lock()
			defer mu.Unlock()
			if matches(has) {
				ids = append(ids, key.Name)
			}
			return err
		})
	}
	err = cmp.Or(err, reads.Wait())
	return slices.Compact(slices.Sorted(slices.Values(ids))), err
}

// standing says how far a session is gone.
func (s *Service) standing(ctx context.Context, session string) (keyring.Standing, error) {
	m := s.fleet
	if m == nil {
		return s.ring.Standing(ctx, session)
	} else if _, err := m.Sessions.Get(ctx, session); proto.CodeOf(err) != proto.NotFound {
		return keyring.Standing{}, err
	}
	shared, err := m.storedKey(ctx, session)
	if proto.CodeOf(err) == proto.NotFound {
		err = nil
	}
	return keyring.Standing{Ended: true, Wiped: shared.Wrapped == nil}, err
}

// purgeOrder has a node destroy what it has of a session. Its JSON is a stored format.
type purgeOrder struct {
	Session string `json:"session"`
	Tenant  string `json:"tenant"`
	Actor   string `json:"actor"`
}

func (m *member) destroyHere(ctx context.Context, order purgeOrder) (proto.Receipt, error) {
	svc := m.svc
	p := newPurging(&Caller{svc: svc, who: identity.Unbounded(order.Actor), door: doorServer}, order.Tenant)
	if _, err := svc.ring.Get(order.Session); proto.CodeOf(err) == proto.NotFound {
		return p.receipt, nil
	}
	ctx = context.WithoutCancel(ctx)
	err := p.destroy(ctx, order.Session)
	err = cmp.Or(err, p.settle(ctx))
	return p.receipt, err
}

// purgeLater carries out an order that this node was not there for.
func (m *member) purgeLater(data []byte) error {
	var order purgeOrder
	if err := json.Unmarshal(data, &order); err != nil {
		return err
	} else if _, err := m.svc.ring.Key(order.Session); err != nil {
		return nil // It has nothing of the session's.
	} else if !m.recovered.Load() {
		return fmt.Errorf("node %s is starting", m.name)
	}
	// A purge changes records, and so cannot run as one is being applied.
	m.svc.spawn(func() {
		if _, err := m.destroyHere(m.svc.ctx, order); err != nil {
			m.svc.Log.Error("a purge could not be carried out here", "session", order.Session, "error", err)
		}
	})
	return nil
}

// destroyEverywhere takes a session off every node, the record and the bucket. The stored key goes last.
func (p *purging) destroyEverywhere(ctx context.Context, id string) error {
	svc, m := p.svc, p.svc.fleet
	if m == nil {
		return p.destroy(ctx, id)
	}
	snapshots, err := svc.listSnapshots(ctx, p.receipt.Tenant, id, func(*snapshot.Entry) bool { return true })
	if noKey := m.fetchKey(ctx, id); err != nil || noKey != nil && proto.CodeOf(noKey) != proto.NotFound {
		return cmp.Or(err, noKey)
	}
	if stored, err := m.storedKey(ctx, id); err == nil {
		stored.Doomed = true
		if err := m.replaceKey(ctx, id, stored); err != nil {
			return err
		}
	} else if proto.CodeOf(err) != proto.NotFound {
		return err
	}
	order := purgeOrder{id, p.receipt.Tenant, p.who.Name}
	var mu sync.Mutex
	missed := m.eachPeer(func(node kube.Node) error {
		var theirs proto.Receipt
		err := m.peers.Call(ctx, node, destroyCall, order, &theirs)
		mu.Lock()
		defer mu.Unlock()
		p.add(theirs)
		return err
	})
	if _, err := svc.ring.Get(id); proto.CodeOf(err) != proto.NotFound {
		if err := p.destroy(ctx, id); err != nil {
			return err
		}
	}
	for _, node := range missed {
		p.add(proto.Receipt{HeldBy: []proto.Holder{{Kind: "node", ID: node}}})
	}
	if data, _ := json.Marshal(order); missed != nil { // Its fields are plain.
		err = svc.put(ctx, purgeKind, id, data, time.Now().Add(purgeOrderLife))
	}
	for _, entry := range snapshots {
		p.add(proto.Receipt{Snapshots: []string{entry.ID}})
		err = cmp.Or(err, svc.removeSnapshot(ctx, entry.ID))
	}
	err = cmp.Or(err, m.Sessions.Delete(ctx, id, ""), m.discardParcels(ctx, id), m.bucket.Prune(ctx, journalFolder+id+"/", objstore.Everything))
	if p.add(proto.Receipt{}); err != nil {
		return err
	}
	return m.replaceKey(ctx, id, keyring.Shared{Tenant: p.receipt.Tenant})
}

// add takes in another node's part of a receipt, and lists nothing twice.
func (p *purging) add(part proto.Receipt) {
	r := &p.receipt
	for list, more := range map[*[]string][]string{&r.Sessions: part.Sessions, &r.Snapshots: part.Snapshots, &r.Volumes: part.Volumes} {
		*list = append(*list, more...)
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	r.Recordings, r.Layers, r.Entries = r.Recordings+part.Recordings, r.Layers+part.Layers, r.Entries+part.Entries
	for _, holder := range part.HeldBy {
		if !slices.Contains(r.HeldBy, holder) {
			r.HeldBy = append(r.HeldBy, holder)
		}
	}
}
