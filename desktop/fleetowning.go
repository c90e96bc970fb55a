package desktop

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// A session's object says which node owns it, and every write to it names the version that it replaces. A node writes to it
// before each start of the session's VM. So of two nodes that mean to run a session, one finds that the other has been there.

// shareDelay gathers the changes that no caller waits for.
const shareDelay = 200 * time.Millisecond

var (
	errTaken    = proto.Errorf(proto.Unavailable, "the session has just moved to another node, or been deleted; try again")
	errDraining = proto.Errorf(proto.Unavailable, "the node is being drained, and starts no session; try again")
)

// tenure is what a session in a fleet has beside its record. It belongs to the holder of life.
type tenure struct {
	// object is as it was last read or written, and written the fingerprint of the record in it.
	object  kube.Object[kube.Session]
	written []byte
	// parcel is the one that the object names.
	parcel string
	// term is the one in which the present VM was let run, and nextTerm that of one which is starting.
	term, nextTerm context.Context
}

// sharedSession is what a session's object seals. Its JSON is a stored format.
type sharedSession struct {
	Record record       `json:"record"`
	Used   proto.Budget `json:"used"`
	// Seq is past every entry that its journal had by then.
	Seq int64 `json:"seq"`
}

// bare is content without its layers, whose keys stay out of Kubernetes.
func bare(c snapshot.Content) snapshot.Content {
	c.Root, c.Disk, c.Memory = snapshot.Layer{}, nil, nil
	return c
}

// view is the part of a record that holds on any node.
func (r record) view() record {
	r.Stacks, r.VM, r.Pause = stacks{Content: bare(r.Stacks.Content)}, "", ""
	return r
}

func (r record) movable() bool {
	return r.State == proto.Lost || r.State == proto.Paused && (r.Pause == "" || r.Pause == r.Parcel)
}

func (r record) fingerprint() []byte {
	data, _ := json.Marshal([]any{r.view(), r.movable()}) // Its fields are plain.
	return data
}

func (m *member) specOf(rec record, used proto.Budget) kube.Session {
	return kube.Session{
		Node: rec.Node, Epoch: rec.Epoch, Tenant: rec.Tenant, Name: rec.Name, Family: cmp.Or(rec.Family, rec.ID), Image: rec.Image, State: rec.State,
		MemoryMB: int64(rec.MemoryMB), Machine: machineOf(rec.Stacks.Hardware), Movable: rec.movable(),
		Sealed: m.secret.Seal(rec.ID, sharedSession{rec.view(), used, m.svc.journal.Now()}),
	}
}

func (m *member) owns(o kube.Object[kube.Session], rec record) bool {
	return o.Spec.Node == m.name && o.Spec.Epoch == rec.Epoch
}

// write replaces the version of the object that the session has.
func (s *session) write(ctx context.Context, rec record) error {
	m, o := s.svc.fleet, s.object
	if term := m.lease.Term(); term.Err() != nil {
		return context.Cause(term)
	}
	o.Name, o.Spec = s.id, m.specOf(rec, s.account.Own.UsedHere())
	// If no answer comes, it is not known what the object says.
	s.written = nil
	o, err := m.Sessions.Put(ctx, o)
	if err != nil {
		return err
	}
	if old := s.parcel; old != "" && old != rec.Parcel {
		s.svc.spawn(func() { _ = m.bucket.Discard(s.svc.ctx, sessionParcel(s.id, old)) }) // Or a sweep does.
	}
	s.object, s.written, s.parcel = o, rec.fingerprint(), rec.Parcel
	return nil
}

// verify reads the object, and fails with errTaken if the session is no longer this node's.
func (s *session) verify(ctx context.Context) error {
	m := s.svc.fleet
	o, err := m.Sessions.Get(ctx, s.id)
	if proto.CodeOf(err) == proto.NotFound || err == nil && !m.owns(o, s.record()) {
		return errTaken
	} else if err == nil {
		s.object = o
	}
	return err
}

// whileOwned tries a write again for as long as the object has changed and is still this node's.
func (s *session) whileOwned(ctx context.Context, write func() error) error {
	err := write()
	for errors.Is(err, kube.ErrChanged) || proto.CodeOf(err) == proto.NotFound {
		if err = s.verify(ctx); err == nil {
			err = write()
		}
	}
	if errors.Is(err, errTaken) {
		s.squareNow()
	}
	return err
}

func (s *session) publish(ctx context.Context, rec record) error {
	return s.whileOwned(ctx, func() error { return s.write(ctx, rec) })
}

// share has the fleet know the session as it is here, and the bucket have its paused state. The caller holds life.
func (s *session) share(ctx context.Context) error {
	m := s.svc.fleet
	if m == nil || s.gone || s.visiting.Load() {
		return nil
	}
	ctx, done := during(context.WithoutCancel(ctx), m.lease.Term())
	defer done()
	ctx, uninterrupted := s.untilInterrupted(ctx)
	defer uninterrupted()
	var err error
	if rec := s.record(); rec.Pause != "" && rec.Pause != rec.Parcel {
		err = s.storePause(ctx)
	}
	if rec := s.record(); !bytes.Equal(rec.fingerprint(), s.written) {
		err = cmp.Or(s.publish(ctx, rec), err)
	}
	if err != nil && !errors.Is(err, errTaken) {
		s.squareAgain()
		return proto.Errorf(proto.Unavailable, "session %s is %s on node %s, but would not outlast that node as it is now: %v", s.id, s.record().State, m.name, cmp.Or(context.Cause(ctx), err))
	}
	return err
}

// changing is locked for a change that a fleet must know of before it is acknowledged.
func (s *session) changing(ctx context.Context, work func() error) error {
	return s.locked(ctx, func() error {
		if err := work(); err != nil {
			return err
		}
		return s.share(ctx)
	})
}

// claim has the object say that the session runs, before it does. The context that it returns ends if the VM may not start after all.
func (s *session) claim(ctx context.Context, memoryMB int) (_ context.Context, done func(), err error) {
	m := s.svc.fleet
	if m == nil {
		return ctx, func() {}, nil
	}
	term, rec := m.lease.Term(), s.record()
	if s.inst == nil && rec.State != proto.Running && !m.open.Load() {
		return nil, nil, errDraining
	} else if s.inst == nil || s.halted() || memoryMB != rec.MemoryMB {
		if err := s.take(ctx); err != nil {
			return nil, nil, err
		}
		// Whether or not the VM starts, the object is then brought up to date.
		defer s.shareSoon()
		rec = s.record()
		more := proto.Budget{MemoryMB: int64(memoryMB)}
		if rec.State == proto.Running && memoryMB <= rec.MemoryMB {
			more.MemoryMB = 0
		}
		if err := rec.apply(event(lifecycle.Restore, "")); err != nil && rec.State != proto.Running {
			return nil, nil, err
		}
		rec.MemoryMB = memoryMB
		if err = s.publish(ctx, rec); err == nil {
			err = m.checkSeats(ctx, s, more)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	s.nextTerm = term
	ctx, done = during(ctx, term)
	return ctx, done, nil
}

// enter puts sessions that are about to be registered on record, all or none.
func (m *member) enter(ctx context.Context, sessions []*session) error {
	if m == nil {
		return nil
	} else if !m.open.Load() {
		return errDraining
	}
	ctx = context.WithoutCancel(ctx)
	var writes errgroup.Group
	writes.SetLimit(16)
	for _, s := range sessions {
		s.rec.Node, s.rec.Epoch, s.term = m.name, 1, m.lease.Term()
		writes.Go(func() error {
			if err := m.storeKey(ctx, s.id); err != nil {
				return err
			}
			return s.write(ctx, s.rec)
		})
	}
	first, count := sessions[0], int64(len(sessions))
	err := writes.Wait()
	if err == nil {
		err = cmp.Or(m.checkName(ctx, first), m.checkSeats(ctx, first, proto.Budget{Sessions: count, MemoryMB: count * int64(first.rec.MemoryMB)}))
	}
	if err != nil {
		m.withdraw(sessions)
	}
	return err
}

// withdraw undoes enter, of which any part may have been done.
func (m *member) withdraw(sessions []*session) {
	for i := 0; m != nil && i < len(sessions); i++ {
		id := sessions[i].id
		if m.Sessions.Delete(m.svc.ctx, id, "") != nil {
			time.AfterFunc(retryDelay, func() { m.svc.spawn(func() { m.withdraw(sessions[i:]) }) })
			return
		}
	}
}

// checkName comes after the write, so two nodes that are given one name at once may both refuse, and never both accept.
func (m *member) checkName(ctx context.Context, s *session) error {
	if s.name == "" {
		return nil
	}
	named, err := m.Sessions.List(ctx, kube.Where{"tenant": s.tenant, "name": s.name})
	for _, o := range named {
		if o.Name != s.id {
			return errNameTaken(s.name, o.Name)
		}
	}
	return err
}

// strike takes a session that is being deleted off the record. The caller holds life.
func (s *session) strike() error {
	m := s.svc.fleet
	if m == nil {
		return nil
	}
	ctx := m.ctx
	if err := s.whileOwned(ctx, func() error { return m.Sessions.Delete(ctx, s.id, s.object.ResourceVersion) }); err != nil {
		return fmt.Errorf("delete session %s: %w", s.id, err)
	}
	if s.record().Parcel != "" {
		s.svc.spawn(func() { _ = m.discardParcels(s.svc.ctx, s.id) }) // Or a sweep does.
	}
	m.storeJournalSoon()
	return nil
}

// keepOwn drops the records of the sessions that have been taken or deleted while this node was down, and returns the others with their objects.
// An object that names this node, and has no record here, is of a session that went with an earlier state folder.
func (m *member) keepOwn(ctx context.Context, records []record) (own []record, objects map[string]kube.Object[kube.Session], err error) {
	if m == nil {
		return records, nil, nil
	}
	listed, err := m.Sessions.List(ctx, kube.Where{"node": m.name})
	objects = map[string]kube.Object[kube.Session]{}
	for _, o := range listed {
		objects[o.Name] = o
	}
	kept := map[string]bool{}
	for i := 0; i < len(records) && err == nil; i++ {
		if rec := records[i]; m.owns(objects[rec.ID], rec) {
			own, kept[rec.ID] = append(own, rec), true
		} else {
			err = m.svc.db.DeleteSession(ctx, rec.ID)
		}
	}
	for _, o := range listed {
		if err == nil && !kept[o.Name] && !o.Spec.Movable {
			o.Spec.State, o.Spec.Movable = proto.Lost, true
			if _, err = m.Sessions.Put(ctx, o); errors.Is(err, kube.ErrChanged) {
				err = nil
			}
		}
	}
	return own, objects, err
}
