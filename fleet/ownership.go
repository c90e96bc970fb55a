package fleet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// A session's object says which node owns it, and every write to it names the version that it replaces. A node writes
// to it before each start of the session's VM. So of two nodes that mean to run a session, one finds that the other has
// been there.

var errDraining = proto.Errorf(proto.Unavailable, "the node is being drained, and starts no session; try again")

// ownership is what a session in a fleet has beside its record. It implements session.Owner.
type ownership struct {
	node    *Node
	session *session.Session
	// remote is set while the session is another node's.
	remote atomic.Bool
	// moving is optional, and is closed once a drain has done with the session.
	moving atomic.Pointer[chan struct{}]
	calls  calls

	// The rest belongs to the holder of the session's lock.

	// object is as it was last read or written, and written the fingerprint of the record in it.
	object  sessionObject
	written []byte
	// storedState is the one that the object names.
	storedState string
	// term is that of the lease in which the present VM was let run, and nextTerm that of one which is starting.
	term, nextTerm context.Context
}

func ownershipOf(s *session.Session) *ownership { return s.Owner().(*ownership) }

func (o *ownership) IsRemote() bool { return o.remote.Load() }

// write replaces the version of the object that this node has.
func (o *ownership) write(ctx context.Context, rec state.Record) error {
	n, object := o.node, o.object
	if term := n.lease.Term(); term.Err() != nil {
		return context.Cause(term)
	}
	object.Name = rec.ID
	object.SetMadeAt(rec.CreatedAt)
	object.Spec = n.specOf(rec, desktop.SubjectOf(o.session).Account.Own.UsedHere())
	// If no answer comes, it is not known what the object says.
	o.written = nil
	object, err := n.cluster.Sessions.Put(ctx, object)
	if err != nil {
		return err
	}
	if old := o.storedState; old != "" && old != rec.StoredState {
		n.core.Background.Go(func() { _ = n.bucket.Discard(n.ctx(), stateName(rec.ID, old)) }) // Or a sweep does.
	}
	o.object, o.written, o.storedState = object, fingerprint(rec), rec.StoredState
	return nil
}

// verify reads the object, and fails with session.ErrMoved if the session is no longer this node's.
func (o *ownership) verify(ctx context.Context) error {
	object, err := o.node.cluster.Sessions.Get(ctx, o.session.ID())
	switch {
	case proto.CodeOf(err) == proto.NotFound:
		return session.ErrMoved
	case err != nil:
		return err
	case !o.node.owns(object, o.session.Record()):
		return session.ErrMoved
	}
	o.object = object
	return nil
}

// whileOwned tries a write again for as long as the object has changed and is still this node's.
func (o *ownership) whileOwned(ctx context.Context, write func() error) error {
	err := write()
	for errors.Is(err, kube.ErrChanged) || proto.CodeOf(err) == proto.NotFound {
		if err = o.verify(ctx); err == nil {
			err = write()
		}
	}
	if errors.Is(err, session.ErrMoved) {
		o.reconcileNow()
	}
	return err
}

func (o *ownership) writeOwned(ctx context.Context, rec state.Record) error {
	return o.whileOwned(ctx, func() error { return o.write(ctx, rec) })
}

// whileTermLasts returns a context that also ends with the lease's term, and when a delete or a freeze wants the lock.
func (o *ownership) whileTermLasts(ctx context.Context, l session.Locked) (_ context.Context, done func()) {
	ctx, termOver := background.During(ctx, o.node.lease.Term())
	ctx, uninterrupted := l.UntilInterrupted(ctx)
	return ctx, func() {
		uninterrupted()
		termOver()
	}
}

// Publish also has the bucket have the session's paused state.
func (o *ownership) Publish(ctx context.Context, l session.Locked) error {
	if !l.Exists() || o.IsRemote() {
		return nil
	}
	ctx, done := o.whileTermLasts(context.WithoutCancel(ctx), l)
	defer done()
	var storeErr, writeErr error
	if rec := l.Record(); rec.Pause != "" && rec.Pause != rec.StoredState {
		storeErr = o.storePause(ctx, l)
	}
	if rec := l.Record(); !bytes.Equal(fingerprint(rec), o.written) {
		writeErr = o.writeOwned(ctx, rec)
	}
	err := cmp.Or(writeErr, storeErr)
	if err == nil || errors.Is(err, session.ErrMoved) {
		return err
	}
	o.reconcileAgain()
	return proto.Errorf(proto.Unavailable, "session %s is %s on node %s, but would not outlast that node as it is now: %v",
		l.ID(), l.Record().State, o.node.name, cmp.Or(context.Cause(ctx), err))
}

// ClaimRun has the object say that the session runs, before it does.
func (o *ownership) ClaimRun(
	ctx context.Context,
	l session.Locked,
	memoryMB int,
) (_ context.Context, done func(), _ error) {
	term := o.node.lease.Term()
	rec := l.Record()
	hasVM := l.VM() != nil
	if !hasVM && rec.State != proto.Running && !o.node.open.Load() {
		return nil, nil, errDraining
	}
	if !hasVM || o.isFenced() || memoryMB != rec.MemoryMB {
		if err := o.writeRunning(ctx, l, memoryMB); err != nil {
			return nil, nil, err
		}
	}
	o.nextTerm = term
	ctx, done = background.During(ctx, term)
	return ctx, done, nil
}

func (o *ownership) writeRunning(ctx context.Context, l session.Locked, memoryMB int) error {
	if err := o.Acquire(ctx, l); err != nil {
		return err
	}
	// Whether or not the VM starts, the object is then brought up to date.
	defer o.Changed()
	rec := l.Record()
	more := proto.Budget{MemoryMB: int64(memoryMB)}
	if rec.State == proto.Running && memoryMB <= rec.MemoryMB {
		more.MemoryMB = 0
	}
	if err := rec.Apply(state.Now(state.Restore, "")); err != nil && rec.State != proto.Running {
		return err
	}
	rec.MemoryMB = memoryMB
	if err := o.writeOwned(ctx, rec); err != nil {
		return err
	}
	return o.node.checkBudgets(ctx, o.session, more)
}

// Acquire gives up whatever the old node of a lost session still has.
func (o *ownership) Acquire(ctx context.Context, l session.Locked) (err error) {
	if !o.IsRemote() {
		return nil
	}
	defer func() {
		if err != nil {
			o.Changed()
		}
	}()
	if err := o.checkAbandoned(ctx); err != nil {
		return err
	}
	rec := l.Record()
	rec.Node = o.node.name
	rec.Epoch++
	err = o.write(ctx, rec)
	if proto.CodeOf(err) == proto.NotFound {
		return session.ErrMoved
	}
	if err != nil {
		return err
	}
	o.remote.Store(false)
	return l.BecomeOwn(rec.Node, rec.Epoch)
}

// checkAbandoned refuses to take a session that its node may still be running.
func (o *ownership) checkAbandoned(ctx context.Context) error {
	if o.object.Spec.Movable {
		return nil
	}
	owner, err := o.node.nodes.Confirm(ctx, o.object.Spec.Node)
	if err != nil || owner.State == proto.NodeDown {
		return err
	}
	return proto.Errorf(proto.Unavailable, "the session's node, %s, has just come back; try again", owner.Name)
}

func (o *ownership) Delete(l session.Locked) error {
	n, id := o.node, l.ID()
	ctx := n.lasting.Context()
	deleteObject := func() error { return n.cluster.Sessions.Delete(ctx, id, o.object.ResourceVersion) }
	if err := o.whileOwned(ctx, deleteObject); err != nil {
		return fmt.Errorf("delete session %s: %w", id, err)
	}
	n.storeJournalSoon()
	return nil
}

// Deleted moves the session's recording to where it outlasts the node, and discards its stored states.
func (o *ownership) Deleted(l session.Locked) {
	n, rec := o.node, l.Record()
	n.core.Background.Go(func() {
		if rec.Record {
			l.Warn("taking the recording from the stored state", n.fetchPausedRecording(n.ctx(), rec))
			l.Warn("storing the recording, which is tried again,", n.storeRecording(n.ctx(), rec.ID))
		}
		if rec.StoredState != "" {
			_ = n.discardStates(n.ctx(), rec.ID) // Or a sweep does.
		}
	})
}
