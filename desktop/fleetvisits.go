package desktop

import (
	"context"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// A gateway may send a node a request about a session that does not run, and is another node's. That session then visits: it is
// registered as any other, so that every door, token and policy works, and is taken from its owner only by a change.

// visitLife bounds how long a socket on a visitor goes without the owner's changes.
const visitLife = time.Minute

// ErrElsewhere has a gateway look again for a session's node. Nothing has been done.
var ErrElsewhere = proto.Errorf(proto.Unavailable, "the session is on another node; try again")

// Receive readies the node for a request about a session, and returns a context that also ends when the session leaves.
func (s *Service) Receive(ctx context.Context, id string) (_ context.Context, done func(), err error) {
	session := s.byID(id)
	if session == nil || session.visiting.Load() {
		_, err, _ = s.fleet.fetching.Do("visit "+id, func() (any, error) { return nil, s.fleet.refresh(s.ctx, id) })
		if session = s.byID(id); session == nil || err != nil {
			return ctx, func() {}, err
		}
	}
	if moving := session.moving.Load(); moving != nil {
		select {
		case <-*moving:
		case <-ctx.Done():
		}
		return ctx, func() {}, ErrElsewhere
	}
	ctx, done = during(ctx, session.presentCalls())
	return ctx, done, nil
}

// describeObject is a session as its object and its node's lease have it.
func (m *member) describeObject(o kube.Object[kube.Session]) (shared sharedSession, err error) {
	if err := m.secret.Open(o.Name, o.Spec.Sealed, &shared); err != nil {
		return shared, err
	}
	rec := &shared.Record
	if rec.State != proto.Lost && m.roster.Lost(o.Spec) {
		err = rec.apply(event(lifecycle.Lose, "node "+o.Spec.Node+" went down"))
	}
	return shared, err
}

// refresh makes the visitor, if there is to be one, what its object now says.
func (m *member) refresh(ctx context.Context, id string) error {
	o, err := m.Sessions.Get(ctx, id)
	if err != nil && proto.CodeOf(err) != proto.NotFound {
		return err
	}
	runsElsewhere := err == nil && !o.Spec.Movable && m.roster.Get(o.Spec.Node).State != proto.NodeDown
	if earlier := m.svc.byID(id); earlier != nil {
		// One that is being taken has the lock for as long as it takes to fetch.
		if !earlier.visiting.Load() {
			return nil
		}
		stays := false
		_ = earlier.locked(ctx, func() error { // It fails only if it has gone, or the server is stopping.
			if stays = !earlier.visiting.Load() || !runsElsewhere && earlier.object.ResourceVersion == o.ResourceVersion; !stays {
				earlier.letGo()
			}
			return nil
		})
		if stays {
			return nil
		}
	}
	if err != nil {
		return nil // The request finds that there is no such session.
	} else if runsElsewhere {
		return ErrElsewhere
	}
	return m.visit(ctx, o)
}

func (m *member) visit(ctx context.Context, o kube.Object[kube.Session]) error {
	svc := m.svc
	shared, err := m.describeObject(o)
	if err == nil {
		err = m.fetchKey(ctx, o.Name)
	}
	rec := shared.Record
	var note sessionNote
	if err == nil && rec.Parcel != "" {
		// Without its parcel it can still be deleted or restored, and a resume says what is wrong.
		if _, err = m.openParcel(ctx, sessionParcel(rec.ID, rec.Parcel), rec.ID, &note); proto.CodeOf(err) != proto.Unavailable {
			err = nil
		}
	}
	if err == nil {
		err = m.unpackNote(ctx, rec, note)
	}
	if err != nil {
		return fmt.Errorf("session %s: %w", o.Name, err)
	}
	svc.journal.After(shared.Seq)
	s := svc.reopen(rec, note.Ledger)
	s.visiting.Store(true)
	s.object, s.parcel = o, rec.Parcel
	s.account.Own.SetUsedHere(shared.Used)
	svc.mu.Lock()
	svc.sessions[s.id] = s
	svc.mu.Unlock()
	s.after("visit", visitLife, s.endVisit)
	return nil
}

func (s *session) endVisit() {
	if s.visiting.Load() && len(s.awaitingApproval()) > 0 {
		s.after("visit", visitLife, s.endVisit)
	} else if s.visiting.Load() {
		s.squareNow()
	}
}

// take makes a visitor this node's. Of one that is lost, whatever its old node still has is then given up. The caller holds life.
func (s *session) take(ctx context.Context) (err error) {
	if !s.visiting.Load() {
		return nil
	}
	m, rec := s.svc.fleet, s.record()
	defer func() {
		if err != nil {
			s.shareSoon()
		}
	}()
	if !s.object.Spec.Movable {
		if owner, err := m.roster.Confirm(ctx, s.object.Spec.Node); err != nil {
			return err
		} else if owner.State != proto.NodeDown {
			return proto.Errorf(proto.Unavailable, "the session's node, %s, has just come back; try again", owner.Name)
		}
	}
	rec.Node, rec.Epoch = m.name, rec.Epoch+1
	if err := s.write(ctx, rec); proto.CodeOf(err) == proto.NotFound {
		return errTaken
	} else if err != nil {
		return err
	}
	s.visiting.Store(false)
	s.set(func() { s.rec.Node, s.rec.Epoch = rec.Node, rec.Epoch })
	s.keepSeat()
	s.mind()
	s.warn("noting the session's return", s.svc.ring.Revive(s.id))
	return s.save(func(*record) {})
}

// listSessions describes a tenant's sessions, or with none all, on every node.
func (m *member) listSessions(ctx context.Context, tenant string) ([]proto.Session, error) {
	objects, err := m.Sessions.List(ctx, kube.Where{"tenant": tenant})
	infos := make([]proto.Session, len(objects))
	for i := 0; i < len(objects) && err == nil; i++ {
		if s := m.svc.byID(objects[i].Name); s != nil && m.owns(objects[i], s.record()) && !s.visiting.Load() {
			infos[i] = s.info()
			continue
		}
		var shared sharedSession
		shared, err = m.describeObject(objects[i])
		infos[i] = shared.Record.Session
		infos[i].Labels = merged(infos[i].Labels, nil)
	}
	return infos, err
}

// visitOrphans has the chosen sessions of the nodes that are down visit.
func (m *member) visitOrphans(ctx context.Context, tenant string, chosen func(record) bool) (visitors []*session, _ error) {
	objects, err := m.Sessions.List(ctx, kube.Where{"tenant": tenant})
	for i := 0; i < len(objects) && err == nil; i++ {
		o, shared := objects[i], sharedSession{}
		if m.roster.Get(o.Spec.Node).State != proto.NodeDown && (o.Spec.Node != m.name || !o.Spec.Movable) {
			continue
		} else if shared, err = m.describeObject(o); err != nil || !chosen(shared.Record) {
			continue
		}
		var done func()
		_, done, err = m.svc.Receive(ctx, o.Name)
		if done(); m.svc.byID(o.Name) != nil {
			visitors = append(visitors, m.svc.byID(o.Name))
		}
	}
	return visitors, err
}
