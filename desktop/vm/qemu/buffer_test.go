package qemu

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
)

func TestABufferIsUsedAgainWithNothingInItAndNotKeptForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, err := newBuffer(1000)
		require.NoError(t, err)
		copy(first, bytes.Repeat([]byte{1}, len(first)))
		first.free()
		second, err := newBuffer(1001)
		require.NoError(t, err)
		require.Same(t, &first[0], &second[0])
		require.Equal(t, len(second), bytes.Count(second, []byte{0}))

		time.Sleep(2 * idleLinger)
		require.NoError(t, unix.Madvise(second, unix.MADV_NORMAL), "it is in use, and so still mapped")
		second.free()
		time.Sleep(2 * idleLinger)
		require.ErrorIs(t, unix.Munmap(second), unix.EINVAL, "it has been unmapped")

		large, err := newBuffer(maxIdleBytes/vm.PageSize + 1)
		require.NoError(t, err)
		large.free()
		require.ErrorIs(t, unix.Munmap(large), unix.EINVAL, "it has been unmapped")
	})
}
