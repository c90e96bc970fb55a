package desktop

import (
	"cmp"

	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
)

// A session's terms are its policy and its budget. They follow its state through its snapshots, and only a caller who
// could change them on the session can leave them behind.

func (r record) terms(used proto.Budget) *snapshot.Terms {
	return &snapshot.Terms{Policy: r.Policy, Budget: r.Budget, Used: used, Family: cmp.Or(r.Family, r.ID)}
}

// termsOf gives the terms that a snapshot's session has now or, once it has been deleted, those in the snapshot.
func (s *Service) termsOf(m *snapshot.Manifest) (*snapshot.Terms, error) {
	live, found, err := s.lookUp(m.Session)
	switch {
	case err != nil:
		return nil, err
	case found:
		return live.Record.terms(live.Used), nil
	case m.Terms != nil:
		return m.Terms, nil
	}
	return &snapshot.Terms{}, nil
}

// mayChange reports whether the caller could set the policy, or the budget, of a snapshot's session.
func (c *Caller) mayChange(kind *ops.Op, m *snapshot.Manifest, terms *snapshot.Terms) bool {
	var rec record
	rec.ID, rec.Tenant, rec.Policy = m.Session, tenantOf(m), terms.Policy
	return c.mayDo(kind, rec)
}

// checkTermsKept refuses to put a snapshot's state under another policy or a looser budget, unless the caller may change them.
func (c *Caller) checkTermsKept(m *snapshot.Manifest, terms *snapshot.Terms, next proto.Access) error {
	if terms.Policy != "" && next.Policy != terms.Policy && !c.mayChange(ops.PolicySet, m, terms) {
		return proto.Errorf(proto.Denied,
			"snapshot %s is held to the policy of session %s, and only a caller who may change that (policy_set) can run it under another", m.ID, m.Session)
	}
	if !budget.Within(next.Budget, terms.Budget) && !c.mayChange(ops.BudgetSet, m, terms) {
		return proto.Errorf(proto.Denied,
			"snapshot %s is held to the budget of session %s, and only a caller who may change that (budget_set) can run it under a looser one", m.ID, m.Session)
	}
	return nil
}

// checkRestoredTerms is checkTermsKept for a restore from another session's snapshot, since a restored session keeps its own.
func (c *Caller) checkRestoredTerms(op operation) error {
	if op.kind != ops.Restore || op.source == nil || op.source.Session == op.session {
		return nil
	}
	target := c.svc.byID(op.session)
	if target == nil {
		return nil
	}
	terms, err := c.svc.termsOf(op.source)
	if err != nil {
		return err
	}
	return c.checkTermsKept(op.source, terms, target.record().Access)
}

// startingTerms are what a new session is given.
type startingTerms struct {
	access
	// family and used are set if it carries on another's budget.
	family string
	used   proto.Budget
	// refusal is set if the caller may not give it these.
	refusal error
}

// termsFor checks the access that a request asks for. m is optional: a session made from it keeps its terms, where the
// request gives none.
func (c *Caller) termsFor(tenant string, m *snapshot.Manifest, asked proto.Access, env map[string]string) (start startingTerms, err error) {
	if m != nil {
		terms, err := c.svc.termsOf(m)
		if err != nil {
			return start, err
		}
		startsAfresh := asked.Budget != nil && c.mayChange(ops.BudgetSet, m, terms)
		if terms.Budget != nil && !startsAfresh {
			start.family, start.used = terms.Family, terms.Used
		}
		asked.Policy, asked.Budget = cmp.Or(asked.Policy, terms.Policy), cmp.Or(asked.Budget, terms.Budget)
		start.refusal = c.checkTermsKept(m, terms, asked)
	}
	start.access, err = c.svc.checkAccess(tenant, asked, env)
	return start, err
}
