package desktop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/audit"
)

// layerTimeout is how long a purge waits for work that was under way to let go of its layers.
const layerTimeout = 30 * time.Second

// purging is one purge. Each session's key goes last, so a purge that is cut off can find it again.
type purging struct {
	*Caller
	receipt proto.Receipt
	// layers are those that the sessions and their snapshots listed.
	layers map[string]bool
}

func newPurging(c *Caller, tenant string) *purging {
	return &purging{Caller: c, layers: map[string]bool{}, receipt: proto.Receipt{
		Status: proto.PurgeComplete, Tenant: tenant, Sessions: []string{}, Snapshots: []string{}, Volumes: []string{}, HeldBy: []proto.Holder{},
	}}
}

// Purge destroys all that is stored of some sessions, and says what still has their data.
func (c *Caller) Purge(ctx context.Context, request proto.Purge) (proto.Receipt, error) {
	if (request.Session == "") == (len(request.Labels) == 0) || slices.Contains(request.Labels, "") {
		return proto.Receipt{}, proto.Errorf(proto.Invalid, "say what to purge: session or labels, and not both")
	}
	p := newPurging(c, c.tenant())
	var targets []string
	if request.Session != "" {
		id, err := c.idOf(ctx, request.Session)
		if err != nil {
			return proto.Receipt{}, err
		}
		targets, p.receipt.Tenant = []string{id}, c.placed(operation{session: id}).tenant
	} else {
		// The labels may name the very person who is to be forgotten.
		p.receipt.Selector = audit.Digest([]byte(strings.Join(request.Labels, "\n") + "\n"))
	}
	op := operation{tenant: p.receipt.Tenant, kind: ops.Purge, args: args{"sessions": targets, "selector": p.receipt.Selector, "cascade": request.Cascade}}
	op.result = func() args { return fieldsOf(p.receipt) }
	err := c.pass(ctx, op, func() (err error) {
		ctx := context.WithoutCancel(ctx)
		if targets == nil {
			targets, err = c.svc.labelled(ctx, p.receipt.Tenant, request.Labels)
		}
		if err == nil {
			err = p.run(ctx, targets, request.Cascade)
		}
		if p.receipt.Time = time.Now().UTC(); err != nil || len(p.receipt.HeldBy) > 0 {
			p.receipt.Status = proto.PurgeIncomplete
		}
		c.svc.journal.SignReceipt(&p.receipt)
		return err
	})
	return p.receipt, err
}

func (p *purging) run(ctx context.Context, targets []string, cascade bool) error {
	svc, done := p.svc, map[string]bool{}
	var heirs map[string]time.Time
	// A fork may be made while its parent is being purged, so the heirs are looked for until there are no new ones.
	for next := targets; len(next) > 0; {
		// A frozen session is evidence. Nothing of this round is destroyed unless all of it may be.
		for _, id := range next {
			if err := p.checkMayDestroy(id); err != nil {
				return err
			}
		}
		for _, id := range next {
			if err := p.destroyEverywhere(ctx, id); err != nil {
				return fmt.Errorf("purge session %s: %w; purge again to finish", id, err)
			}
			done[id] = true
		}
		if cascade {
			if err := p.removeImages(ctx, done); err != nil {
				return err
			}
		}
		var err error
		if heirs, err = svc.heirs(ctx, targets); err != nil {
			return err
		}
		maps.DeleteFunc(heirs, func(id string, _ time.Time) bool { return done[id] })
		if next = nil; cascade {
			next = slices.Sorted(maps.Keys(heirs))
		}
	}
	return cmp.Or(p.settle(ctx), p.findHolders(ctx, done, heirs))
}

// settle leaves no copy of what has been destroyed in this server's memory or files.
func (p *purging) settle(ctx context.Context) error {
	p.svc.bases.Trim()
	p.awaitLayers()
	return cmp.Or(p.svc.db.Scrub(ctx), p.svc.journal.Sign())
}

func (p *purging) note(layers []snapshot.Layer) {
	for _, layer := range layers {
		p.layers[layer.ID] = true
	}
}

func (p *purging) destroy(ctx context.Context, id string) error {
	svc := p.svc
	by := p.entryOf(operation{kind: ops.Purge, tenant: p.receipt.Tenant, session: id})
	if holder, err := svc.ring.Get(id); err != nil {
		return err
	} else if holder.Key == nil {
		return svc.wipe(ctx, by)
	}
	if s := svc.byID(id); s != nil {
		op := (&Handle{p.Caller, s}).op(ops.Delete, args{"reason": "purge"})
		op.partOfAllowed = true
		err := p.pass(ctx, op, func() error {
			return s.locked(ctx, func() error {
				p.note(s.record().Stacks.layers())
				if paused, ok := svc.catalogue.Get(s.record().Pause); ok {
					p.note(paused.Layers())
				}
				if err := s.remove(); !errors.Is(err, errTaken) {
					return err
				}
				s.letGo()
				return nil
			})
		})
		if err != nil && s.alive.Err() == nil {
			return err
		}
	}
	for _, entry := range svc.catalogue.List(func(e *snapshot.Entry) bool { return e.Session == id }) {
		if p.note(entry.Layers()); !entry.Pause {
			p.receipt.Snapshots = append(p.receipt.Snapshots, entry.ID)
		}
		if err := svc.catalogue.Remove(entry.ID); err != nil {
			return err
		}
	}
	versions := svc.volumes.List(func(v *volume.Version) bool { return v.Session == id })
	for _, v := range versions {
		p.receipt.Volumes = append(p.receipt.Volumes, v.String())
	}
	if err := svc.recordings.Remove(id); err == nil {
		p.receipt.Recordings++
	} else if proto.CodeOf(err) != proto.NotFound {
		return err
	}
	if err := cmp.Or(svc.volumes.Remove(versions...), svc.replies.Erase(ctx, id), svc.db.DeleteLeftovers(ctx, id)); err != nil {
		return err
	}
	entries, err := svc.journal.Erase(ctx, by, true)
	p.receipt.Entries, p.receipt.Sessions = p.receipt.Entries+entries, append(p.receipt.Sessions, id)
	return cmp.Or(err, svc.ring.MarkWiped(id))
}

// wipe erases the contents of a session's journal, unless that has been done. by is the entry that accounts for it.
func (s *Service) wipe(ctx context.Context, by proto.Entry) error {
	standing, err := s.ring.Standing(ctx, by.Session)
	if err != nil || standing.Wiped {
		return err
	}
	if _, err := s.journal.Erase(ctx, by, false); err != nil {
		return err
	}
	return cmp.Or(s.replies.Erase(ctx, by.Session), s.ring.MarkWiped(by.Session))
}

// awaitLayers waits for the layers that nothing lists any more to go. A merge or a load may have had them open.
func (p *purging) awaitLayers() {
	svc := p.svc
	for deadline := time.Now().Add(layerTimeout); len(p.layers) > 0; time.Sleep(20 * time.Millisecond) {
		listed := svc.templates.layers()
		for _, s := range svc.all() {
			listed = append(listed, s.record().Stacks.layers()...)
		}
		for _, entry := range svc.catalogue.List(func(*snapshot.Entry) bool { return true }) {
			listed = append(listed, entry.Layers()...)
		}
		for _, layer := range listed {
			delete(p.layers, layer.ID)
		}
		for id := range p.layers {
			if !svc.layers.Exists(id) {
				p.receipt.Layers++
			} else if time.Now().After(deadline) {
				p.receipt.HeldBy = append(p.receipt.HeldBy, proto.Holder{Kind: "layer", ID: id})
			} else {
				continue
			}
			delete(p.layers, id)
		}
	}
}

// findHolders lists what is stored of the heirs from since they took on the data, and the images of the purged sessions.
func (p *purging) findHolders(ctx context.Context, purged map[string]bool, heirs map[string]time.Time) error {
	svc := p.svc
	hold := func(kind, id, session string) {
		p.receipt.HeldBy = append(p.receipt.HeldBy, proto.Holder{Kind: kind, ID: id, Session: session})
	}
	holds := func(session string, made time.Time) bool {
		since, isHeir := heirs[session]
		return isHeir && !made.Before(since)
	}
	for _, id := range slices.Sorted(maps.Keys(heirs)) {
		standing, err := svc.standing(ctx, id)
		if err != nil {
			return err
		} else if !standing.Ended {
			hold("session", id, id)
		} else if !standing.Wiped {
			// What was read from it may be in its entries, and in the answers that are kept.
			hold("journal", id, id)
		}
		if _, err := svc.recordings.Describe(id); proto.CodeOf(err) != proto.NotFound {
			hold("recording", id, id)
		}
	}
	snapshots, err := svc.listSnapshots(ctx, p.receipt.Tenant, "", func(e *snapshot.Entry) bool { return holds(e.Session, e.CreatedAt) })
	for _, entry := range snapshots {
		hold("snapshot", entry.ID, entry.Session)
	}
	for _, v := range svc.volumes.List(func(v *volume.Version) bool { return holds(v.Session, v.CreatedAt) }) {
		hold("volume", v.String(), v.Session)
	}
	for _, image := range p.savedImages(func(from images.Source) bool { return purged[from.Session] || holds(from.Session, from.At) }) {
		hold("image", image.Name, image.Source.Session)
	}
	return err
}
