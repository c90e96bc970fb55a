package snapshot

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachOfASessionsLayersIsInTheSizeOfOneSnapshot(t *testing.T) {
	layers := openLayers(t, t.TempDir())
	template := Layer{ID: "template", Size: 1000}
	own := func(id string, size int64) Layer { return Layer{ID: id, Size: size, Key: "key"} }
	take := func(on *Layers, counted []string, disk ...Layer) *Manifest {
		m := &Manifest{Content: Content{Disk: disk, Counted: counted}}
		defer on.Hold(m.Layers()...).Release()
		on.Count(m)
		on.keepListed(m)
		return m
	}
	paused, first, second := own("paused", 100), own("first", 10), own("second", 1)
	layers.keepListed(&Manifest{Pause: true, Content: Content{Disk: []Layer{template, paused}}})
	parent := take(layers, nil, template, paused, first)
	require.EqualValues(t, 110, parent.OwnBytes, "it keeps what an earlier pause wrote")
	require.EqualValues(t, 1, take(layers, nil, template, paused, second).OwnBytes, "a fork of it shares that")
	otherNode := openLayers(t, t.TempDir())
	require.EqualValues(t, 1, take(otherNode, parent.Counted, template, paused, first, second).OwnBytes)
}
