package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/proto"
)

// access is what a session may reach, with which secrets, and what it is held to.
type access struct {
	rules  rules.Set
	grants []proto.SecretGrant
	policy *policy.Policy
	budget *proto.Budget
}

// checkAccess checks what a request asks for. env has the variables that the placeholders of secrets may not replace.
func (c *Core) checkAccess(tenant string, asked proto.Access, env map[string]string) (a access, err error) {
	if a.policy, err = policy.Parse(asked.Policy); err != nil {
		return a, err
	}
	if asked.Budget != nil {
		a.budget = budgetOrNone(*asked.Budget)
		if err := budget.Check(*asked.Budget); err != nil {
			return a, err
		}
	}
	if asked.Egress != nil {
		if a.rules, err = c.Host.Network.ParseEgress(*asked.Egress); err != nil {
			return a, err
		}
	}
	a.grants, err = c.Vault.CheckGrants(tenant, asked.Secrets, a.rules, env)
	return a, err
}

func accessOf(s *session.Session) access {
	rec := s.Record()
	return access{s.Gateway().Rules(), rec.Secrets, SubjectOf(s).Policy(), rec.Budget}
}

func (a access) args() journal.Args {
	return journal.Args{"allow": a.rules.Source, "secrets": a.grants, "policy": a.policy.Text(), "budget": a.budget}
}

// grant gives the access to a pending session that has a VM.
func (a access) grant(ctx context.Context, pending *session.Pending) error {
	SubjectOf(pending.Session).GivePolicy(a.policy)
	return pending.Grant(ctx, a.stored(), a.rules)
}

func (a access) stored() proto.Access {
	return proto.Access{Egress: a.rules.Stored(), Secrets: a.grants, Policy: a.policy.Text(), Budget: a.budget}
}

// restoreAccess undoes stored. The grants have been checked, and hold even if their secrets have since changed.
func (c *Core) restoreAccess(tenant string, stored proto.Access) (access, error) {
	grants := stored.Secrets
	stored.Secrets = nil
	a, err := c.checkAccess(tenant, stored, nil)
	a.grants = grants
	return a, err
}
