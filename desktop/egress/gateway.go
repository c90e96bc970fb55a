package egress

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

// Options are what a gateway knows of its session. The functions are required.
type Options struct {
	Session, Tenant string
	Rules           rules.Set
	Ledger          Ledger
	// Keep stores an entry of the ledger. A value of 0 removes it.
	Keep func(book, key string, value int64) error
	// Record writes a decision to the journal.
	Record func(Decision)
	// Secrets lists those that the session may use, as they are now.
	Secrets func() []Secret
	// IsStock reports whether the guest has no agent to make it trust the gateway's authority.
	IsStock func() bool
	// Authorizer is optional.
	Authorizer Authorizer
}

// Authorizer has a say in what the rules allow: it speaks for the policy and the budget.
type Authorizer interface {
	// Admit says why a connection may not be made. It may wait for someone to decide.
	Admit(context.Context, rules.Target) error
	// Effect is what Admit would go by. It does not wait.
	Effect(rules.Target) proto.Effect
	// Carry counts a frame, and reports whether it may pass.
	Carry(bytes int) bool
}

type lenient struct{}

func (lenient) Admit(context.Context, rules.Target) error { return nil }
func (lenient) Effect(rules.Target) proto.Effect          { return proto.EffectAllow }
func (lenient) Carry(int) bool                            { return true }

// Gateway is one session's way out, through all its VMs. Attach, Detach and Resetter are called one at a time.
type Gateway struct {
	network  *Network
	options  Options
	ledger   *ledger
	recorder recorder
	link     atomic.Pointer[link]

	mu    sync.Mutex
	rules rules.Set
	// leases are what is under way, and would have to end if the rules no longer allowed it.
	leases map[*lease]struct{}
}

// NewGateway makes a gateway with nothing plugged in, which costs next to nothing.
func (n *Network) NewGateway(options Options) *Gateway {
	if options.Authorizer == nil {
		options.Authorizer = lenient{}
	}
	return &Gateway{
		network: n, options: options, rules: options.Rules, leases: map[*lease]struct{}{},
		ledger: newLedger(options.Ledger, options.Keep), recorder: recorder{write: options.Record},
	}
}

// Attach serves a VM's card. If another is plugged in, the new VM carries on its connections.
func (g *Gateway) Attach(nic vm.NIC) {
	l := g.link.Load()
	if l == nil {
		l = newLink(g)
	}
	l.attach(nic)
	g.link.Store(l)
}

// Detach cuts every connection, and waits until they have ended.
func (g *Gateway) Detach() {
	if l := g.link.Swap(nil); l != nil {
		l.close()
	}
	g.recorder.flush()
}

// Ledger is a copy of the ledger.
func (g *Gateway) Ledger() Ledger { return g.ledger.copy() }

// Adopt makes the addresses of another ledger valid here.
func (g *Gateway) Adopt(addresses map[string]int64) error { return g.ledger.adopt(addresses) }

// Rules are the rules in force.
func (g *Gateway) Rules() rules.Set {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.rules
}

// SetRules replaces the rules, and cuts what the new ones do not allow.
func (g *Gateway) SetRules(set rules.Set) {
	g.mu.Lock()
	g.rules = set
	g.mu.Unlock()
	g.Review()
}

// Review cuts what the rules or the authorizer no longer allow.
func (g *Gateway) Review() {
	g.mu.Lock()
	set, leases := g.rules, slices.Collect(maps.Keys(g.leases))
	g.mu.Unlock()
	for _, l := range leases {
		l.review(set)
	}
}

type lease struct {
	holds func(rules.Set) bool
	cut   func()
}

func (l *lease) review(set rules.Set) {
	if !l.holds(set) {
		l.cut()
	}
}

var errWithdrawn = denial{reason: "the rule that allowed it was withdrawn"}

// hold ends a context, through cancel, as soon as holds is false of the rules.
func (g *Gateway) hold(to rules.Target, cancel context.CancelCauseFunc, holds func(rules.Set) bool) (release func()) {
	l := &lease{holds, sync.OnceFunc(func() {
		cancel(errWithdrawn)
		g.recorder.record(decisionOn("tcp", to, errWithdrawn))
	})}
	g.mu.Lock()
	g.leases[l] = struct{}{}
	set := g.rules
	g.mu.Unlock()
	// The rules may have changed since the caller read them.
	l.review(set)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.leases, l)
	}
}

// access is what the rules say of a target before anything has been sent.
type access struct {
	// rule is the one to name in the journal. It is nil if there is none.
	rule *rules.Rule
	// whole is set if some rule allows any request, and raw if bytes of any kind are allowed.
	whole, raw bool
	// named is set if it is allowed by more than the rule for the public internet.
	named bool
}

func accessTo(set rules.Set, to rules.Target) (a access) {
	matching := set.For(to)
	for _, rule := range matching {
		if a.rule == nil || a.rule.Limited() {
			a.rule = rule
		}
		a.whole = a.whole || !rule.Limited()
		a.raw = a.raw || !rule.Limited() && (rule.Raw || !to.IsWeb())
	}
	// What is allowed whole may reach a private address only if a rule names it whole.
	a.named = slices.ContainsFunc(matching, func(r *rules.Rule) bool {
		return !r.IsPublic() && (!a.whole || !r.Limited())
	})
	return a
}

// includes reports whether a allows all that other does.
func (a access) includes(other access) bool {
	return a.rule != nil && (a.whole || !other.whole) && (a.raw || !other.raw) && (a.named || !other.named)
}
