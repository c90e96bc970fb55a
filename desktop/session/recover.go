package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// adoptTimeout keeps one stuck guest from holding up the server's start. Its link is made again when it is next used.
const adoptTimeout = 10 * time.Second

// Recover brings the records and what is running into line, after an earlier server that may have died at any point.
//
// The records are the truth. Each is written after the VM or the files that it names exist, and before the ones that
// it no longer names are removed. So whatever no record names is an orphan.
func (m *Manager) Recover(ctx context.Context) error {
	records, err := m.readRecords(ctx)
	if err != nil {
		return err
	}
	if records, err = m.Directory.KeepOwn(ctx, records); err != nil {
		return err
	}
	if err := m.checkDrivers(records); err != nil {
		return err
	}
	// On a full disk, what these remove stays until the next start.
	_ = m.Stores.DB.Sweep(ctx)
	_ = m.Stores.Keys.EndOrphans(ctx)
	ledgers, err := m.Stores.DB.Ledgers(ctx)
	if err != nil {
		return fmt.Errorf("read the gateways' ledgers: %w", err)
	}
	// A VM may be on layers that its record has yet to list, or lists no more. Nothing is removed until all are known.
	everything, err := m.Stores.Layers.HoldAll()
	if err != nil {
		return fmt.Errorf("list the layers: %w", err)
	}
	named := map[string]bool{}
	for _, rec := range records {
		m.Add(m.Reopen(rec, ledgers[rec.ID]))
		named[rec.VM], named[rec.Pause] = true, true
	}
	if err := m.recoverVMs(ctx, named); err != nil {
		return err
	}
	for _, orphan := range m.Stores.Catalogue.List(func(e *snapshot.Entry) bool { return e.Pause && !named[e.ID] }) {
		if err := m.Stores.Catalogue.Remove(orphan.ID); err != nil {
			return err
		}
	}
	if m.canReadEverySnapshot() {
		everything.Release()
	}
	m.Templates.Prune()
	return nil
}

// checkDrivers refuses to go on if a VM was left running by another driver. This one would remove the VM's folder, and
// leave it running.
func (m *Manager) checkDrivers(records []state.Record) error {
	own := m.Host.Driver.Hardware(proto.Shape{}).Driver
	for _, rec := range records {
		if theirs := rec.Stacks.Hardware.Driver; rec.State == proto.Running && theirs != own {
			return fmt.Errorf(
				"session %s was left running on the driver %s; start and stop the server once with that driver", rec.ID, theirs)
		}
	}
	return nil
}

// recoverVMs adopts the VMs that are named, and ends the others.
func (m *Manager) recoverVMs(ctx context.Context, named map[string]bool) error {
	const atOnce = 16
	folders, err := os.ReadDir(m.Host.Dir)
	if err != nil {
		return err
	}
	var work errgroup.Group
	work.SetLimit(atOnce)
	for _, folder := range folders {
		if !named[folder.Name()] {
			work.Go(func() error { return m.Host.Reap(folder.Name()) })
		}
	}
	for _, s := range m.All() {
		work.Go(func() error { return s.WithLock(ctx, func(l Locked) error { return l.recover(ctx) }) })
	}
	return work.Wait()
}

// canReadEverySnapshot logs each that it cannot.
func (m *Manager) canReadEverySnapshot() bool {
	unreadable := m.Stores.Catalogue.List(func(e *snapshot.Entry) bool { return e.Err != nil })
	for _, entry := range unreadable {
		m.Log.Warn("a snapshot cannot be read; layers that it may need are kept until it is deleted and the server restarted",
			"snapshot", entry.ID, "error", entry.Err)
	}
	return len(unreadable) == 0
}

// Reopen makes a session of its record, with no VM. Add then registers it.
func (m *Manager) Reopen(rec state.Record, ledger egress.Ledger) *Session {
	s := m.newSession(rec)
	s.tenant = rec.Tenant
	s.supervisor = m.Supervise(s)
	s.commandEnded = true
	Locked{s}.holdLayers() // No one else can reach it yet.
	s.openGateway(s.storedRules(), ledger)
	return s
}

func (l Locked) recover(ctx context.Context) error {
	switch rec := l.Record(); rec.State {
	case proto.Running:
		if err := l.recoverVM(ctx); err != nil {
			return err
		}
	case proto.Paused:
		if _, found := l.m.Stores.Catalogue.Get(rec.Pause); !found && !rec.IsMovable() {
			l.fail("its paused state is missing")
		}
	}
	if l.Status().OneShot && l.Check(state.Expire) == nil {
		return l.Expire(ctx, "orphaned")
	}
	if l.IsFrozen() {
		l.holdStill(ctx)
	}
	l.countRoom()
	l.startTimers()
	return nil
}

// recoverVM adopts the VM that the record names, or records that it has gone.
func (l Locked) recoverVM(ctx context.Context) error {
	rec := l.Record()
	err := l.adopt(ctx)
	if err == nil {
		return nil
	}
	if !errors.Is(err, vm.ErrGone) {
		l.Warn("adopting the VM", err)
	}
	if err := l.m.Host.Reap(rec.VM); err != nil {
		return err
	}
	switch {
	case rec.Rebooting && rec.Frozen:
		l.stop(reasonFrozenInReboot)
	case rec.Rebooting:
		// Its timer finishes the reboot, in the room that it had.
		l.slot = l.m.Host.Gate.Claim(rec.MemoryMB)
	default:
		l.died(reasonStopped, "")
	}
	return nil
}

func (l Locked) adopt(ctx context.Context) error {
	rec := l.Record()
	_, claimed, err := l.owner.ClaimRun(ctx, l, rec.MemoryMB)
	if err != nil {
		return err
	}
	defer claimed()
	inst, err := l.m.Host.Adopt(ctx, rec.VM, rec.Stacks, l.durability())
	if err != nil {
		return err
	}
	inst.WasOnline = rec.Egress != nil
	l.withFields(func() { l.inst = inst })
	l.owner.Running(l)
	l.slot = l.m.Host.Gate.Claim(rec.MemoryMB)
	l.supervisor.CountTimeAway()
	if rec.Frozen {
		return nil
	}
	l.Warn("recording the VM's layers", l.saveStacks())
	// The clients that held keys went with the old server. The VM may have stood still since then.
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	screen, err := inst.Handshake(ctx, guest.Hello{}, rec.Clock)
	l.Warn("shaking hands with the guest", err)
	if err == nil {
		l.NoteScreen(screen)
		l.Warn("preparing the guest for the network", l.installCA(ctx, inst))
	}
	l.attachNetwork(inst)
	l.m.Log.Info("adopted a running session", "session", l.id)
	return nil
}
