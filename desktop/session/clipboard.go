package session

import (
	"context"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
)

// clipboardTimeout bounds the time for which a guest holds up a change of control.
const clipboardTimeout = 20 * time.Second

// takeoverID names the takeover on record, and is 0 if there is none.
func (s *Session) takeoverID() int64 {
	if control := s.Control(); control.Person != "" && control.Since != nil {
		return control.Since.UnixNano()
	}
	return 0
}

// syncClipboard tells the guest of a takeover or a hand-back that it has not heard of. It costs nothing if there is
// none. No operation may reach the guest before it has succeeded, or an agent could read what a person left on the
// clipboard.
func (s *Session) syncClipboard(ctx context.Context, inst *instance.Instance) error {
	if s.takeoverID() == inst.Takeover.ID.Load() && !s.controlUntold.Load() {
		return nil
	}
	inst.Takeover.Telling.Lock()
	defer inst.Takeover.Telling.Unlock()
	id := s.takeoverID()
	err := inst.Agent.SetTakeover(ctx, id)
	if proto.CodeOf(err) == proto.Unsupported {
		err = emptyClipboard(ctx, inst, id)
	}
	if err != nil {
		return fmt.Errorf("save or restore the clipboard for a takeover: %w", err)
	}
	s.controlUntold.Store(false)
	inst.Takeover.ID.Store(id)
	return nil
}

// emptyClipboard clears the clipboard at a hand-back. It is for a guest agent that keeps nothing, as in a session that
// the first release started.
func emptyClipboard(ctx context.Context, inst *instance.Instance, takeover int64) error {
	if takeover != 0 {
		return nil
	}
	err := inst.Agent.SetClipboard(ctx, "")
	if code := proto.CodeOf(err); code == proto.Unsupported || code == proto.NoDisplay {
		return nil
	}
	return err
}

// controlChanged has a running guest save or restore its clipboard at once, after a takeover or a hand-back has been
// put on record. If the guest is paused or does not answer, the next operation does it.
func (s *Session) controlChanged(ctx context.Context) {
	s.controlUntold.Store(true)
	inst := s.VM()
	if inst == nil || s.IsFrozen() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), clipboardTimeout)
	defer cancel()
	s.Warn("following a change of control", s.syncClipboard(ctx, inst))
}
