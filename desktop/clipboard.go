package desktop

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// clipboardTimeout bounds the time for which a guest holds up a change of control.
const clipboardTimeout = 20 * time.Second

// guestTakeover is the takeover that a VM's guest last heard of. The guest keeps its clipboard as it was when that began,
// and puts it back on hearing of the end. So what it kept outlasts pauses and servers, and goes along in snapshots.
type guestTakeover struct {
	// telling is held while the guest is being told.
	telling sync.Mutex
	// id is 0 for none.
	id atomic.Int64
}

// takeoverID names the takeover on record, and is 0 if there is none.
func (s *session) takeoverID() int64 {
	if control := s.control(); control.Person != "" && control.Since != nil {
		return control.Since.UnixNano()
	}
	return 0
}

// syncClipboard tells the guest of a takeover or a hand-back that it has not heard of. It costs nothing if there is none.
// No operation may reach the guest before it has succeeded, or an agent could read what a person left on the clipboard.
func (s *session) syncClipboard(ctx context.Context, inst *instance) error {
	if s.takeoverID() == inst.takeover.id.Load() && !s.controlUntold.Load() {
		return nil
	}
	inst.takeover.telling.Lock()
	defer inst.takeover.telling.Unlock()
	id := s.takeoverID()
	err := inst.agent.SetTakeover(ctx, id)
	if proto.CodeOf(err) == proto.Unsupported {
		err = s.emptyClipboard(ctx, inst, id)
	} else if err == nil {
		s.controlUntold.Store(false)
	}
	if err != nil {
		return fmt.Errorf("save or restore the clipboard for a takeover: %w", err)
	}
	inst.takeover.id.Store(id)
	return nil
}

// emptyClipboard is for a guest agent that keeps nothing, as in a session that an earlier Carrel started.
func (s *session) emptyClipboard(ctx context.Context, inst *instance, takeover int64) error {
	if takeover == 0 {
		err := inst.agent.SetClipboard(ctx, "")
		if code := proto.CodeOf(err); err != nil && code != proto.Unsupported && code != proto.NoDisplay {
			return err
		}
	}
	s.controlUntold.Store(false)
	return nil
}

// controlChanged has a running guest save or restore its clipboard at once, after a takeover or a hand-back has been
// put on record. If the guest is paused or does not answer, the next operation does it.
func (s *session) controlChanged(ctx context.Context) {
	s.controlUntold.Store(true)
	var inst *instance
	s.set(func() { inst = s.inst })
	if inst == nil || s.isFrozen() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), clipboardTimeout)
	defer cancel()
	s.warn("following a change of control", s.syncClipboard(ctx, inst))
}
