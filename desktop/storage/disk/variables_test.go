package disk

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDataAtTheEndOfALargeDiskTakesLittleRoomAndIsFoundUnderOtherLayers(t *testing.T) {
	const offset = 100 << 30
	dir := t.TempDir()
	short, with, top := filepath.Join(dir, "a.qcow2"), filepath.Join(dir, "b.qcow2"), filepath.Join(dir, "c.qcow2")
	data := bytes.Repeat([]byte{0xff, 1}, 264<<10)
	require.NoError(t, Create(short, offset))
	require.NoError(t, CreateWith(with, offset+1<<20, offset, data))
	require.NoError(t, Create(top, offset+1<<20))
	for want, layers := range map[bool][]string{false: {short, top}, true: {short, with, top}} {
		has, err := HasData(layers, offset)
		require.NoError(t, err)
		require.Equal(t, want, has)
	}
	info, err := os.Stat(with)
	require.NoError(t, err)
	require.Less(t, info.Size(), int64(1<<20))

	raw, err := os.Create(filepath.Join(dir, "raw"))
	require.NoError(t, err)
	defer raw.Close()
	require.NoError(t, Expand(t.Context(), raw, []string{with, top}))
	got := make([]byte, len(data))
	_, err = raw.ReadAt(got, offset)
	require.NoError(t, err)
	require.True(t, bytes.Equal(data, got))
}
