package procfs

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Number returns the number that follows a label in the first 4 KiB of one of the kernel's files, or 0 if there is
// none.
func Number(path, label string) uint64 {
	_, rest, _ := strings.Cut(head(path), label)
	for word := range strings.FieldsSeq(rest) {
		number, _ := strconv.ParseUint(word, 10, 64)
		return number
	}
	return 0
}

// Runnable counts the threads that have a CPU or wait for one, or is 0 if the kernel does not say.
func Runnable() uint64 {
	// The count ends at the slash in "0.20 0.18 0.12 1/80 11206".
	start, _, _ := strings.Cut(head("/proc/loadavg"), "/")
	number, _ := strconv.ParseUint(start[strings.LastIndexByte(start, ' ')+1:], 10, 64)
	return number
}

// head is the start of a file, or "" if it cannot be read: a user may have unmounted it. Every command waits for
// several of these, and an os.File would make three times as many system calls.
func head(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var content [4096]byte
	n, err := unix.Read(fd, content[:])
	if err != nil {
		return ""
	}
	return string(content[:n])
}
