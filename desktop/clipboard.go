package desktop

import (
	"sync"
	"sync/atomic"
)

// guestTakeover is the takeover that a VM's guest last heard of. The guest keeps its clipboard as it was when that began,
// and puts it back on hearing of the end. So what it kept outlasts pauses and servers, and goes along in snapshots.
type guestTakeover struct {
	// telling is held while the guest is being told.
	telling sync.Mutex
	// id is 0 for none.
	id atomic.Int64
}
