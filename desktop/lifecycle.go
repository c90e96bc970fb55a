package desktop

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/ops"
	"github.com/carrel-vm/carrel/desktop/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// wakeWait is how long an operation that wakes a session waits for capacity.
const wakeWait = 30 * time.Second

// change passes a change of state down the road, and runs it under the life lock.
func (h *Handle) change(ctx context.Context, kind *ops.Op, args args, work func() error) error {
	return h.do(ctx, kind, args, func() error { return h.session.changing(ctx, work) })
}

// Pause saves the session to disk and ends its VM. Pausing a paused session does nothing.
func (h *Handle) Pause(ctx context.Context) error {
	return h.change(ctx, ops.Pause, nil, func() error { return h.session.pause(ctx, false) })
}

func newPauseID() string { return "pause-" + snapshot.NewID(6) }

func (s *session) pause(ctx context.Context, wakeOnUse bool) error {
	if s.record().State == proto.Paused {
		return s.stayPaused()
	} else if s.inst == nil {
		return s.notRunning()
	}
	ctx = context.WithoutCancel(ctx)
	s.keepLastFrame(ctx)
	s.set(func() { s.swapping = true })
	m, hold, err := s.capture(ctx, captureOptions{stay: true, compress: true})
	if err != nil {
		return fmt.Errorf("pause failed, and the session still runs: %w", err)
	}
	defer hold.Release()
	m.ID, m.Pause = newPauseID(), true
	if err = s.svc.layers.Encrypt(m.Layers()); err == nil {
		err = s.svc.catalogue.Add(m)
	}
	if err == nil {
		err = s.svc.catalogue.Sync(m.ID)
	}
	if err == nil {
		err = s.save(func(rec *record) {
			rec.State, rec.Stacks, rec.VM, rec.Pause, rec.WakeOnUse = proto.Paused, stacks{Content: m.Content}, "", m.ID, wakeOnUse
			rec.PausedAt = m.CreatedAt
		})
	}
	if err != nil {
		err = errors.Join(err, s.inst.machine.Continue(ctx), s.svc.catalogue.Remove(m.ID))
		return fmt.Errorf("pause failed, and the session still runs: %w", err)
	}
	s.warn("syncing the database", s.svc.db.Sync(ctx))
	s.dropVM("the session was paused")
	hold.Release()
	s.warn("removing the plain layers", s.svc.layers.Rest(snapshot.IDs(m.Layers())...))
	s.announce(proto.SocketPaused)
	return nil
}

// dropVM ends the session's processes, and gives back its room.
func (s *session) dropVM(reason string) {
	s.stopRecording()
	inst := s.inst
	s.set(func() { s.inst = nil })
	if inst != nil {
		inst.end(reason)
	}
	s.gateway.Unplug()
	s.dropSpare()
	s.retiring.Wait()
	s.slot.Release()
	s.slot = nil
	s.keepSeat()
}

// Resume starts a paused session where it left off. Resuming a running session does nothing.
func (h *Handle) Resume(ctx context.Context, request proto.Wake) error {
	if err := h.svc.checkWait("wait_ms", request.WaitMS); err != nil {
		return err
	}
	return h.change(ctx, ops.Resume, nil, func() error { return h.session.resume(ctx, milliseconds(request.WaitMS)) })
}

func (r record) wakesOnUse() bool {
	return r.WakeOnUse || r.IdleSeconds > 0 || r.Lease != nil && r.Lease.Then == proto.LeaseSleep
}

// Usable reports whether the session runs, or would wake for an operation.
func (h *Handle) Usable() bool {
	rec := h.session.record()
	return h.session.alive.Err() == nil && (rec.State == proto.Running || rec.State == proto.Paused && rec.wakesOnUse())
}

// wake resumes a session that is meant to wake when it is used.
func (s *session) wake(ctx context.Context) error {
	if rec := s.record(); rec.State != proto.Paused || !rec.wakesOnUse() {
		return s.notRunning()
	}
	if err := s.checkMayRun(); err != nil {
		return err
	}
	return s.handle().do(ctx, ops.Resume, args{"reason": "used"}, func() error { return s.resume(ctx, wakeWait) })
}

func (s *session) resume(ctx context.Context, wait time.Duration) error {
	if s.inst != nil {
		return nil
	} else if err := s.recall(ctx); err != nil {
		return err
	}
	rec := s.record()
	if rec.State != proto.Paused {
		return s.notRunning()
	}
	m, hold, err := s.svc.catalogue.Open(rec.Pause)
	if err == nil {
		defer hold.Release()
		err = s.swapIn(ctx, m, swap{hello: guest.Hello{Held: s.presses()}, wait: wait, parent: rec.Snapshot})
	}
	if err != nil {
		return fmt.Errorf("resume session %s from its saved state: %w", s.id, err)
	}
	s.announce(proto.SocketResumed)
	return nil
}

// swap says how a session is to take on a new VM. All is optional.
type swap struct {
	hello guest.Hello
	clock string
	wait  time.Duration
	// parent is the snapshot that the session will descend from.
	parent string
	// seamless means that the new VM takes up from the instant at which the old one stopped, and keeps its connections.
	seamless bool
}

// swapIn loads a held manifest and makes it the session's VM. If that fails, the session is as it was.
func (s *session) swapIn(ctx context.Context, m *snapshot.Manifest, how swap) error {
	return s.replaceVM(ctx, m.Hardware.MemoryMB, how, func(ctx context.Context) (*instance, guest.Size, error) {
		inst, err := s.takeSpare(ctx, m)
		if inst == nil && err == nil {
			var base *snapshot.Base
			if base, err = s.svc.prepareLoad(ctx, m, 1); err == nil {
				defer base.Release()
				inst, err = s.svc.load(ctx, m, base)
			}
		}
		if err != nil {
			return nil, guest.Size{}, err
		}
		screen, err := inst.greet(ctx, how.hello, how.clock)
		return inst, screen, err
	})
}

// replaceVM finds room, calls start, and puts what it returns on record. start may return a VM with its error.
func (s *session) replaceVM(ctx context.Context, memoryMB int, how swap, start func(context.Context) (*instance, guest.Size, error)) error {
	if err := s.checkMayRun(); err != nil {
		return err
	} else if err := s.svc.meters.Take(s.seat(memoryMB), s.id); err != nil {
		return err
	}
	defer s.keepSeat()
	var slot *capacity.Slot
	if s.slot == nil || s.slot.MemoryMB != memoryMB {
		slots, err := s.svc.gate.Admit(ctx, 1, memoryMB, how.wait)
		if err != nil {
			return err
		}
		slot = slots[0]
	}
	starting, started, err := s.claim(ctx, memoryMB)
	if err != nil {
		slot.Release()
		return err
	}
	defer started()
	s.set(func() { s.swapping = true })
	pause := s.record().Pause
	inst, screen, err := start(starting)
	if err == nil {
		err = s.save(func(rec *record) { rec.runOn(inst, screen); rec.Snapshot, rec.Clock = how.parent, how.clock })
	}
	if err != nil {
		if inst != nil {
			inst.end("the VM did not start")
		}
		slot.Release()
		return err
	}
	if slot != nil {
		slot.Started()
		s.slot.Release()
		s.slot = slot
	}
	if !how.seamless {
		s.gateway.Unplug()
	}
	s.plug(inst)
	s.warn("preparing the guest for the network", s.equip(starting, inst))
	old := s.inst
	s.set(func() { s.inst, s.lastUsed = inst, time.Now() })
	s.runInTerm()
	if old != nil {
		s.retire(old)
	}
	s.warn("removing the paused state", s.svc.catalogue.Remove(pause))
	s.mind()
	return nil
}

// retire ends a VM that has been replaced. The caller need not wait for its memory to be freed.
func (s *session) retire(old *instance) {
	const reason = "the session was restored"
	old.agent.End(errors.New(reason))
	s.retiring.Go(func() { old.end(reason) })
}

// Reboot starts the session's system from its disk, as after a power cut: memory and processes are lost.
func (h *Handle) Reboot(ctx context.Context, request proto.Wake) error {
	if err := h.svc.checkWait("wait_ms", request.WaitMS); err != nil {
		return err
	}
	s := h.session
	return h.change(ctx, ops.Reboot, nil, func() error {
		if err := s.checkMayRun(); err != nil {
			return err
		} else if s.inst != nil {
			s.fail("its reboot did not finish")
		} else if s.record().Stacks.Root.ID == "" {
			if err := s.recall(ctx); err != nil {
				return err
			}
		}
		rec := s.record()
		content := rec.Stacks.frozen("").Content
		hold := s.svc.layers.Hold(content.Layers()...)
		defer hold.Release()
		if err := s.svc.layers.Verify(append([]snapshot.Layer{content.Root}, content.Disk...)); err != nil {
			return fmt.Errorf("the disk of session %s: %w", s.id, err)
		}
		hardware, err := s.svc.hardware(content.Hardware.Shape, content.Hardware.Firmware)
		if err != nil {
			return err
		}
		content.Hardware, content.Start.Screen = hardware, s.screen()
		how := swap{wait: milliseconds(request.WaitMS), parent: rec.Snapshot}
		err = s.replaceVM(ctx, rec.MemoryMB, how, func(ctx context.Context) (*instance, guest.Size, error) {
			inst, err := s.svc.boot(ctx, content, s.hello())
			if err == nil && hardware.Firmware != "" {
				var unplug func()
				if unplug, err = inst.plugClosed(ctx); err == nil {
					defer unplug()
				}
			}
			if err == nil {
				err = inst.withConsole(inst.agent.Start(ctx, content.Start))
			}
			if err == nil && rec.Width > 0 {
				_, err = inst.agent.AwaitIdle(ctx)
			}
			return inst, content.Start.Screen, err
		})
		if err == nil {
			s.forgetPresses()
			s.announce(proto.SocketRestored)
		}
		return err
	})
}

// fail records that the session has no VM any more. Its disk is kept.
func (s *session) fail(reason string) {
	lost := s.halted()
	change := func(rec *record) {
		rec.State, rec.Reason, rec.VM, rec.Pause, rec.Stacks.Memory = proto.Failed, reason, "", "", nil
		if lost {
			rec.lose("its VM did not outlast its node's silence")
		}
		if s.inst != nil {
			rec.Stacks.Disk, rec.Stacks.Writable = s.inst.stacks.Disk, s.inst.stacks.Writable
		}
	}
	if err := s.save(change); err != nil {
		// The stored record says running, and the next server will find that untrue in the same way.
		s.warn("recording a failure", err)
		s.set(func() { s.rec.State, s.rec.Reason = proto.Failed, reason })
	}
	s.dropVM("the session's VM has stopped")
	s.announce(proto.SocketFailed)
}

// Delete ends the session and removes its memory and disk. Its snapshots and journal stay.
func (h *Handle) Delete(ctx context.Context) error { return h.delete(ctx, nil) }

func (h *Handle) delete(ctx context.Context, args args) error {
	s := h.session
	return h.pass(ctx, h.op(ops.Delete, args), func() error { return s.locked(ctx, s.remove) })
}

func (s *session) remove() error {
	if err := s.strike(); err != nil {
		return err
	}
	err := s.svc.db.DeleteSession(context.Background(), s.id)
	if err != nil && proto.CodeOf(err) != proto.NoCapacity {
		return err
	}
	if s.dismantle("the session was deleted"); err != nil {
		// The disk was too full to delete a row, and has just got some room.
		return s.svc.db.DeleteSession(context.Background(), s.id)
	}
	return nil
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
