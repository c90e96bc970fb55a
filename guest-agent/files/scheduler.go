package files

import (
	"runtime"
	"sync"
)

// spare counts those who want Go's scheduler to have a processor more than the guest has CPUs.
var spare struct {
	sync.Mutex
	users int
}

// lendSpareProcessor speeds up a long run of system calls, until what it returns is called. With no processor idle, the
// runtime hands its work to another thread at each call that is slow. Under emulation all of them are, and the
// switches cost more than the calls.
func lendSpareProcessor() (end func()) {
	count := func(change int) {
		spare.Lock()
		defer spare.Unlock()
		spare.users += change
		runtime.GOMAXPROCS(runtime.NumCPU() + min(spare.users, 1))
	}
	count(1)
	return func() { count(-1) }
}
