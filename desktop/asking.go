package desktop

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/approval"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
)

// maxApproved bounds the approvals that a session remembers. The oldest is asked again.
const maxApproved = 1000

// ask holds an operation until someone else has answered, or its time has run out. The wait has an entry of its own.
func (c *Caller) ask(ctx context.Context, op operation, verdict policy.Verdict) (err error) {
	svc, now := c.svc, time.Now().UTC()
	held := &approval.Pending{Askers: append([]string{c.who.Principal()}, verdict.AskedAbout...), Questions: verdict.Questions, Approval: proto.Approval{
		ID: "ap" + snapshot.NewID(6), Tenant: op.tenant, Session: op.session, Actor: c.who.Name, Op: op.kind.Name, Args: merged(op.args, nil), Text: op.text,
		Why: verdict.Why(), CreatedAt: now, ExpiresAt: now.Add(verdict.Timeout),
	}}
	if err := svc.desk.Add(held); err != nil {
		return err
	}
	entry := c.entryOf(op)
	entry.Op, entry.Decision, entry.Why, entry.Args = "ask", proto.EffectAsk, held.Why, args{"approval": held.ID, "op": op.kind.Name, "args": held.Args, "expires_at": held.ExpiresAt}
	_, end, err := svc.journal.Begin(journal.Live{Entry: entry}, nil)
	close(held.Recorded)
	if err != nil {
		svc.desk.Take(held)
		return explainHost(err)
	}
	defer func() { _ = end(err, nil) }() // If the journal has failed, the operation's own entry will too.
	if s := svc.byID(op.session); s != nil {
		s.announce(proto.SocketHeld)
		defer s.announce(proto.SocketHeld)
	}
	ctx, cancel := context.WithDeadlineCause(ctx, held.ExpiresAt,
		proto.Errorf(proto.Denied, "%s needs approval, by %s, and no one answered within %v", op.kind.Name, held.Why, verdict.Timeout))
	defer cancel()
	for _, hook := range svc.hooks {
		svc.spawn(func() {
			if err := hook.Announce(svc.ctx, held.Approval, ctx.Done()); err != nil {
				svc.Log.Warn("a webhook did not take a held operation", "approval", held.ID, "error", err)
			}
		})
	}
	defer context.AfterFunc(ctx, func() { svc.desk.Answer(held, context.Cause(ctx)) })()
	return <-held.Answered
}

func (s *session) awaitingApproval() []*approval.Pending {
	return s.svc.desk.List(func(h *approval.Pending) bool { return h.Session == s.id })
}

// dismissHeld refuses all that the session has waiting.
func (s *session) dismissHeld(cause error) {
	for _, held := range s.awaitingApproval() {
		s.svc.desk.Answer(held, cause)
	}
}

// Approvals lists the held operations, or those of one session.
func (c *Caller) Approvals(ctx context.Context, ref string) (proto.ApprovalList, error) {
	list := proto.ApprovalList{Approvals: []proto.Approval{}}
	id, err := c.idOrAny(ctx, ref)
	if err == nil {
		err = c.allow(ctx, operation{session: id, kind: ops.ApprovalList})
	}
	for _, held := range c.svc.desk.List(func(h *approval.Pending) bool { return err == nil && c.sees(h.Tenant) && (id == "" || h.Session == id) }) {
		<-held.Recorded
		approval := held.Approval
		if !c.May(ops.Approve) {
			approval.Text = ""
		}
		list.Approvals = append(list.Approvals, approval)
	}
	return list, err
}

// Answer decides on a held operation.
func (c *Caller) Answer(ctx context.Context, id string, answer proto.Answer) error {
	if !slices.Contains([]string{proto.ApproveOnce, proto.ApproveSession, proto.ApproveNever}, answer.Decision) {
		return proto.Errorf(proto.Invalid, "decision must be once, session or deny, not %s", proto.Quote(answer.Decision))
	}
	gone := proto.Errorf(proto.NotFound, "approval %s not found; it may have been answered, or have run out of time", proto.Quote(id))
	op := operation{session: c.who.Session, kind: ops.Approve, args: args{"approval": clip(id), "decision": answer.Decision}}
	found := c.svc.desk.List(func(h *approval.Pending) bool { return h.ID == id && c.sees(h.Tenant) })
	if len(found) == 0 {
		return cmp.Or(c.allow(ctx, op), gone)
	}
	held := found[0]
	op.session, op.tenant = held.Session, held.Tenant
	if answer.Decision != proto.ApproveNever {
		op.refusal = c.checkNotAsker(held)
	}
	return c.pass(ctx, op, func() (err error) {
		if !c.svc.desk.Take(held) {
			return gone
		}
		var refusal error
		if s := c.svc.byID(held.Session); answer.Decision == proto.ApproveNever {
			refusal = proto.Errorf(proto.Denied, "%s needs approval, by %s, and %s has refused it", held.Op, held.Why, c.who.Name)
		} else if answer.Decision == proto.ApproveSession && s != nil {
			err = s.remember(context.WithoutCancel(ctx), held.Questions)
		}
		held.Answered <- cmp.Or(refusal, err)
		return err
	})
}

// checkNotAsker keeps an asker from approving, with their own credential or with one that they made.
func (c *Caller) checkNotAsker(held *approval.Pending) error {
	for _, asker := range held.Askers {
		if asker == c.who.Principal() || slices.Contains(c.who.Makers, asker) {
			return proto.Errorf(proto.Denied, "%s asked for this, so someone else must approve it, and not with a link or a token of %[1]s's making", asker)
		}
	}
	return nil
}

// remember approves some questions for the rest of the session, and with them whatever else waits on only those.
func (s *session) remember(ctx context.Context, questions []string) error {
	err := s.locked(ctx, func() error {
		all := slices.Concat(s.record().Approved, questions)
		return s.save(func(rec *record) { rec.Approved = all[max(0, len(all)-maxApproved):] })
	})
	approved := s.record().Approved
	for _, other := range s.awaitingApproval() {
		if !slices.ContainsFunc(other.Questions, func(q string) bool { return !slices.Contains(approved, q) }) {
			s.svc.desk.Answer(other, nil)
		}
	}
	return err
}
