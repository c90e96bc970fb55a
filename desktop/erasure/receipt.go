package erasure

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// layerTimeout is how long a purge waits for work that was under way to let go of its layers.
	layerTimeout = 30 * time.Second
	layerPoll    = 20 * time.Millisecond
)

// Scrub leaves no copy of what has been destroyed in this server's memory or files.
func (p *Purge) Scrub(ctx context.Context) error {
	p.Sessions.Host.DropStandbys()
	p.Stores.Bases.Trim()
	p.awaitLayers()
	return errors.Join(p.Stores.DB.Scrub(ctx), p.Journal.Sign())
}

// noteLayers has Scrub wait for some layers to go.
func (p *Purge) noteLayers(layers []snapshot.Layer) {
	for _, layer := range layers {
		p.layers[layer.ID] = true
	}
}

// awaitLayers waits for the layers that nothing lists any more to go. A merge or a load may have had them open.
func (p *Purge) awaitLayers() {
	for deadline := time.Now().Add(layerTimeout); len(p.layers) > 0; time.Sleep(layerPoll) {
		for _, layer := range p.listedLayers() {
			delete(p.layers, layer.ID)
		}
		for id := range p.layers {
			switch {
			case !p.Stores.Layers.Exists(id):
				p.Receipt.Layers++
				delete(p.layers, id)
			case time.Now().After(deadline):
				p.noteHolder("layer", id, "")
				delete(p.layers, id)
			}
		}
	}
}

// listedLayers are those of the templates, the sessions and the snapshots that are left.
func (p *Purge) listedLayers() []snapshot.Layer {
	listed := p.Templates.Layers()
	for _, s := range p.Sessions.All() {
		listed = append(listed, s.Record().Stacks.AllLayers()...)
	}
	for _, entry := range p.Stores.Catalogue.List(func(*snapshot.Entry) bool { return true }) {
		listed = append(listed, entry.Layers()...)
	}
	return listed
}

func (p *Purge) noteHolder(kind, id, session string) {
	p.Receipt.HeldBy = append(p.Receipt.HeldBy, proto.Holder{Kind: kind, ID: id, Session: session})
}

// findHolders lists what is stored of the descendants from since they took on the data, and the images of the purged
// sessions.
func (p *Purge) findHolders(ctx context.Context, purged map[string]bool, descendants map[string]time.Time) error {
	for _, id := range slices.Sorted(maps.Keys(descendants)) {
		if err := p.noteDescendant(ctx, id); err != nil {
			return err
		}
	}
	holds := func(session string, made time.Time) bool {
		since, isDescendant := descendants[session]
		return isDescendant && !made.Before(since)
	}
	snapshots, err := p.Snapshots.List(ctx, p.Receipt.Tenant, "", func(e *snapshot.Entry) bool {
		return holds(e.Session, e.CreatedAt)
	})
	for _, entry := range snapshots {
		p.noteHolder("snapshot", entry.ID, entry.Session)
	}
	for _, v := range p.Stores.Volumes.List(func(v *volume.Version) bool { return holds(v.Session, v.CreatedAt) }) {
		p.noteHolder("volume", v.String(), v.Session)
	}
	hasData := func(from images.Source) bool { return purged[from.Session] || holds(from.Session, from.At) }
	for _, image := range p.savedImages(hasData) {
		p.noteHolder("image", image.Name, image.Source.Session)
	}
	return err
}

// noteDescendant lists a session that has the purged data, or what is left of it.
func (p *Purge) noteDescendant(ctx context.Context, id string) error {
	standing, err := p.Reach.Standing(ctx, id)
	switch {
	case err != nil:
		return err
	case !standing.Ended:
		p.noteHolder("session", id, id)
	case !standing.Wiped:
		// What was read from it may be in its entries, and in the answers that are kept.
		p.noteHolder("journal", id, id)
	}
	if p.hasRecording(id) {
		p.noteHolder("recording", id, id)
	}
	return nil
}

func (e *Eraser) hasRecording(session string) bool {
	_, err := e.Stores.Recordings.Describe(session)
	return proto.CodeOf(err) != proto.NotFound
}

// Add takes in another node's part of the receipt, and lists nothing twice.
func (p *Purge) Add(part proto.Receipt) {
	union := func(list, more []string) []string {
		list = append(list, more...)
		slices.Sort(list)
		return slices.Compact(list)
	}
	r := &p.Receipt
	r.Sessions = union(r.Sessions, part.Sessions)
	r.Snapshots = union(r.Snapshots, part.Snapshots)
	r.Volumes = union(r.Volumes, part.Volumes)
	r.Recordings += part.Recordings
	r.Layers += part.Layers
	r.Entries += part.Entries
	for _, holder := range part.HeldBy {
		if !slices.Contains(r.HeldBy, holder) {
			r.HeldBy = append(r.HeldBy, holder)
		}
	}
}
