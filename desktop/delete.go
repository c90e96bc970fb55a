package desktop

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

// killDelay is how long a delete lets whatever has the life lock go on, before it kills the VM that this is waiting for.
const killDelay = time.Second

// Delete ends the session and removes its memory and disk. Its snapshots and journal stay.
func (h *Handle) Delete(ctx context.Context) error {
	s := h.session
	return h.do(ctx, ops.Delete, nil, func() error {
		// A freeze that has come since the delete was authorised wins.
		return s.lockedToDelete(ctx, func() error {
			if err := h.checkMayDestroy(s.id); err != nil {
				return err
			}
			return s.remove()
		})
	})
}

// lockedToDelete is locked for work that deletes the session. It queues behind nothing, not even a hypervisor that hangs.
func (s *session) lockedToDelete(ctx context.Context, work func() error) error {
	waiting, stopWaiting := context.WithCancel(context.Background())
	var killer sync.WaitGroup
	killer.Go(func() {
		select {
		case <-time.After(killDelay):
			if inst := s.currentVM(); inst != nil {
				s.killed.Store(true)
				inst.agent.End(errors.New("the session was deleted"))
				inst.machine.Kill()
			}
		case <-waiting.Done():
		}
	})
	err := s.seize(context.WithoutCancel(ctx), s.errDeleted())
	stopWaiting()
	killer.Wait()
	if err != nil {
		return err
	}
	defer s.unlock()
	if err = work(); !s.gone && s.killed.Swap(false) {
		s.noticeEnd()
	}
	return err
}

// remove deletes the session. The caller holds life.
func (s *session) remove() error {
	if err := s.strike(); err != nil {
		return err
	}
	err := s.removeRecord()
	if err != nil && proto.CodeOf(err) != proto.NoCapacity {
		return err
	}
	if s.dismantle("the session was deleted"); err != nil {
		// The disk was too full to delete a row, and has just got some room.
		return s.removeRecord()
	}
	return nil
}

func (s *session) removeRecord() error {
	s.storing.Lock()
	defer s.storing.Unlock()
	err := s.svc.db.DeleteSession(context.Background(), s.id)
	s.removed = s.removed || err == nil
	return err
}

// dismantle ends all that this server has of a session but its record, its snapshots and its journal.
func (s *session) dismantle(reason string) {
	s.svc.forget(s.id)
	s.set(func() { s.gone = true })
	s.end()
	s.dropVM(reason)
	s.set(func() {
		for _, timer := range s.timers {
			timer.Stop()
		}
		for subscriber := range s.subscribers {
			close(subscriber)
		}
		clear(s.subscribers)
	})
	s.dismissHeld(s.errDeleted())
	s.hold.Release()
	s.svc.meters.Leave(s.id)
	s.warn("noting the session's end", s.svc.ring.End(s.id))
	s.warn("removing the ledger and the last frame", s.svc.db.DeleteLeftovers(context.Background(), s.id))
	s.warn("removing the paused state", s.svc.catalogue.Remove(s.record().Pause))
}

// DeleteLabelled deletes the sessions that have all the labels, and returns their ids.
func (c *Caller) DeleteLabelled(ctx context.Context, labels []string) ([]string, error) {
	if len(labels) == 0 || slices.Contains(labels, "") {
		return nil, proto.Errorf(proto.Invalid, "say which sessions to delete, with label=key=value")
	}
	if err := c.allow(ctx, operation{kind: ops.List}); err != nil {
		return nil, err
	}
	// A gateway asks every node. The first that is up also answers for those that are not.
	if m := c.svc.fleet; m != nil {
		if _, err := m.visitOrphans(ctx, c.only, func(rec record) bool { return hasLabels(rec.Labels, labels) && (rec.Node == m.name || m.isFirst()) }); err != nil {
			return nil, err
		}
	}
	deleted := []string{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(2 * runtime.GOMAXPROCS(0))
	for _, s := range c.svc.all() {
		if c.sees(s.tenant) && hasLabels(s.record().Labels, labels) {
			group.Go(func() error {
				if err := (&Handle{c, s}).Delete(ctx); errors.Is(err, errTaken) {
					return nil // It is on another node, which is asked too.
				} else if err != nil && proto.CodeOf(err) != proto.NotFound {
					return err
				}
				mu.Lock()
				defer mu.Unlock()
				deleted = append(deleted, s.id)
				return nil
			})
		}
	}
	err := group.Wait()
	slices.Sort(deleted)
	return deleted, err
}
