package desktop

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

func (s *Service) all() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sessions))
}

// byID is nil if there is no such session.
func (s *Service) byID(id string) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[id]
}

// find looks a session up by its id, its name, or the start of its id.
// A name is looked for only in the tenant that the caller makes sessions in.
func (c *Caller) find(ref string) (*session, error) {
	s := c.svc
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.sessions[ref]; found != nil && c.sees(found.tenant) {
		return found, nil
	}
	var matches []*session
	var named *session
	var names []string
	for id, session := range s.sessions {
		switch {
		case ref == "" || !c.sees(session.tenant):
		case session.name == ref && session.tenant == c.tenant():
			// In a fleet, a visitor that has been deleted elsewhere may still have the name.
			if named == nil || session.rec.CreatedAt.After(named.rec.CreatedAt) {
				named = session
			}
		case strings.HasPrefix(id, ref):
			matches = append(matches, session)
		case session.name != "" && session.tenant == c.tenant():
			names = append(names, session.name)
		}
	}
	if named != nil {
		return named, nil
	}
	switch len(matches) {
	case 0:
		return nil, proto.Errorf(proto.NotFound, "session %s not found%s", proto.Quote(ref), proto.Suggest(ref, names))
	case 1:
		return matches[0], nil
	}
	return nil, proto.Errorf(proto.Conflict, "%d sessions have an id that starts with %s; give more of it", len(matches), proto.Quote(ref))
}

func (s *Service) checkNameFree(tenant, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkNameFreeLocked(tenant, name)
}

func (s *Service) checkNameFreeLocked(tenant, name string) error {
	if name == "" {
		return nil
	}
	for _, among := range []map[string]*session{s.sessions, s.registering} {
		for id, session := range among {
			if session.tenant == tenant && !session.visiting.Load() && (session.name == name || id == name) {
				return errNameTaken(name, id)
			}
		}
	}
	return nil
}

func errNameTaken(name, id string) error {
	return proto.Errorf(proto.Conflict, "the name %q is taken by session %s", name, id)
}

// register makes sessions that have been started real, all or none. Until then a crash leaves only orphans.
func (s *Service) register(ctx context.Context, sessions ...*session) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for _, session := range sessions {
		session.begin()
	}
	err := s.fleet.enter(ctx, sessions)
	if err != nil {
		return err
	}
	if err := s.putNew(sessions); err != nil {
		s.fleet.withdraw(sessions)
		return err
	}
	s.mu.Lock()
	for _, session := range sessions {
		// No one may change a session before its timers and its watcher are set.
		session.life <- struct{}{}
		s.sessions[session.id] = session
		delete(s.registering, session.id)
	}
	s.mu.Unlock()
	for _, session := range sessions {
		session.runInTerm()
		session.plug(session.inst)
		session.mind()
		session.unlock()
	}
	return nil
}

// putNew stores the records of new sessions. If that works they are left in registering, which keeps their names for them.
func (s *Service) putNew(sessions []*session) (err error) {
	records := make([]record, len(sessions))
	s.mu.Lock()
	for i, session := range sessions {
		err = cmp.Or(err, s.checkNameFreeLocked(session.tenant, session.name))
		records[i], s.registering[session.id] = session.rec, session
	}
	s.mu.Unlock()
	if err == nil {
		err = s.putRecords(syncNow, records...)
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, session := range sessions {
			delete(s.registering, session.id)
		}
	}
	return err
}

func (s *Service) forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, id)
}

// Sessions returns a page of the sessions that have all the labels.
func (c *Caller) Sessions(ctx context.Context, labels []string, page Page) (list proto.SessionList, err error) {
	if err := c.allow(ctx, operation{kind: ops.List}); err != nil {
		return list, err
	}
	if c.svc.fleet != nil {
		if list.Sessions, err = c.svc.fleet.listSessions(ctx, c.only); err != nil {
			return proto.SessionList{}, err
		}
	} else {
		for _, session := range c.svc.all() {
			list.Sessions = append(list.Sessions, session.info())
		}
	}
	list.Sessions = slices.DeleteFunc(list.Sessions, func(s proto.Session) bool { return !c.sees(s.Tenant) || !hasLabels(s.Labels, labels) })
	list.Sessions, list.Next, err = Paginate(list.Sessions, page, func(s proto.Session) (time.Time, string) { return s.CreatedAt, s.ID })
	return list, err
}

// hasLabels reports whether labels meets every selector: key=value, or a key alone for any value.
func hasLabels(labels map[string]string, selectors []string) bool {
	return !slices.ContainsFunc(selectors, func(selector string) bool {
		key, want, exact := strings.Cut(selector, "=")
		value, present := labels[key]
		return !present || exact && value != want
	})
}
