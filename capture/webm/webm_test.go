package webm

import (
	"bytes"
	"image"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAFileCutAnywhereHasItsWholeFrames(t *testing.T) {
	head := Head{time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), image.Pt(640, 480)}
	whole, ends := head.Bytes(), []int{}
	for i := range 3 {
		whole = append(whole, Cluster(time.Duration(i)*time.Hour, i != 1, bytes.Repeat([]byte{byte(i + 1)}, 10+i))...)
		ends = append(ends, len(whole))
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "video"))
	require.NoError(t, err)
	defer file.Close()
	_, err = file.Write(whole)
	require.NoError(t, err)
	for size := len(whole); size >= 0; size-- {
		require.NoError(t, file.Truncate(int64(size)))
		index, err := Scan(file)
		if size < len(head.Bytes()) {
			require.ErrorIs(t, err, ErrNotOurs)
			continue
		}
		if size < ends[len(ends)-1] {
			ends[len(ends)-1] = 0
			ends = append([]int{0}, ends[:len(ends)-1]...)
		}
		require.NoError(t, err)
		require.Equal(t, head, index.Head)
		require.EqualValues(t, max(ends[2], len(head.Bytes())), index.End)
		for i, frame := range index.Frames {
			require.Equal(t, time.Duration(i)*time.Hour, frame.At)
			require.Equal(t, i != 1, frame.Key)
			require.Equal(t, bytes.Repeat([]byte{byte(i + 1)}, 10+i), whole[frame.Offset:][:frame.Size])
		}
		served, err := io.ReadAll(index.Seekable(file))
		require.NoError(t, err)
		require.NoError(t, iotest.TestReader(index.Seekable(file), served))
		for _, frame := range index.Frames {
			require.Contains(t, string(served), string(whole[frame.Offset:][:frame.Size]))
		}
	}
}

func TestFFmpegReadsHowLongEachFrameLasts(t *testing.T) {
	stored := Head{Size: image.Pt(16, 16), Start: millennium}.Bytes()
	// Each is a frame's tag, and for a key frame its size. Nothing is decoded.
	key, other := []byte("\x10\x00\x00\x9d\x01\x2a\x10\x00\x10\x00"), []byte("\x11\x00\x00\x00")
	stored = slices.Concat(stored, Cluster(0, true, key), Cluster(time.Minute, false, other),
		Cluster(time.Minute+time.Millisecond, false, other), Cluster(2*time.Minute, true, key))
	index, err := Scan(bytes.NewReader(stored))
	require.NoError(t, err)
	probe := exec.Command("ffprobe", "-v", "quiet", "-of", "csv=p=0", "-show_entries", "packet=pts,duration,flags", "-")
	probe.Stdin = index.Seekable(bytes.NewReader(stored))
	said, err := probe.Output()
	require.NoError(t, err)
	require.Regexp(t, `^0,60000,K_+\n60000,2,_+\n60002,59998,_+\n120000,1000,K_+\n$`, string(said))
}
