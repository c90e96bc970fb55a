package disk

import (
	"golang.org/x/sys/unix"
)

// Allocated is the room that a file takes on the host's disk, or 0 if there is no such file.
func Allocated(path string) int64 {
	var info unix.Stat_t
	_ = unix.Stat(path, &info) // Then it takes none.
	return info.Blocks * 512
}

// IsMostlyHoles reports whether a layer would be much smaller if it were written again. A hypervisor makes a hole where its
// guest discards blocks, and an encrypted copy of a file has no holes.
func IsMostlyHoles(path string) bool {
	const worthwhile = 8 << 20
	var info unix.Stat_t
	_ = unix.Stat(path, &info) // Then it has none.
	holes := info.Size - info.Blocks*512
	return holes > worthwhile && holes > info.Size/4
}
