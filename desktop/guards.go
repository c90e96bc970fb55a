package desktop

import "github.com/carrel-vm/carrel/desktop/ops"

// checkFrozen refuses what may not be done to a frozen session. The session's own tokens may then only read, so that
// they cannot delete the evidence.
func (c *Caller) checkFrozen(s *session, op operation) error {
	isOwn := c.who.Session != "" && c.who.Role == ""
	if (op.kind.Frozen == ops.NotFrozen || isOwn && op.kind.Group != "read") && s.isFrozen() {
		return s.errFrozen()
	}
	return nil
}

// checkControl keeps others out while a person has control of the session.
func (c *Caller) checkControl(s *session, op operation) error {
	if c.isServer() || op.kind.Takeover == ops.EvenInTakeover {
		return nil
	}
	control := s.control()
	ofSnapshot := op.kind == ops.Fork && op.args["snapshot"] != ""
	if control.Person == "" || ofSnapshot || control.Person == c.who.Name {
		return nil
	}
	if op.kind.Takeover == ops.PeopleInTakeover && c.who.IsPerson() {
		return nil
	}
	return errInControl(control)
}
