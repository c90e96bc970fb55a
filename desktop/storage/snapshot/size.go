package snapshot

import (
	"slices"
)

// Count gives a new snapshot, whose layers are held, its size. That is of all the layers of sessions that no snapshot
// has listed before, and so includes what pauses, forks and merges have written since its parent.
func (l *Layers) Count(m *Manifest) {
	m.OwnBytes = 0
	for _, layer := range m.Layers() {
		isCounted := layer.Key == "" || slices.Contains(m.Counted, layer.ID)
		l.update(layer.ID, func(s *layerState) { isCounted = isCounted || s.counted })
		if !isCounted {
			m.OwnBytes += layer.Size
		}
	}
	// The list goes with a session to other nodes, whose catalogues do not have its snapshots.
	m.Counted = IDs(slices.Concat(m.Disk, m.Memory))
}

// PrivateSizes gives the size of each of the manifest's layers that is not a template's, by its id.
func (m *Manifest) PrivateSizes() map[string]int64 {
	sizes := map[string]int64{}
	for _, layer := range m.Layers() {
		if layer.Key != "" {
			sizes[layer.ID] = layer.Size
		}
	}
	return sizes
}

// keepListed is Keep for a manifest of the catalogue's.
func (l *Layers) keepListed(m *Manifest) *Hold {
	hold := l.Keep(m.Layers()...)
	for _, layer := range m.Layers() {
		l.update(layer.ID, func(s *layerState) { s.counted = s.counted || !m.Pause })
	}
	return hold
}
