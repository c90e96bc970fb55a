package fleet

import (
	"maps"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
)

// sharedSnapshot is what a snapshot's Kubernetes object seals. Its JSON is a stored format.
type sharedSnapshot struct {
	// Manifest has no layers, and nothing that erasing its session's key must make unreadable.
	snapshot.Manifest
	// Sizes are those of its layers that are not a template's, by their ids. The first release wrote none.
	Sizes map[string]int64 `json:"sizes,omitempty"`
}

func shareSnapshot(m *snapshot.Manifest) sharedSnapshot {
	shared := sharedSnapshot{Manifest: *m, Sizes: m.PrivateSizes()}
	shared.Content, shared.Devices = m.WithoutLayers(), snapshot.Layer{}
	shared.Env = nil
	shared.Labels = nil
	shared.Addresses = nil
	return shared
}

// sizeOfAll is what some snapshots take up together. One that names no layers counts as what it added to its parent.
func sizeOfAll(all []sharedSnapshot) (bytes int64) {
	sizes := map[string]int64{}
	for _, shared := range all {
		maps.Copy(sizes, shared.Sizes)
		if shared.Sizes == nil {
			bytes += shared.OwnBytes
		}
	}
	for _, size := range sizes {
		bytes += size
	}
	return bytes
}
