package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// killDelay is how long a delete lets whatever has the lock go on, before it kills the VM that this is waiting for.
const killDelay = time.Second

// Delete ends the session and removes its memory and disk, unless lastCheck, which runs under the lock, refuses.
// It queues behind nothing, not even a hypervisor that hangs.
func (s *Session) Delete(ctx context.Context, lastCheck func() error) error {
	l, err := s.seizeOrKill(ctx)
	if err != nil {
		return err
	}
	defer l.unlock()
	err = lastCheck()
	if err == nil {
		err = l.Remove()
	}
	if !l.gone && l.killed.Swap(false) {
		l.noticeEnd()
	}
	return err
}

// seizeOrKill is seize, and kills the VM if that takes long.
func (s *Session) seizeOrKill(ctx context.Context) (Locked, error) {
	waiting, stopWaiting := context.WithCancel(context.Background())
	var killer sync.WaitGroup
	defer killer.Wait()
	defer stopWaiting()
	killer.Go(func() {
		if background.Sleep(waiting, killDelay) != nil {
			return
		}
		if inst := s.VM(); inst != nil {
			s.killed.Store(true)
			inst.Agent.End(errors.New("the session was deleted"))
			inst.Machine.Kill()
		}
	})
	return s.seize(context.WithoutCancel(ctx), s.ErrGone())
}

// Expire is a delete by the server, which gives the journal a reason. It fails if the session is frozen, or a person
// has it.
func (l Locked) Expire(ctx context.Context, reason string) error {
	return l.supervisor.Audit(ctx, ops.Delete, because(reason), func() error {
		if err := l.Check(state.Expire); err != nil {
			return err
		}
		return l.Remove()
	})
}

// Remove deletes the session, whatever its state. Its snapshots and journal stay.
func (l Locked) Remove() error {
	if err := l.owner.Delete(l); err != nil {
		return err
	}
	err := l.removeRecord()
	diskIsFull := proto.CodeOf(err) == proto.NoCapacity
	if err != nil && !diskIsFull {
		return err
	}
	l.teardown("the session was deleted")
	l.owner.Deleted(l)
	if diskIsFull {
		// It was too full to delete a row, and has just got some room.
		return l.removeRecord()
	}
	return nil
}

// teardown ends all that this server has of a session but its record, its snapshots and its journal.
func (l Locked) teardown(reason string) {
	stores := l.m.Stores
	l.m.forget(l.id)
	l.withFields(func() { l.gone = true })
	l.end()
	l.dropVM(reason)
	l.stopTimers()
	l.closeSubscribers()
	l.supervisor.DismissPending(l.ErrGone())
	l.hold.Release()
	l.supervisor.Leave()
	l.Warn("noting the session's end", stores.Keys.End(l.id))
	l.Warn("removing the ledger and the last frame", stores.DB.DeleteLeftovers(context.Background(), l.id))
	l.Warn("removing the paused state", stores.Catalogue.Remove(l.Record().Pause))
}

// shutDown leaves the session as the next server should find it. Nothing else may be using it.
func (s *Session) shutDown() error {
	ctx := context.Background()
	// A reboot that is under way has the lock, and ends first.
	err := s.Change(ctx, func(l Locked) error {
		switch {
		case l.Status().OneShot && !l.owner.IsRemote() && l.Check(state.Expire) == nil:
			return l.Expire(ctx, "shutdown")
		case l.inst != nil:
			return l.PauseUnasked(ctx, state.Now(state.Sleep, ""), "shutdown")
		}
		return nil
	})
	s.swapClip(nil).close()
	// One that has gone has nothing left to let go of.
	_ = s.WithLock(ctx, func(l Locked) error {
		l.leaveVM()
		return nil
	})
	if err != nil {
		return fmt.Errorf("session %s: %w", s.id, err)
	}
	return nil
}

// leaveVM ends all that this server does for the session. A VM that could not be paused runs on.
func (l Locked) leaveVM() {
	l.dropSpare()
	l.retiring.Wait()
	l.stopRecording()
	l.gateway.Detach()
	if l.inst != nil {
		l.inst.Machine.Detach()
		l.inst.Agent.Close()
	}
	l.stopTimers()
}
