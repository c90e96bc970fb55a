package desktop

import (
	"context"
	"fmt"

	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// lookUp gives a session's record and counts as they are now, whichever node has it. If there is no such session, they are zero.
func (s *Service) lookUp(id string) (_ sharedSession, found bool, _ error) {
	// Another node may have taken, and changed, one that does not run. A freeze holds here before it is shared.
	if live := s.byID(id); live != nil && !live.visiting.Load() {
		if rec := live.record(); s.fleet == nil || rec.Frozen || !rec.movable() {
			return sharedSession{Record: rec, Used: live.account.Own.UsedHere()}, true, nil
		}
	}
	if s.fleet == nil || !kube.IsSessionID(id) {
		return sharedSession{}, false, nil
	}
	object, err := s.fleet.Sessions.Get(s.ctx, id)
	if proto.CodeOf(err) == proto.NotFound {
		return sharedSession{}, false, nil
	}
	if err != nil {
		return sharedSession{}, false, fmt.Errorf("look up session %s: %w", id, err)
	}
	shared, err := s.fleet.describeObject(object)
	return shared, err == nil, err
}

// describeAll describes one session that is registered here or, with no id, at least all of a tenant's on every node.
func (s *Service) describeAll(ctx context.Context, tenant, id string) (infos []proto.Session, _ error) {
	if s.fleet != nil && id == "" {
		return s.fleet.listSessions(ctx, tenant)
	}
	for _, session := range s.all() {
		if id == "" || session.id == id {
			infos = append(infos, session.info())
		}
	}
	return infos, nil
}
