package tree

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// makeFilesAs has this goroutine make files as an owner, until it calls revert. That saves a change of owner for each.
// It needs root.
func makeFilesAs(owner Owner) (revert func()) {
	runtime.LockOSThread()
	// These calls set the thread's ids, return the old ones, and never report a failure.
	gid, _ := unix.SetfsgidRetGid(owner.GID)
	uid, _ := unix.SetfsuidRetUid(owner.UID)
	return func() {
		_, _ = unix.Setfsuid(uid), unix.Setfsgid(gid)
		runtime.UnlockOSThread()
	}
}
