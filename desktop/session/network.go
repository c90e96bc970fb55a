package session

import (
	"context"
	"fmt"
	"net/http"

	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
)

// HostTransport makes HTTP requests of the host's own as if the session had these rules, and had made them.
// Call done after the last.
func (p *Pending) HostTransport(allowed rules.Set) (_ http.RoundTripper, done func()) {
	p.openGateway(allowed, nil)
	transport := p.gateway.Transport()
	return transport, func() {
		transport.CloseIdleConnections()
		p.gateway.Detach()
	}
}

func (s *Session) openGateway(allowed rules.Set, ledger egress.Ledger) {
	options := s.supervisor.GatewayOptions()
	options.Session, options.Tenant = s.id, s.tenant
	options.Rules, options.Ledger = allowed, ledger
	options.IsStock = func() bool { return s.Record().Stacks.IsStock() }
	options.Keep = func(book, key string, value int64) error {
		return s.m.Stores.DB.PutEntry(context.Background(), s.id, book, key, value)
	}
	s.gateway = s.m.Host.Network.NewGateway(options)
}

// storedRules are those on record. If they cannot be read, all is denied.
func (s *Session) storedRules() rules.Set {
	stored := s.Record().Egress
	if stored == nil {
		return rules.Set{}
	}
	set, err := rules.Parse(stored.Allow, nil)
	s.Warn("reading the egress rules, without which all is denied,", err)
	set.Hint = stored.Hint
	return set
}

// installCA has the guest trust the gateway. One that may reach nothing is spared the time.
func (s *Session) installCA(ctx context.Context, inst *instance.Instance) error {
	if len(s.gateway.Rules().All) == 0 {
		return nil
	}
	return inst.InstallCA(ctx)
}

// attachNetwork gives a VM the session's network. No VM has any before it is the session's own.
func (s *Session) attachNetwork(inst *instance.Instance) {
	if err := inst.AttachNetwork(s.m.ctx(), s.gateway); err != nil {
		s.Warn("giving the VM its network", err)
		return
	}
	resetOldConnections := s.gateway.Resetter()
	if inst.WasOnline {
		s.m.Background.Go(func() { resetOldConnections(inst.ConnectionTables(s.m.ctx())) })
	}
}

// setStockClock does for a stock guest that has been loaded what the handshake does for others. A guest whose server has
// gone must still resume, so it fails in the log.
func (s *Session) setStockClock(ctx context.Context, inst *instance.Instance) {
	if rec := s.Record(); rec.Clock != proto.ClockKeep && !s.IsFrozen() {
		s.Warn("setting the clock", inst.SendClockRequest(ctx, rec.Stacks.Hooks))
	}
}

// SetRules replaces the session's egress rules with those that decide gives under the lock, and cuts the connections that
// they do not allow. It does not wake a paused session.
func (s *Session) SetRules(ctx context.Context, decide func() (rules.Set, error)) error {
	var inst *instance.Instance
	err := s.Change(ctx, func(l Locked) error {
		allowed, err := decide()
		if err != nil {
			return err
		}
		if err := l.Save(func(rec *state.Record) { rec.Egress = allowed.Stored() }); err != nil {
			return err
		}
		inst = l.inst
		l.gateway.SetRules(allowed)
		return nil
	})
	if err != nil || inst == nil {
		return err
	}
	// Only now is the guest asked anything, so that it cannot hold up a withdrawal.
	if err := s.installCA(ctx, inst); err != nil && s.RunsOn(inst) {
		return fmt.Errorf("the rules are in force, but: %w", err)
	}
	return nil
}

// SetSecrets replaces the session's secrets with those that decide gives under the lock. It does not wake a paused
// session.
func (s *Session) SetSecrets(ctx context.Context, decide func(state.Record) ([]proto.SecretGrant, error)) error {
	var inst *instance.Instance
	err := s.Change(ctx, func(l Locked) error {
		grants, err := decide(l.Record())
		if err != nil {
			return err
		}
		inst = l.inst
		return l.Save(func(rec *state.Record) { rec.Secrets = grants })
	})
	if err == nil && inst != nil && !s.IsFrozen() {
		s.shareEnv(ctx, inst)
	}
	return err
}
