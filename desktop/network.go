package desktop

import (
	"context"
	"fmt"
	"strings"

	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// access is what a session may reach, with which secrets, and what it is held to.
type access struct {
	rules  rules.Set
	grants []proto.SecretGrant
	policy *policy.Policy
	budget *proto.Budget
}

func (a access) args() args {
	return args{"allow": a.rules.Source, "secrets": a.grants, "policy": a.policy.Text(), "budget": a.budget}
}

func (s *Service) checkAccess(tenant string, asked proto.Access, env map[string]string) (a access, err error) {
	if a.policy, err = policy.Parse(asked.Policy); err == nil && asked.Budget != nil {
		a.budget, err = orNone(*asked.Budget), budget.Check(*asked.Budget)
	}
	if err != nil {
		return a, err
	}
	if asked.Egress != nil {
		if a.rules, err = s.network.ParseEgress(*asked.Egress); err != nil {
			return a, err
		}
	}
	a.grants, err = s.checkGrants(tenant, asked.Secrets, a.rules, env)
	return a, err
}

func (a access) describe() proto.Access {
	described := proto.Access{Secrets: a.grants, Policy: a.policy.Text(), Budget: a.budget}
	if a.rules.Source != nil || a.rules.Hint != "" {
		described.Egress = new(egressOf(a.rules))
	}
	return described
}

func egressOf(set rules.Set) proto.Egress {
	return proto.Egress{Allow: append([]proto.EgressRule{}, set.Source...), Hint: set.Hint}
}

func (s *session) access() access {
	rec := s.record()
	return access{s.gateway.Rules(), rec.Secrets, s.policy.Load(), rec.Budget}
}

// grant gives a session that has a VM, and is not yet registered, its access.
func (s *session) grant(ctx context.Context, a access) error {
	s.rec.Access = a.describe()
	s.policy.Store(a.policy)
	s.openGateway(a.rules, s.inherited)
	if err := s.svc.db.PutLedger(ctx, s.id, s.inherited); err != nil {
		return err
	}
	s.inherited = nil
	return s.equip(ctx, s.inst)
}

// reopenGateway is grant for a session that was on record.
func (s *session) reopenGateway(ledger egress.Ledger) {
	var set rules.Set
	if stored := s.rec.Egress; stored != nil {
		var err error
		set, err = rules.Parse(stored.Allow, nil)
		s.warn("reading the egress rules, without which all is denied,", err)
		set.Hint = stored.Hint
	}
	s.openGateway(set, ledger)
}

func (s *session) openGateway(set rules.Set, ledger egress.Ledger) {
	s.gateway = s.svc.network.NewGateway(egress.Options{
		Session: s.id, Tenant: s.tenant, Authorizer: s.warden(), Rules: set, Ledger: ledger, Secrets: s.bindings, Record: s.journalDecision,
		IsStock: func() bool { return s.record().Stacks.Hardware.Firmware != "" },
		Keep: func(book, key string, value int64) error {
			return s.svc.db.PutEntry(context.Background(), s.id, book, key, value)
		},
	})
}

// plugClosed gives a VM that is booting a gateway that denies everything, and keeps no record. Programs that look
// for a network as they start are then refused at once and do not wait, and a stock guest gets its address.
func (i *instance) plugClosed(ctx context.Context) (unplug func(), err error) {
	nic, err := i.machine.Network(ctx)
	if err != nil {
		return nil, err
	}
	gateway := i.svc.network.NewGateway(egress.Options{
		Secrets: func() []egress.Secret { return nil }, Record: func(egress.Decision) {}, Keep: func(string, string, int64) error { return nil },
		IsStock: func() bool { return false },
	})
	gateway.Attach(nic)
	return gateway.Detach, nil
}

func (s *session) journalDecision(d egress.Decision) {
	w := s.warden()
	entry := w.entryOf(w.op(ops.Egress, fieldsOf(d)))
	if entry.Decision, entry.Outcome = proto.EffectAllow, d.Outcome; d.Outcome == egress.Denied {
		entry.Decision = proto.EffectDeny
	}
	s.svc.telemetry.Count(entry)
	if err := s.svc.journal.Note(entry); err != nil {
		s.svc.Log.Debug("a network decision could not be journalled", "session", s.id, "error", err)
	}
}

// equip has the guest trust the gateway. One that may reach nothing is spared the time.
func (s *session) equip(ctx context.Context, inst *instance) error {
	roots := s.svc.network.Roots
	if held := inst.roots.Load(); len(s.gateway.Rules().All) == 0 || held != nil && *held == roots.Digest {
		return nil
	}
	err := inst.agent.Trust(ctx, roots)
	if proto.CodeOf(err) == proto.Unsupported {
		return proto.Errorf(proto.Unsupported, "this guest was booted by a Carrel that gave it no network; reboot the session, or start a new one from its image")
	} else if err != nil {
		return fmt.Errorf("give the guest the gateway's certificate: %w", err)
	}
	inst.roots.Store(&roots.Digest)
	return nil
}

// plug gives a VM the session's network. No VM has any before it is the session's own. The caller holds life.
func (s *session) plug(inst *instance) {
	nic, err := inst.machine.Network(s.svc.ctx)
	if err != nil {
		s.warn("connecting the network card", err)
		return
	}
	s.gateway.Attach(nic)
	if reset := s.gateway.Resetter(); inst.wasOnline {
		s.svc.spawn(func() {
			const mostRead = 4 << 20
			var tables strings.Builder
			for _, path := range egress.ConnectionTables {
				// What is missed is reset when it is next written to.
				_ = inst.agent.Download(s.svc.ctx, guest.OpRead, guest.FileArgs{Path: []byte(path)}, &tables, mostRead)
			}
			reset(tables.String())
		})
	}
}

// Egress is the session's rules.
func (h *Handle) Egress(ctx context.Context) (proto.Egress, error) {
	return egressOf(h.session.gateway.Rules()), h.look(ctx, ops.Info)
}

// SetEgress replaces the session's rules, and cuts the connections that they do not allow. It does not wake a paused session.
// A token for the session alone can only narrow them.
func (h *Handle) SetEgress(ctx context.Context, request proto.Egress) error {
	if request.Allow == nil {
		return proto.Errorf(proto.Invalid, `the field "allow" is required: a list of rules, which may be empty`)
	}
	set, err := h.svc.network.ParseEgress(request)
	if err != nil {
		return fmt.Errorf("%w; the rules are as they were", err)
	}
	s, op := h.session, h.op(ops.EgressSet, args{"allow": set.Source})
	if set.Hint != "" {
		op.args["hint"] = set.Hint
	}
	checkNarrower := func() error {
		if h.who.Session == "" {
			return nil
		} else if wider := s.gateway.Rules().Lacks(set); wider != nil {
			return proto.Errorf(proto.Denied, "a session's token can only narrow its rules, and %q allows more than they do", wider.Describe())
		}
		return nil
	}
	op.refusal = checkNarrower()
	return h.pass(ctx, op, func() error {
		var inst *instance
		err := s.changing(ctx, func() error {
			// Some may have been withdrawn meanwhile.
			if err := checkNarrower(); err != nil {
				return err
			}
			err := s.save(func(rec *record) { rec.Egress = access{rules: set}.describe().Egress })
			if inst = s.inst; err == nil {
				s.gateway.SetRules(set)
			}
			return err
		})
		// Only now is the guest asked anything, so that it cannot hold up a withdrawal.
		if err == nil && inst != nil {
			if err = s.equip(ctx, inst); err != nil && s.runsOn(inst) {
				return fmt.Errorf("the rules are in force, but: %w", err)
			}
			return nil
		}
		return err
	})
}

func (s *session) runsOn(inst *instance) (runs bool) {
	s.set(func() { runs = s.inst == inst && !s.swapping })
	return runs
}
