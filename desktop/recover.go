package desktop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/keyring"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// adoptTimeout keeps one stuck guest from holding up the server's start. Its link is made again when it is next used.
const adoptTimeout = 10 * time.Second

// recover squares the records with what is running, after an earlier server that may have died at any point.
//
// The records are the truth. Each is written after the VM or the files that it names exist, and
// before the ones that it no longer names are removed. So whatever no record names is an orphan.
func (s *Service) recover(ctx context.Context) error {
	records, err := s.readRecords(ctx)
	if err != nil {
		return err
	}
	records, objects, err := s.fleet.keepOwn(ctx, records)
	if err != nil {
		return err
	}
	for _, rec := range records {
		// This driver would remove the VM's folder, and leave it running.
		if theirs := rec.Stacks.Hardware.Driver; rec.State == proto.Running && theirs != s.Driver.Hardware(proto.Shape{}).Driver {
			return fmt.Errorf("session %s was left running on the driver %s; start and stop the server once with that driver", rec.ID, theirs)
		}
	}
	_, _ = s.db.Sweep(ctx), s.ring.EndOrphans(ctx) // On a full disk, they stay until the next start.
	ledgers, err := s.db.Ledgers(ctx)
	if err != nil {
		return err
	}
	// A VM may be on layers that its record has yet to list, or lists no more. Nothing is removed until all are known.
	everything, err := s.layers.HoldAll()
	if err != nil {
		return err
	}
	named := map[string]bool{}
	for _, rec := range records {
		session := s.reopen(rec, ledgers[rec.ID])
		session.object = objects[rec.ID]
		s.mu.Lock()
		s.sessions[rec.ID], named[rec.VM], named[rec.Pause] = session, true, true
		s.mu.Unlock()
	}
	folders, err := os.ReadDir(s.vmDir(""))
	if err != nil {
		return err
	}
	var work errgroup.Group
	work.SetLimit(16)
	for _, folder := range folders {
		if !named[folder.Name()] {
			work.Go(func() error { return s.Driver.Reap(s.vmDir(folder.Name())) })
		}
	}
	for _, session := range s.all() {
		work.Go(func() error { return session.locked(ctx, func() error { return session.recover(ctx) }) })
	}
	if err := work.Wait(); err != nil {
		return err
	}
	for _, entry := range s.catalogue.List(func(e *snapshot.Entry) bool { return e.Pause && !named[e.ID] }) {
		if err := s.catalogue.Remove(entry.ID); err != nil {
			return err
		}
	}
	unreadable := s.catalogue.List(func(e *snapshot.Entry) bool { return e.Err != nil })
	for _, entry := range unreadable {
		s.Log.Warn("a snapshot cannot be read; layers that it may need are kept until it is deleted and the server restarted", "snapshot", entry.ID, "error", entry.Err)
	}
	if len(unreadable) == 0 {
		everything.Release()
	}
	s.templates.prune()
	return nil
}

// reopen makes a session of its record.
func (s *Service) reopen(rec record, ledger egress.Ledger) *session {
	session := s.newSession(rec)
	session.join(rec.Tenant, rec.Family, rec.Budget)
	session.policy.Store(s.storedPolicy(rec.Policy, "session", rec.ID))
	session.commandEnded = true
	session.holdRecord()
	session.reopenGateway(ledger)
	return session
}

// readRecords also gives keys to the sessions and snapshots from before there were any, and encrypts those records.
func (s *Service) readRecords(ctx context.Context) (records []record, err error) {
	stored, err := s.db.Sessions(ctx)
	if err != nil {
		return nil, err
	}
	for _, entry := range s.catalogue.List(func(e *snapshot.Entry) bool { return e.Err == nil && e.Tenant == "" && e.Session != "" }) {
		if _, err := s.ring.Enrol(proto.DefaultTenant, entry.Session, entry.Labels); err != nil {
			return nil, err
		}
	}
	for _, row := range stored {
		var rec record
		data, err := s.ring.Unseal(row.ID, recordPurpose, row.Data)
		if err = errors.Join(err, json.Unmarshal(data, &rec)); err == nil && !keyring.IsSealed(row.Data) {
			rec.Tenant = proto.DefaultTenant
			err = s.adoptPlain(ctx, rec)
		}
		if err != nil {
			return nil, fmt.Errorf("read session %s: %w", row.ID, err)
		}
		records = append(records, rec)
	}
	return records, nil
}

func (s *Service) adoptPlain(ctx context.Context, rec record) error {
	if _, err := s.ring.Enrol(rec.Tenant, rec.ID, rec.Labels); err != nil {
		return err
	} else if err := s.ring.InheritedLongAgo(rec.ID, rec.ForkedFrom); err != nil {
		return err
	}
	if frame, err := s.db.Frame(ctx, rec.ID); err == nil && !keyring.IsSealed(frame) {
		if err := s.newSession(rec).putFrame(ctx, frame); err != nil {
			return err
		}
	}
	sealed, err := s.sealed(rec)
	if err != nil {
		return err
	}
	return s.db.PutSessions(ctx, sealed)
}

func (s *session) recover(ctx context.Context) error {
	switch rec := s.record(); rec.State {
	case proto.Running:
		if err := s.adopt(ctx); err != nil {
			if !errors.Is(err, vm.ErrGone) {
				s.warn("adopting the VM", err)
			}
			if err := s.svc.Driver.Reap(s.svc.vmDir(rec.VM)); err != nil {
				return err
			}
			if rec.Rebooting && rec.Frozen {
				s.stop("it was frozen while it rebooted")
			} else if rec.Rebooting {
				// Its timer finishes the reboot, in the room that it had.
				s.slot = s.svc.gate.Claim(rec.MemoryMB)
			} else {
				s.died(whyEnded(""), "")
			}
		}
	case proto.Paused:
		if _, found := s.svc.catalogue.Get(rec.Pause); !found && !rec.movable() {
			s.fail("its paused state is missing")
		}
	}
	if s.status().OneShot && s.check(lifecycle.Expire) == nil {
		return s.handle().do(ctx, ops.Delete, args{"reason": "orphaned"}, s.remove)
	}
	if s.isFrozen() {
		s.holdStill(ctx)
	}
	s.keepSeat()
	s.mind()
	return nil
}

func (s *session) adopt(ctx context.Context) error {
	rec := s.record()
	_, claimed, err := s.claim(ctx, rec.MemoryMB)
	if err != nil {
		return err
	}
	defer claimed()
	machine, err := s.svc.Driver.Adopt(ctx, s.svc.vmDir(rec.VM))
	if err != nil {
		return err
	}
	inst := &instance{svc: s.svc, name: rec.VM, stacks: rec.Stacks, durable: rec.isDurable(), wasOnline: rec.Egress != nil}
	inst.attach(machine)
	inst.readLayers()
	s.set(func() { s.inst = inst })
	s.runInTerm()
	s.slot = s.svc.gate.Claim(rec.MemoryMB)
	if stored := s.svc.meters.LastStored; !stored.IsZero() {
		// It has run on with no server.
		s.account.Ran(max(0, min(time.Since(stored), time.Since(rec.CreatedAt))))
	}
	if rec.Frozen {
		return nil
	}
	s.warn("recording the VM's layers", s.saveStacks())

	// The clients that held keys went with the old server. The VM may have stood still since then.
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	screen, err := inst.greet(ctx, guest.Hello{}, rec.Clock)
	if s.warn("greeting the guest", err); err == nil {
		s.noteScreen(screen)
		s.warn("preparing the guest for the network", s.equip(ctx, inst))
	}
	s.plug(inst)
	s.svc.Log.Info("adopted a running session", "session", s.id)
	return nil
}
