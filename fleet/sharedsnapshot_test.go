package fleet

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
)

func TestALayerCountsOnceAndForAsLongAsASnapshotListsIt(t *testing.T) {
	read := func(data []byte) (shared sharedSnapshot) {
		require.NoError(t, json.Unmarshal(data, &shared))
		return shared
	}
	stored := func(disk ...snapshot.Layer) sharedSnapshot {
		m := &snapshot.Manifest{Content: snapshot.Content{Disk: disk}, Env: map[string]string{"A": "its value"}}
		data, err := json.Marshal(shareSnapshot(m))
		require.NoError(t, err)
		require.NotRegexp(t, "its key|its value", string(data))
		return read(data)
	}
	template := snapshot.Layer{ID: "template", Size: 1000}
	large := snapshot.Layer{ID: "large", Size: 100, Key: "its key"}
	small := snapshot.Layer{ID: "small", Size: 10, Key: "its key"}
	parent, child := stored(template, large), stored(template, large, small)
	require.EqualValues(t, 110, sizeOfAll([]sharedSnapshot{parent, child}))
	require.EqualValues(t, 110, sizeOfAll([]sharedSnapshot{child}))
	require.EqualValues(t, 100, sizeOfAll([]sharedSnapshot{parent}))

	released := read([]byte(`{"id": "sn1", "name": "early", "own_bytes": 1}`))
	require.Equal(t, "early", released.Name)
	require.EqualValues(t, 101, sizeOfAll([]sharedSnapshot{parent, released}))
}
