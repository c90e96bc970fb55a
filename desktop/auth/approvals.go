package auth

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/approval"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// maxApproved bounds the approvals that a session remembers. The oldest is asked again.
const maxApproved = 1000

// ask holds a request until someone else has answered, or its time has run out. The wait has an entry of its own.
func (c *Caller) ask(ctx context.Context, r Request, verdict policy.Verdict) (err error) {
	p, pending := c.pipeline, c.pendingOf(r, verdict)
	if err := p.Queue.Add(pending); err != nil {
		return err
	}
	_, end, err := p.Journal.Begin(journal.Live{Entry: c.waitEntry(r, pending)}, nil)
	close(pending.Recorded)
	if err != nil {
		p.Queue.Take(pending)
		return storage.ExplainFullDisk(err)
	}
	defer func() { _ = end(err, nil) }() // If the journal has failed, the operation's own entry will too.
	if subject := p.Sessions.Subject(r.Session); subject != nil {
		subject.session.Announce(proto.SocketHeld)
		defer subject.session.Announce(proto.SocketHeld)
	}
	ctx, cancel := context.WithDeadlineCause(ctx, pending.ExpiresAt, proto.Errorf(proto.Denied,
		"%s needs approval, by %s, and no one answered within %v", r.Op.Name, pending.Why, verdict.Timeout))
	defer cancel()
	p.callHooks(ctx, pending)
	stop := context.AfterFunc(ctx, func() { p.Queue.Answer(pending, context.Cause(ctx)) })
	defer stop()
	return <-pending.Answered
}

func (c *Caller) pendingOf(r Request, verdict policy.Verdict) *approval.Pending {
	now := time.Now().UTC()
	return &approval.Pending{
		Askers:    append([]string{c.Who.Principal()}, verdict.AskedAbout...),
		Questions: verdict.Questions,
		Approval: proto.Approval{
			ID:        "ap" + snapshot.NewID(6),
			Tenant:    r.Tenant,
			Session:   r.Session,
			Actor:     c.Who.Name,
			Op:        r.Op.Name,
			Args:      proto.Merge(r.Args, nil),
			Text:      r.Text,
			Why:       verdict.Why(),
			CreatedAt: now,
			ExpiresAt: now.Add(verdict.Timeout),
		},
	}
}

func (c *Caller) waitEntry(r Request, pending *approval.Pending) proto.Entry {
	entry := c.EntryOf(r)
	entry.Op = journal.AskEntry
	entry.Decision = proto.EffectAsk
	entry.Why = pending.Why
	entry.Args = journal.Args{
		"approval":   pending.ID,
		"op":         r.Op.Name,
		"args":       pending.Args,
		"expires_at": pending.ExpiresAt,
	}
	return entry
}

// callHooks tells each webhook of a pending operation, until it takes that or the wait ends.
func (p *Pipeline) callHooks(wait context.Context, pending *approval.Pending) {
	for _, hook := range p.hooks {
		p.Background.Go(func() {
			server := p.Background.Context()
			wait, done := background.During(wait, server)
			defer done()
			if err := hook.Announce(server, wait, pending.Approval); err != nil {
				p.Log.Warn("a webhook did not accept a request for approval", "approval", pending.ID, "error", err)
			}
		})
	}
}

// Pending lists the session's operations that await approval.
func (s *Subject) Pending() []*approval.Pending {
	return s.pipeline.Queue.List(func(pending *approval.Pending) bool { return pending.Session == s.id })
}

// DismissPending refuses them all.
func (s *Subject) DismissPending(cause error) {
	for _, pending := range s.Pending() {
		s.pipeline.Queue.Answer(pending, cause)
	}
}

// Approvals lists the operations that await approval, or with an id those of one session.
func (c *Caller) Approvals(ctx context.Context, session string) (proto.ApprovalList, error) {
	list := proto.ApprovalList{Approvals: []proto.Approval{}}
	if err := c.Check(ctx, Request{Op: ops.ApprovalList, Session: session}); err != nil {
		return list, err
	}
	isListed := func(p *approval.Pending) bool { return c.Sees(p.Tenant) && (session == "" || p.Session == session) }
	for _, pending := range c.pipeline.Queue.List(isListed) {
		<-pending.Recorded
		shown := pending.Approval
		if !c.Who.May(ops.Approve) {
			shown.Text = ""
		}
		list.Approvals = append(list.Approvals, shown)
	}
	return list, nil
}

// Answer decides on an operation that awaits approval.
func (c *Caller) Answer(ctx context.Context, id, decision string) error {
	if !slices.Contains([]string{proto.ApproveOnce, proto.ApproveSession, proto.ApproveNever}, decision) {
		return proto.Errorf(proto.Invalid, "decision must be once, session or deny, not %s", proto.Quote(decision))
	}
	gone := proto.Errorf(proto.NotFound,
		"approval %s not found; it may have been answered, or have run out of time", proto.Quote(id))
	args := journal.Args{"approval": journal.Shorten(id), "decision": decision}
	r := Request{Op: ops.Approve, Session: c.Who.Session, Args: args}
	found := c.pipeline.Queue.List(func(p *approval.Pending) bool { return p.ID == id && c.Sees(p.Tenant) })
	if len(found) == 0 {
		return cmp.Or(c.Check(ctx, r), gone)
	}
	pending := found[0]
	r.Session, r.Tenant = pending.Session, pending.Tenant
	if decision != proto.ApproveNever {
		r.Refusal = c.checkNotAsker(pending)
	}
	return c.Run(ctx, r, func() error {
		if !c.pipeline.Queue.Take(pending) {
			return gone
		}
		return c.settle(ctx, pending, decision)
	})
}

// settle answers an operation that has been taken from the queue.
func (c *Caller) settle(ctx context.Context, pending *approval.Pending, decision string) (err error) {
	if decision == proto.ApproveNever {
		pending.Answered <- proto.Errorf(proto.Denied,
			"%s needs approval, by %s, and %s has refused it", pending.Op, pending.Why, c.Who.Name)
		return nil
	}
	if subject := c.pipeline.Sessions.Subject(pending.Session); subject != nil && decision == proto.ApproveSession {
		err = subject.remember(context.WithoutCancel(ctx), pending.Questions)
	}
	pending.Answered <- err
	return err
}

// checkNotAsker keeps an asker from approving, with their own credential or with one that they made.
func (c *Caller) checkNotAsker(pending *approval.Pending) error {
	for _, asker := range pending.Askers {
		if asker == c.Who.Principal() || slices.Contains(c.Who.Makers, asker) {
			return proto.Errorf(proto.Denied,
				"%s asked for this, so someone else must approve it, and not with a link or a token of %[1]s's making", asker)
		}
	}
	return nil
}

// remember approves some questions for the rest of the session, and with them whatever else waits on only those.
func (s *Subject) remember(ctx context.Context, questions []string) error {
	err := s.session.Amend(ctx, func(rec *state.Record) {
		all := slices.Concat(rec.Approved, questions)
		rec.Approved = all[max(0, len(all)-maxApproved):]
	})
	approved := s.session.Record().Approved
	isOpen := func(question string) bool { return !slices.Contains(approved, question) }
	for _, other := range s.Pending() {
		if !slices.ContainsFunc(other.Questions, isOpen) {
			s.pipeline.Queue.Answer(other, nil)
		}
	}
	return err
}
