package session

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
)

// ErrMoved is for an operation on a session that is no longer this node's.
var ErrMoved = proto.Errorf(proto.Unavailable, "the session has just moved to another node, or been deleted; try again")

// Owner is one session's place in a fleet, where a node runs a session only while it owns it. On a server that runs
// alone there is nothing to do at any of these points.
type Owner interface {
	// IsRemote reports whether the session is another node's, and is only loaded here to serve a request.
	IsRemote() bool
	// Acquire makes a remote session this node's. It comes before each change of the record.
	Acquire(ctx context.Context, l Locked) error
	// Changed follows each change of the record. The fleet hears of it soon.
	Changed()
	// Publish has the fleet know the session as it is now, before a change is acknowledged.
	Publish(ctx context.Context, l Locked) error

	// ClaimRun comes before each start of a VM. The context that it returns ends if the VM may not start after all.
	ClaimRun(ctx context.Context, l Locked, memoryMB int) (_ context.Context, done func(), _ error)
	// Running follows each start of a VM.
	Running(l Locked)
	// CheckFence fails if the node has lost the right to run the VM that the session has.
	CheckFence(l Locked) error

	// FetchState gives this node the stored state of a session that is lost, or was paused on another node.
	FetchState(ctx context.Context, l Locked) error
	// StoreSnapshot keeps a held snapshot where it outlasts the node, and reports whether there is such a place.
	StoreSnapshot(ctx context.Context, l Locked, m *snapshot.Manifest) (stored bool, _ error)
	// Delete takes a session that is being deleted off the fleet's record.
	Delete(l Locked) error
	// Deleted follows that, once nothing of the session runs or is being written.
	Deleted(l Locked)
	// Evicted is the first step of forgetting a session that is another node's.
	Evicted()
}

// Directory is the list of all sessions, on whichever node.
type Directory interface {
	// NewOwner is called once for each Session, as it is made.
	NewOwner(s *Session) Owner
	// Add lists sessions that are about to be registered, all or none. Withdraw undoes that.
	Add(ctx context.Context, sessions []*Pending) error
	Withdraw(sessions []*Pending)
	// KeepOwn takes the records that a starting server has, and drops those of sessions that are no longer its own.
	KeepOwn(ctx context.Context, records []state.Record) ([]state.Record, error)
	// TakesSessions is false while the node starts, and while it is drained.
	TakesSessions() bool
	// NoteInheritance records, for purges on any node, that a session takes on what another had at some time.
	NoteInheritance(ctx context.Context, descendant, source string, asOf time.Time) error
}

// Alone is the Directory of a server that runs alone.
type Alone struct{}

// NewOwner implements Directory.
func (Alone) NewOwner(*Session) Owner { return soleOwner{} }

// Add implements Directory.
func (Alone) Add(context.Context, []*Pending) error { return nil }

// Withdraw implements Directory.
func (Alone) Withdraw([]*Pending) {}

// KeepOwn implements Directory.
func (Alone) KeepOwn(_ context.Context, records []state.Record) ([]state.Record, error) {
	return records, nil
}

// TakesSessions implements Directory.
func (Alone) TakesSessions() bool { return true }

// NoteInheritance implements Directory.
func (Alone) NoteInheritance(context.Context, string, string, time.Time) error { return nil }

type soleOwner struct{}

func (soleOwner) IsRemote() bool                           { return false }
func (soleOwner) Acquire(context.Context, Locked) error    { return nil }
func (soleOwner) Deleted(Locked)                           {}
func (soleOwner) Evicted()                                 {}
func (soleOwner) Changed()                                 {}
func (soleOwner) Publish(context.Context, Locked) error    { return nil }
func (soleOwner) Running(Locked)                           {}
func (soleOwner) CheckFence(Locked) error                  { return nil }
func (soleOwner) FetchState(context.Context, Locked) error { return nil }
func (soleOwner) Delete(Locked) error                      { return nil }

func (soleOwner) ClaimRun(ctx context.Context, _ Locked, _ int) (context.Context, func(), error) {
	return ctx, func() {}, nil
}

func (soleOwner) StoreSnapshot(context.Context, Locked, *snapshot.Manifest) (bool, error) {
	return false, nil
}

// BecomeOwn is for an Owner that has just acquired a remote session, and no longer calls it remote.
func (l Locked) BecomeOwn(node string, epoch int64) error {
	l.withFields(func() { l.rec.Node, l.rec.Epoch = node, epoch })
	l.countRoom()
	l.startTimers()
	l.Warn("noting the session's return", l.m.Stores.Keys.Revive(l.id))
	return l.Save(func(*state.Record) {})
}

// Evict forgets a session that is another node's, and leaves it as the fleet has it.
func (l Locked) Evict() {
	l.evicted.Store(true)
	l.owner.Evicted()
	// Its sockets are to say that it has moved, and not that it has been deleted.
	l.withFields(func() { clear(l.subscribers) })
	if rec := l.Record(); rec.Record && rec.Pause != "" && rec.Pause == rec.StoredState {
		_ = l.m.Stores.Recordings.Remove(l.id) // It is in the bucket with that state, if there was one.
	}
	l.Warn("removing the record", l.removeRecord())
	l.teardown("the session is on another node")
}
