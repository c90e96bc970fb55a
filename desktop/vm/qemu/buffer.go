package qemu

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
)

// On a host that is itself a VM, fresh memory can cost more than all the rest of a snapshot. So a little is kept between
// captures that follow each other closely.
const (
	maxIdleBytes = 32 << 20
	idleLinger   = 10 * time.Second
	hugePageSize = 2 << 20
)

// buffer is memory outside Go's heap, already faulted in, that goes back to the system once it is no longer used.
type buffer []byte

// idle has buffers that hold only zeros, each under the timer that will unmap it.
var idle = struct {
	sync.Mutex
	buffers map[*time.Timer]buffer
}{buffers: map[*time.Timer]buffer{}}

// newBuffer has room for at least so many pages.
func newBuffer(pages int) (buffer, error) {
	size := (pages*vm.PageSize + hugePageSize - 1) / hugePageSize * hugePageSize
	if b := takeIdle(size); b != nil {
		return b, nil
	}
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil {
		// Both are only hints.
		_ = unix.Madvise(b, unix.MADV_HUGEPAGE)
		_ = unix.Madvise(b, unix.MADV_POPULATE_WRITE)
	}
	return b, err
}

// takeIdle gives a buffer of that size or up to twice it, or nil.
func takeIdle(size int) buffer {
	idle.Lock()
	defer idle.Unlock()
	for expiry, b := range idle.buffers {
		// A timer that has fired is waiting for the lock, to unmap its buffer.
		if size <= len(b) && len(b) <= 2*size && expiry.Stop() {
			delete(idle.buffers, expiry)
			return b
		}
	}
	return nil
}

// free leaves nothing of a guest's in the server's memory. A nil buffer needs nothing.
func (b buffer) free() {
	if len(b) > 0 && !b.keepIdle() {
		_ = unix.Munmap(b) // It is mapped.
	}
}

// keepIdle reports whether there was room for the buffer among the idle ones.
func (b buffer) keepIdle() bool {
	idle.Lock()
	defer idle.Unlock()
	total := len(b)
	for _, other := range idle.buffers {
		total += len(other)
	}
	if total > maxIdleBytes {
		return false
	}
	clear(b)
	var expiry *time.Timer
	expiry = time.AfterFunc(idleLinger, func() {
		idle.Lock()
		defer idle.Unlock()
		delete(idle.buffers, expiry)
		_ = unix.Munmap(b) // It is mapped.
	})
	idle.buffers[expiry] = b
	return true
}
