package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/journal/idempotency"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/internal/background"
)

const (
	// roundsPerSweep is how much more often a node looks at its own copies than the bucket is swept.
	roundsPerSweep = 12
	// orphanSweeps is for how many sweeps a manifest may go unnamed. That is far longer than between storing one and
	// putting it on record.
	orphanSweeps = 24
)

func (n *Node) sweepPause() time.Duration {
	return time.Duration(n.core.Config.Fleet.SweepSeconds) * time.Second
}

// keepSwept drops this node's copies of deleted snapshots. The first node also removes what they all no longer need.
func (n *Node) keepSwept() {
	ctx := n.ctx()
	var unnamed orphans
	for round := 0; ; round++ {
		err := errors.Join(n.dropCopies(ctx), n.storeRecordings(ctx))
		if n.isFirst() && round%roundsPerSweep == 1 {
			err = errors.Join(err, n.endOrphans(ctx), n.records.Expire(ctx), n.sweepBucket(ctx, &unnamed))
		}
		if err != nil && ctx.Err() == nil {
			n.core.Log.Warn("what the fleet no longer needs could not all be removed", "error", err)
		}
		if background.Sleep(ctx, n.sweepPause()/roundsPerSweep) != nil {
			return
		}
	}
}

func (n *Node) dropCopies(ctx context.Context) error {
	// A copy is made after its object, so these are listed first.
	catalogue := n.core.Stores.Catalogue
	copies := catalogue.List(func(e *snapshot.Entry) bool { return !e.Pause })
	if len(copies) == 0 {
		return nil
	}
	objects, err := n.cluster.Snapshots.List(ctx, nil)
	if err != nil {
		return err
	}
	onRecord := map[string]bool{}
	for _, o := range objects {
		onRecord[o.Name] = true
	}
	for _, entry := range copies {
		if onRecord[entry.ID] {
			continue
		}
		if err := catalogue.Remove(entry.ID); err != nil {
			return err
		}
	}
	return nil
}

// endOrphans deletes the sessions whose time ran out while their node was down.
func (n *Node) endOrphans(ctx context.Context) error {
	due, err := n.loadOrphans(ctx, "", func(rec state.Record) bool {
		lostItsCaller := rec.OneShot && rec.Node != n.name
		hasExpired := rec.ExpiresAt != nil && time.Now().After(*rec.ExpiresAt)
		return !rec.Frozen && (lostItsCaller || hasExpired)
	})
	for _, s := range due {
		s.Warn("ending a session whose node is down", s.ExpireIfDue(ctx))
	}
	return err
}

// bucketUse is what the fleet's records name in the bucket.
type bucketUse struct {
	// sessions are those that exist, and keys those whose snapshots, volumes or recordings do.
	sessions, keys map[string]bool
	manifests      map[string]bool
	// templatePrefixes start the names of the images' templates.
	templatePrefixes []string
}

func (u bucketUse) names(manifest string) bool {
	return u.manifests[manifest] ||
		slices.ContainsFunc(u.templatePrefixes, func(prefix string) bool { return strings.HasPrefix(manifest, prefix) })
}

func (n *Node) bucketUse(ctx context.Context) (bucketUse, error) {
	use := bucketUse{sessions: map[string]bool{}, keys: map[string]bool{}, manifests: map[string]bool{}}
	snapshots, err := n.cluster.Snapshots.List(ctx, nil)
	if err != nil {
		return use, err
	}
	for _, o := range snapshots {
		use.manifests[snapshotFolder+o.Name] = true
		use.keys[o.Spec.Session] = true
	}
	sessions, err := n.cluster.Sessions.List(ctx, nil)
	if err != nil {
		return use, err
	}
	for _, o := range sessions {
		shared, err := n.unseal(o)
		if err != nil {
			return use, err
		}
		use.sessions[o.Name] = true
		if o.MadeAt() == 0 && n.isDown(o.Spec.Node) {
			// Until it has its time, each page of the list reads all sessions. A node that is up gives its own theirs.
			o.SetMadeAt(shared.Record.CreatedAt)
			_, _ = n.cluster.Sessions.Put(ctx, o) // Or the next sweep does.
		}
		use.manifests[stateName(o.Name, shared.Record.StoredState)] = true
	}
	all, err := n.core.Library.All()
	if err != nil {
		return use, err
	}
	for _, image := range all {
		use.templatePrefixes = append(use.templatePrefixes, n.imageName(n.core.Templates.PathPrefix(image)))
		for _, path := range n.core.Templates.FilesOf(image) {
			use.manifests[n.imageName(path)] = true
		}
	}
	for _, v := range n.core.Stores.Volumes.List(func(*volume.Version) bool { return true }) {
		use.manifests[volumeFolder+v.File] = true
		use.keys[v.Session] = true
	}
	err = n.eachStoredRecording(ctx, "", func(r storedRecording) (bool, error) {
		use.manifests[recordingFolder+r.session] = true
		use.keys[r.session] = true
		return true, nil
	})
	return use, err
}

// sweepBucket removes whatever nothing names, or has outlived its retention. unnamed lasts from one sweep to the next.
func (n *Node) sweepBucket(ctx context.Context, unnamed *orphans) error {
	expiryErr := errors.Join(n.expireRecordings(ctx), n.expireChains(ctx))
	use, err := n.bucketUse(ctx)
	if err != nil {
		return err
	}
	grace, before := orphanSweeps*n.sweepPause(), *unnamed
	*unnamed = orphans{}
	isOld := objstore.OlderThan(grace)
	isOrphan := func(item objstore.Item) bool {
		return !use.names(item.Name) && unnamed.note(item.Name, before, time.Now()) > grace && isOld(item)
	}
	return errors.Join(
		expiryErr,
		n.bucket.Prune(ctx, objstore.ManifestFolder, isOrphan),
		n.bucket.Prune(ctx, requestFolder, objstore.OlderThan(idempotency.Life)),
		n.expireJournals(ctx, use),
		n.bucket.Sweep(ctx),
	)
}
