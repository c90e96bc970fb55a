package auth

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/proto"
)

// Session is what the pipeline needs of a session.
type Session interface {
	Record() state.Record
	IsFrozen() bool
	Control() proto.Control
	// IsRunning reports whether its running time counts.
	IsRunning() bool
	Gateway() *egress.Gateway
	// Announce tells those who follow the session of an event.
	Announce(event string)
	// RecordText gives its recording, if it has one, what was typed under an entry of the journal.
	RecordText(seq int64, text string)
	// PauseForBudget pauses it in the background, if its budget is spent.
	PauseForBudget()
	// Amend changes its record, and stores that.
	Amend(ctx context.Context, change func(*state.Record)) error
}

// Subject is what the pipeline keeps of one session: its policy, its account and its own token.
type Subject struct {
	pipeline   *Pipeline
	session    Session
	id, tenant string
	Account    budget.Account
	policy     atomic.Pointer[policy.Policy]
	// connecting has the guest's connections that await approval.
	connecting singleflight.Group

	mu sync.Mutex
	// tokenLife ends when the session's own token is replaced.
	tokenLife context.Context
	endToken  context.CancelFunc
}

// NewSubject starts with the policy and the budget in a session's record.
func (p *Pipeline) NewSubject(session Session) *Subject {
	rec := session.Record()
	s := &Subject{
		pipeline: p,
		session:  session,
		id:       rec.ID,
		tenant:   rec.Tenant,
		Account:  p.Meters.Account(rec.Tenant, rec.ID),
	}
	s.Account.Own.SetLimit(rec.Budget)
	s.policy.Store(p.storedPolicy(rec.Policy, "session", rec.ID))
	s.tokenLife, s.endToken = context.WithCancel(context.Background())
	return s
}

// Request is for an operation on the session. args are optional.
func (s *Subject) Request(op *ops.Op, args journal.Args) Request {
	return Request{
		Op:      op,
		Session: s.id,
		Tenant:  s.tenant,
		Args:    args,
		policy:  s.Policy(),
		user:    s.session.Record().User(),
	}
}

// Audit journals what the server does to the session unasked, and then does it.
func (s *Subject) Audit(ctx context.Context, op *ops.Op, args journal.Args, work func() error) error {
	return s.pipeline.Server().Run(ctx, s.Request(op, args), work)
}

// Policy is the session's own, or nil.
func (s *Subject) Policy() *policy.Policy { return s.policy.Load() }

// GivePolicy sets the policy of a session that is being made.
func (s *Subject) GivePolicy(parsed *policy.Policy) { s.policy.Store(parsed) }

// ReplacePolicy sets the policy, and ends the session's connections, streams and views that it denies.
func (s *Subject) ReplacePolicy(parsed *policy.Policy) {
	s.policy.Store(parsed)
	s.session.Gateway().Review()
	s.pipeline.lasting.review(func(r Request) bool { return r.Session == s.id })
}

// HasLapsed reports whether the credential under which a person has control has ended.
func (s *Subject) HasLapsed(person string) bool { return !s.pipeline.Keys.Lasts(person) }
