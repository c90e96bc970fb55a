//go:build vm

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

// hoard fills 300 MiB of a guest's memory with pages that are not zero, and that compress.
const hoard = `yes %s | head -c 300M >/dev/shm/hoard`

func TestSlowGuestsThatOutgrowTheHostArePausedAndNoneIsKilled(t *testing.T) {
	t.Parallel()
	must(shared.BuildImage(t.Context(), proto.BuildImage{Name: "headless"}, nil))(t)
	var release func() error
	t.Cleanup(func() { require.NoError(t, release()) })
	server := prepareServer(t, "")
	release = must(server.CapMemory(1792))(t)
	require.NoError(t, server.Start())

	var boxes []*box
	for range 5 {
		boxes = append(boxes, create(t, server, proto.CreateSession{Image: "headless"}))
	}
	fill := func(b *box) { b.sh("sudo mount -o remount,size=400m /dev/shm; "+hoard, b.ID) }
	// It is the least recently used of all.
	held := boxes[0]
	fill(held)
	person := tokenFor(t, server.Client, proto.CreateToken{Name: "ada", Person: true}).Session(held.ID)
	require.NoError(t, person.TakeOver(held.ctx))
	for _, b := range boxes[1:] {
		fill(b)
	}

	oldest := boxes[1].info()
	require.Equal(t, proto.Paused, oldest.State)
	require.Contains(t, oldest.Reason, "memory")
	require.Equal(t, proto.Running, boxes[4].info().State)
	require.NotContains(t, held.journalled(), "pause")
	require.NoError(t, person.HandBack(held.ctx, false))
	for _, b := range boxes {
		require.Equal(t, "314572800 "+b.ID, b.sh("echo $(stat -c %%s /dev/shm/hoard) $(tail -n 2 /dev/shm/hoard | head -1)"))
		require.NotContains(t, b.journalled(), "fail")
	}
}
