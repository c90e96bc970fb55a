package session

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
)

// capture saves the session's VM with the session's settings.
func (l Locked) capture(
	ctx context.Context,
	options instance.CaptureOptions,
) (*snapshot.Manifest, *snapshot.Hold, error) {
	if l.inst.Stacks.Depth() >= snapshot.MaxDepth {
		l.Warn("merging layers", l.mergeNow(ctx))
	}
	// A guest that is stopped cannot be asked.
	if !l.IsFrozen() && !l.braked && l.owner.CheckFence(l) == nil {
		l.inst.DiscardDeleted(ctx)
	}
	options.Persist = l.saveStacks
	m, hold, err := l.inst.Capture(ctx, options)
	if err != nil {
		return nil, nil, err
	}
	rec := l.Record()
	m.Session = l.id
	m.Tenant = l.tenant
	m.Parent = rec.Snapshot
	m.Env = rec.Env
	m.Labels = rec.Labels
	m.Lifetime = rec.Lifetime
	m.Start.Screen = l.Screen()
	m.Addresses = l.gateway.Ledger()[egress.Addresses]
	m.Online = rec.Egress != nil
	return m, hold, nil
}

// CurrentState gives the session as it is now, with a hold on its layers: a capture if it runs, and if it is paused
// what it would resume from.
func (l Locked) CurrentState(ctx context.Context) (*snapshot.Manifest, *snapshot.Hold, error) {
	if l.Record().State == proto.Paused {
		if err := l.owner.FetchState(ctx, l); err != nil {
			return nil, nil, err
		}
	}
	if l.inst == nil {
		return l.pausedState()
	}
	// A capture ends by continuing the VM, which neither a fence nor a freeze allows.
	if err := l.owner.CheckFence(l); err != nil {
		return nil, nil, err
	}
	if l.IsFrozen() {
		return nil, nil, state.ErrFrozen(l.id)
	}
	defer l.compactSoon()
	l.noteUse(time.Now())
	return l.capture(ctx, instance.CaptureOptions{})
}

func (l Locked) pausedState() (*snapshot.Manifest, *snapshot.Hold, error) {
	rec := l.Record()
	if rec.State != proto.Paused {
		return nil, nil, l.errNotRunning()
	}
	paused, hold, err := l.m.Stores.Catalogue.Open(rec.Pause)
	if err != nil {
		return nil, nil, err
	}
	m := *paused
	m.ID, m.Pause, m.Parent = "", false, rec.Snapshot
	m.CreatedAt = time.Now().UTC()
	m.Frozen = 0
	return &m, hold, nil
}

// SyncedState is CurrentState, with all the guest's writes on its disk.
func (s *Session) SyncedState(ctx context.Context) (m *snapshot.Manifest, hold *snapshot.Hold, err error) {
	inst, done, err := s.Use(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer done()
	if err := inst.Agent.Sync(ctx); err != nil {
		return nil, nil, err
	}
	err = s.WithLock(ctx, func(l Locked) (err error) {
		m, hold, err = l.CurrentState(ctx)
		return err
	})
	return m, hold, err
}

// Snapshot adds the session as it is now to the catalogue. used is called once it has been captured, for what it has
// spent of its budget. The snapshot then survives the server's death, and if the entry is durable a power cut.
func (l Locked) Snapshot(ctx context.Context, id, name string, used func() proto.Budget) (snapshot.Entry, error) {
	m, hold, err := l.CurrentState(ctx)
	if err != nil {
		return snapshot.Entry{}, err
	}
	defer hold.Release()
	m.ID, m.Name = id, name
	m.Terms = l.Record().Terms(used())
	l.m.Stores.Layers.Count(m)
	durable, err := l.owner.StoreSnapshot(ctx, l, m)
	if err != nil {
		return snapshot.Entry{}, err
	}
	if err := l.m.Stores.Catalogue.Add(m); err != nil {
		return snapshot.Entry{}, err
	}
	if l.inst != nil {
		l.inst.Stacks.Counted = m.Counted
	}
	l.Warn("recording the latest snapshot", l.save(syncLater, func(rec *state.Record) { rec.Snapshot = id }))
	l.prepareSpare(m, afterRun)
	return snapshot.Entry{Manifest: m, Durable: durable}, nil
}

// Restore takes the session back to a held snapshot, whether it runs, is paused or has failed.
func (l Locked) Restore(ctx context.Context, m *snapshot.Manifest, clock string, wait time.Duration) error {
	how := swap{event: state.Restore, clock: clock, wait: wait, parent: m.ID}
	isAnothers := m.Session != l.id
	spareDelay := afterRun
	if l.Record().Snapshot == m.ID {
		spareDelay = afterRepeat
	}
	if isAnothers {
		how.hello = l.hello()
	}
	if err := l.Inherit(ctx, m.Session, m.CreatedAt); err != nil {
		return err
	}
	if err := l.gateway.Adopt(m.Addresses); err != nil {
		return err
	}
	if err := l.swapIn(ctx, m, how); err != nil {
		return m.WrapError(err)
	}
	if isAnothers {
		l.shareEnv(ctx, l.inst)
	}
	l.memory.Held.Forget()
	l.Announce(proto.SocketRestored)
	l.prepareSpare(m, spareDelay)
	return nil
}
