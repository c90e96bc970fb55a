package process

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

// flood writes three times as much as is kept, and ends. It returns what it wrote.
func flood(o *output) (written []byte) {
	for i := range 3 * keptOutput / 4096 {
		piece := bytes.Repeat([]byte{byte(i)}, 4096)
		o.write(i%100 == 0, piece)
		written = append(written, piece...)
	}
	o.update(func() { o.exit = &proto.Exit{} })
	return written
}

// readAll returns the output, and the offset that it starts at.
func readAll(t *testing.T, o *output, owner bool) (data []byte, start int64) {
	var offset int64
	for {
		chunk, exit, err := o.read(t.Context(), offset, owner)
		require.NoError(t, err)
		if exit != nil {
			return data, start
		}
		if data == nil {
			start = chunk.Offset
		}
		data = append(data, chunk.Data...)
		offset = chunk.Offset + int64(len(chunk.Data))
	}
}

func TestACommandWaitsForItsOwnerAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutput(true)
		written := make(chan []byte, 1)
		go func() { written <- flood(o) }()
		synctest.Wait()
		require.Empty(t, written)

		data, _ := readAll(t, o, true)
		require.True(t, bytes.Equal(<-written, data))
	})
}

func TestWithNoOwnerTheLatestOutputIsKeptAndTheGapShows(t *testing.T) {
	o := newOutput(false)
	written := flood(o)
	data, start := readAll(t, o, false)
	require.InDelta(t, keptOutput, len(data), 2*maxChunk)
	require.True(t, bytes.Equal(written[start:], data))
}

func TestAReadEndsWithItsContextAndCannotStartPastTheEnd(t *testing.T) {
	o := newOutput(false)
	o.write(false, []byte("abc"))
	_, _, err := o.read(t.Context(), 4, false)
	require.ErrorContains(t, err, "past the 3 bytes")

	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	_, _, err = o.read(ctx, 3, false)
	require.ErrorIs(t, err, context.Canceled)
}
