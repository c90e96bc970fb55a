package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// mostPrefetched bounds the templates that a node fetches unasked, and prefetchTime how long it waits for them.
	mostPrefetched = 4
	prefetchTime   = 2 * time.Minute
)

// popularImages lists those that at least a quarter of some nodes have a template of, the most common first.
func popularImages(nodes []kube.Node) []string {
	counts := map[string]int{}
	for _, node := range nodes {
		for _, image := range node.Images {
			counts[image]++
		}
	}
	maps.DeleteFunc(counts, func(_ string, count int) bool { return 4*count < len(nodes) })
	return slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
}

// openWhenWarm has a node take sessions once it has the popular templates. One that has sessions of its own takes
// them at once, since they must not wait.
func (n *Node) openWhenWarm() {
	popular := popularImages(n.nodes.UpExcept(n.name))
	have := n.core.Templates.ReadyImages()
	missing := slices.DeleteFunc(popular, func(image string) bool { return slices.Contains(have, image) })
	if len(missing) == 0 || len(n.core.Sessions.All()) > 0 {
		n.openUnlessDrained()
	}
	n.core.Background.Go(func() {
		n.prefetch(missing)
		if n.ctx().Err() == nil && n.openUnlessDrained() {
			_ = n.lease.Renew(n.ctx()) // The next renewal says the same.
		}
	})
}

// storedTemplate is one that the bucket has.
type storedTemplate struct {
	image images.Image
	shape proto.Shape
	// rank is its place among the image's sizes.
	rank int
}

// worthFetching gives each image one size before any has a second. Only what the bucket has counts towards the limit:
// nodes may keep templates that no session of this fleet has used.
func worthFetching(stored []storedTemplate) []storedTemplate {
	slices.SortStableFunc(stored, func(a, b storedTemplate) int { return cmp.Compare(a.rank, b.rank) })
	return stored[:min(len(stored), mostPrefetched)]
}

func (n *Node) prefetch(names []string) {
	ctx, cancel := context.WithTimeout(n.ctx(), prefetchTime)
	defer cancel()
	warn := func(name string, err error) {
		if err != nil {
			n.core.Log.Warn("a template could not be fetched ahead of its sessions", "image", name, "error", err)
		}
	}
	var stored []storedTemplate
	for _, name := range names {
		found, err := n.storedTemplates(ctx, name)
		warn(name, err)
		stored = append(stored, found...)
	}
	wanted := worthFetching(stored)
	for _, template := range wanted {
		warn(template.image.Name, n.core.Templates.Prefetch(ctx, template.image, template.shape))
	}
	n.core.Log.Info("the fetching of popular templates is over", "templates", len(wanted))
}

func (n *Node) storedTemplates(ctx context.Context, name string) (stored []storedTemplate, _ error) {
	image, err := n.core.Library.Get(name)
	if err != nil {
		return nil, err
	}
	shapes, err := n.core.Templates.CachedShapes(ctx, image)
	for rank, shape := range shapes {
		stored = append(stored, storedTemplate{image, shape, rank})
	}
	return stored, err
}
