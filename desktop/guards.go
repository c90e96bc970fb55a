package desktop

import (
	"cmp"
	"context"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/lifecycle"
	"github.com/carrel-vm/carrel/proto"
)

// checkGuards refuses what a freeze or a takeover rules out, whatever the policy says.
func (c *Caller) checkGuards(op operation) error {
	if s := c.svc.byID(op.session); s != nil {
		if err := cmp.Or(c.checkFrozen(s, op), c.checkControl(s, op)); err != nil {
			return err
		}
	}
	if op.kind.Frozen == ops.ThawersIfFrozen || op.implies == ops.Delete {
		return c.checkMayDestroy(op.session)
	}
	if err := c.svc.checkSourceThawed(op); err != nil {
		return err
	}
	return c.checkRestoredTerms(op)
}

// checkFrozen refuses what may not be done to a frozen session. The session's own tokens may then only read.
func (c *Caller) checkFrozen(s *session, op operation) error {
	isOwn := c.who.Session != "" && c.who.Role == ""
	if (op.kind.Frozen == ops.NotFrozen || isOwn && op.kind.Group != "read") && s.isFrozen() {
		return s.errFrozen()
	}
	return nil
}

// checkSourceThawed keeps a frozen session's state from running anywhere through its snapshots.
func (s *Service) checkSourceThawed(op operation) error {
	if op.source == nil {
		return nil
	}
	source, _, err := s.lookUp(op.source.Session)
	if err != nil || !source.Record.Frozen {
		return err
	}
	return proto.Errorf(proto.Frozen, "session %s is frozen, and so are its snapshots; carrel thaw lets it run again", op.source.Session)
}

// checkMayDestroy keeps a frozen session, and all that is stored of it, from whoever may not thaw it.
func (c *Caller) checkMayDestroy(session string) error {
	if c.isServer() {
		return nil
	}
	found, _, err := c.svc.lookUp(session)
	if err != nil || !found.Record.Frozen {
		return err
	}
	if c.mayDo(ops.Thaw, found.Record) {
		return nil
	}
	return proto.Errorf(proto.Frozen, "session %s is frozen, so only someone who may thaw it can delete it or what is stored of it", session)
}

// checkControl keeps others out while a person has control of the session.
func (c *Caller) checkControl(s *session, op operation) error {
	if c.isServer() || op.kind.Takeover == ops.EvenInTakeover {
		return nil
	}
	control := s.control()
	switch {
	case control.Person == "" || control.Person == c.who.Name:
		return nil
	case op.kind == ops.Fork && op.source != nil:
		return nil // A snapshot's fork does not touch the session.
	case op.kind.Takeover == ops.PeopleInTakeover && c.who.IsPerson():
		return nil
	case op.kind.Takeover == ops.EndsTakeover && c.mayDo(ops.TakeBack, s.record()):
		return nil
	}
	return lifecycle.ErrInControl(control)
}

// checkKeepsTakeovers refuses to revoke a link under which someone else has control of a session, unless the caller may
// take that session back. Its arguments are those of revokeLinks.
func (c *Caller) checkKeepsTakeovers(ctx context.Context, session, id, tenant string) error {
	sessions, err := c.svc.describeAll(ctx, c.only, session)
	if err != nil {
		return err
	}
	for _, info := range sessions {
		control := info.Control
		if control == nil || control.Person == c.who.Name || !c.svc.keys.Links.EndsWith(control.Person, session, id, tenant) {
			continue
		}
		if !c.mayDo(ops.TakeBack, record{Session: info}) {
			return proto.Errorf(proto.HumanInControl,
				"a person (%s) has control of session %s through a link that this would end; that takes the scope take_back", control.Person, info.ID)
		}
	}
	return nil
}

// mayDo reports whether the caller's credential and the policies allow an operation on a session, without asking anyone.
// The session may be another node's, or have been deleted.
func (c *Caller) mayDo(kind *ops.Op, rec record) bool {
	op := operation{kind: kind, session: rec.ID, tenant: rec.Tenant, policy: c.svc.storedPolicy(rec.Policy, "session", rec.ID)}
	verdict, err := c.checkAuthority(op, nil)
	return err == nil && verdict.Effect == proto.EffectAllow
}
