package auth

import (
	"context"
	"errors"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// Connections puts a guest's connections through the pipeline. It implements egress.Authorizer.
type Connections struct {
	subject *Subject
	guest   *Caller
}

// Connections is for the session's gateway.
func (s *Subject) Connections() Connections {
	return Connections{s, &Caller{pipeline: s.pipeline, Who: identity.Unbounded(proto.GuestActor), Door: doorGateway}}
}

func (c Connections) request(to rules.Target) Request {
	r := c.subject.Request(ops.Egress, journal.Args{"host": to.Host(), "port": to.Port})
	r.Facts = policy.Facts{Host: to}
	return r
}

// Effect is what Admit would go by. It does not wait.
func (c Connections) Effect(to rules.Target) proto.Effect {
	verdict, err := c.guest.Evaluate(c.request(to))
	if err != nil {
		return proto.EffectDeny
	}
	return verdict.Effect
}

// Admit says why a connection may not be made. It may wait for someone to decide.
func (c Connections) Admit(ctx context.Context, to rules.Target) error {
	r := c.request(to)
	verdict, err := c.guest.Evaluate(r)
	switch {
	case err != nil:
		return err
	case c.guest.pipeline.Journal.Failing():
		return errors.New("the journal cannot be written")
	case verdict.Effect == proto.EffectAllow:
		return nil
	}
	// A browser opens several connections at once, and they share one question, which outlasts any of them.
	answer := c.subject.connecting.DoChan(to.String(), func() (any, error) { return nil, c.askOnce(r) })
	select {
	case result := <-answer:
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// askOnce waits for a decision in the server's background, which waits for it in turn before it closes the journal.
func (c Connections) askOnce(r Request) error {
	group, decided := c.guest.pipeline.Background, make(chan error, 1)
	started := group.Go(func() {
		_, _, err := c.guest.authorize(group.Context(), r)
		decided <- err
	})
	if !started {
		return background.ErrShuttingDown
	}
	return <-decided
}

// Carry counts a frame against the budget, and reports whether it may pass.
func (c Connections) Carry(bytes int) bool { return c.subject.Account.Carry(bytes) }

// Record writes one of the gateway's decisions to the journal.
func (c Connections) Record(d egress.Decision) {
	p := c.guest.pipeline
	entry := c.guest.EntryOf(c.subject.Request(ops.Egress, journal.ArgsOf(d)))
	entry.Decision, entry.Outcome = proto.EffectAllow, d.Outcome
	if d.Outcome == egress.Denied {
		entry.Decision = proto.EffectDeny
	}
	p.Telemetry.Count(entry)
	if err := p.Journal.Note(entry); err != nil {
		p.Log.Debug("a network decision could not be journalled", "session", c.subject.id, "error", err)
	}
}
