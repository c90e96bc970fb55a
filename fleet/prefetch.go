package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/fleet/kube"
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
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
	return names[:min(len(names), mostPrefetched)]
}

// openWhenWarm has a node take sessions once it has the popular templates. One that has sessions of its own takes
// them at once, since they must not wait.
func (n *Node) openWhenWarm() {
	others := slices.DeleteFunc(n.nodes.Up(), func(node kube.Node) bool { return node.Name == n.name })
	have := n.core.Templates.ReadyImages()
	missing := slices.DeleteFunc(popularImages(others), func(image string) bool { return slices.Contains(have, image) })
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

func (n *Node) prefetch(names []string) {
	ctx, cancel := context.WithTimeout(n.ctx(), prefetchTime)
	defer cancel()
	isStored := func(dir string) bool {
		_, err := n.bucket.Open(ctx, n.imageName(dir))
		return err == nil
	}
	for _, name := range names {
		image, err := n.core.Library.Get(name)
		if err == nil {
			err = n.core.Templates.Prefetch(ctx, image, isStored)
		}
		if err != nil {
			n.core.Log.Warn("a template could not be fetched ahead of its sessions", "image", name, "error", err)
		}
	}
}
