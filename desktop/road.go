package desktop

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// args are an operation's arguments as the journal may have them.
type args = map[string]any

// operation is one thing that a caller asks for. All but its kind is optional.
type operation struct {
	kind    *ops.Op
	session string
	// tenant is by default its session's, or else the caller's.
	tenant string
	args   args
	facts  policy.Facts
	// implies is another operation that this request amounts to, in place of the one in its row.
	implies *ops.Op
	// source is the snapshot whose state it would run.
	source *snapshot.Manifest
	// policy and user are the session's own. They count if it is not registered here, as while it is being made.
	policy *policy.Policy
	user   guest.User
	// text is what it gives the guest, which the journal has only if the policy says so. Viewers and a recording may have it if typed is set.
	text  string
	typed bool
	// result is called after the work, for what the journal keeps of it.
	result func() args
	// refusal is set for one that this caller may not do, for a reason of its own.
	refusal error
	// partOfAllowed marks one that another, which has been authorized, entails.
	partOfAllowed bool
}

// placed fills in an operation's tenant, and what this node may lack of its session.
func (c *Caller) placed(op operation) operation {
	// Without a session's key from the node that made it, the journal here would make another.
	if err := c.svc.fleet.fetchKey(c.svc.ctx, op.session); err != nil && proto.CodeOf(err) != proto.NotFound {
		op.session, op.refusal = "", err
	}
	if op.tenant == "" && op.session != "" {
		holder, _ := c.svc.ring.Get(op.session) // Without one it is the caller's.
		op.tenant = holder.Tenant
	}
	op.tenant = cmp.Or(op.tenant, c.tenant())
	// Any node of a fleet serves these, and the policy of the snapshot's session holds there too.
	if (op.kind == ops.Fork || op.kind == ops.SnapshotDelete) && c.svc.fleet != nil && op.policy == nil {
		owner, _, err := c.svc.lookUp(op.session)
		op.policy, op.refusal = c.svc.storedPolicy(owner.Record.Policy, "session", op.session), cmp.Or(op.refusal, err)
	}
	return op
}

// madeByArg is in each entry of a link or a person's token that an agent made, and names that agent.
const madeByArg = "made_by"

func (c *Caller) entryOf(op operation) proto.Entry {
	entry := proto.Entry{Tenant: op.tenant, Session: op.session, Actor: c.who.Name, Door: c.door.name, Op: op.kind.Name, Args: op.args}
	if c.who.MayTakeOver() && !c.who.IsPerson() {
		entry.Args = merged(op.args, args{madeByArg: c.who.AgentBehind()})
	}
	return entry
}

// pass is the one road: identity, policy, approval, budget, journal, and only then the work.
func (c *Caller) pass(ctx context.Context, op operation, work func() error) error {
	reached := false
	err := c.passJournalled(ctx, op, func() error { reached = true; return work() })
	journalIsFull := !reached && proto.CodeOf(err) == proto.NoCapacity
	if !journalIsFull || !op.kind.Is(ops.WorksOnFullDisk) || !c.plainlyAllows(op) {
		return err
	}
	err = work()
	late := c.entryOf(c.placed(op))
	late.Decision, late.Outcome = proto.EffectAllow, cmp.Or(string(proto.CodeOf(err)), proto.OutcomeOK)
	if c.svc.journal.Note(late) != nil {
		c.svc.Log.Warn("the journal is out of disk space, and misses this", "op", op.kind.Name, "session", op.session, "actor", c.who.Name)
	}
	return err
}

// passJournalled is pass, and does no work that the journal cannot hold.
func (c *Caller) passJournalled(ctx context.Context, op operation, work func() error) (err error) {
	op = c.placed(op)
	live := journal.Live{Entry: c.entryOf(op)}
	endSpan := c.svc.telemetry.Begin(ctx, &live.Entry)
	defer func() { endSpan(err) }()
	var refusal error
	if live.Decision, live.Why, refusal = c.decide(ctx, op); refusal == nil {
		refusal = c.charge(op)
	}
	keeping := c.svc.levels(op).Keeping().Text
	if op.typed = op.typed && keeping != policy.Omit; op.typed {
		live.Text = fmt.Sprintf("%.200s", op.text)
	}
	if op.text != "" && keeping == policy.Keep {
		live.Args = merged(live.Args, args{"text": op.text})
	}
	var bind func(*sql.Tx, int64) error
	if attempt := c.attemptOf(ctx); attempt != nil {
		if live.Key = attempt.Key; refusal == nil {
			bind = attempt.Binder(op.tenant, op.session)
			attempt.note(op, live.Decision)
		}
	}
	if refusal != nil {
		live.Decision = proto.EffectDeny
	}
	var end journal.End
	if live.Seq, end, err = c.svc.journal.Begin(live, bind); err != nil {
		return cmp.Or(refusal, explainHost(err))
	}
	var result args
	if err = refusal; err == nil {
		if op.typed {
			c.svc.recordText(op, live.Seq)
		}
		if err = explainHost(work()); op.result != nil {
			result = op.result()
		}
	}
	if endErr := end(err, result); endErr != nil {
		c.svc.Log.Error("an outcome could not be journalled", "op", op.kind.Name, "error", endErr)
	}
	return err
}

// allow is pass for what only reads the server's own records. It is journalled unless it is plainly allowed.
func (c *Caller) allow(ctx context.Context, op operation) error {
	if c.plainlyAllows(op) {
		return nil
	}
	return c.pass(ctx, op, func() error { return nil })
}

// requireRights refuses one who could never do an operation, before anything that would tell what the tenant has.
func (c *Caller) requireRights(ctx context.Context, op operation) error {
	if c.checkRights(c.placed(op)) == nil {
		return nil
	}
	return c.allow(ctx, op)
}

// refuseOr returns the refusal of an operation, if there is one, and otherwise an error in its request. Such an error may
// tell what the tenant has.
func (c *Caller) refuseOr(ctx context.Context, op operation, invalid error) error {
	if _, refusal := c.judge(c.placed(op)); refusal == nil {
		return invalid
	}
	return cmp.Or(c.allow(ctx, op), invalid)
}

func (c *Caller) plainlyAllows(op operation) bool {
	verdict, err := c.judge(c.placed(op))
	return err == nil && verdict.Effect == proto.EffectAllow
}

// decide waits for an answer if the policy asks for one. Whatever has changed meanwhile counts.
func (c *Caller) decide(ctx context.Context, op operation) (decision proto.Effect, why string, err error) {
	decision = proto.EffectAllow
	for answered := []string(nil); ; {
		verdict, err := c.judge(op, answered...)
		if verdict.Effect == proto.EffectAllow {
			return decision, why, err
		} else if why = verdict.Why(); err == nil {
			err = c.ask(ctx, op, verdict)
		}
		if err != nil {
			return proto.EffectDeny, why, err
		}
		decision, answered = proto.EffectApproved, append(answered, verdict.Questions...)
	}
}

// judge says at once whether an operation may go on, and what the policy makes of it.
func (c *Caller) judge(op operation, answered ...string) (policy.Verdict, error) {
	verdict, err := c.checkAuthority(op, answered)
	if err != nil || c.isServer() || op.partOfAllowed {
		return verdict, err
	}
	return verdict, c.checkGuards(op)
}

// checkAuthority is the part of judge that depends on the credential and the policies, and not on a session's state.
func (c *Caller) checkAuthority(op operation, answered []string) (policy.Verdict, error) {
	verdict := policy.Verdict{Ruling: proto.Ruling{Effect: proto.EffectAllow}}
	if proto.CodeOf(op.refusal) == proto.Unavailable {
		return verdict, op.refusal
	}
	if c.isServer() || op.partOfAllowed {
		return verdict, nil
	}
	if err := c.checkRights(op); err != nil {
		return verdict, err
	}
	// The administrator can always mend a policy.
	if c.who.Name != identity.AdminName || !op.kind.Is(ops.MendsPolicy) {
		verdict = c.svc.levels(op).Decide(c.requestFor(op, c.svc.byID(op.session), answered))
	}
	if verdict.Effect == proto.EffectDeny {
		return verdict, proto.Errorf(proto.Denied, "%s is denied by %s", op.kind.Name, verdict.Why())
	}
	return verdict, nil
}

func (c *Caller) checkRights(op operation) error {
	switch who := c.who; {
	case who.Lapsed() != nil:
		return who.Lapsed()
	case !c.sees(op.tenant):
		return proto.Errorf(proto.NotFound, "it is another tenant's")
	case who.Session != "" && op.session != who.Session:
		return c.errOtherSession()
	}
	return cmp.Or(c.who.Check(op.kind), op.refusal)
}

// requestFor takes nil for a session that is not live.
func (c *Caller) requestFor(op operation, s *session, answered []string) policy.Request {
	request := policy.Request{
		Op: op.kind.Name, Actor: c.who.Name, Makers: c.who.Makers, Tenant: op.tenant, Facts: op.facts, User: op.user, Approved: answered,
	}
	if implied := cmp.Or(op.implies, op.kind.Implies); implied != nil {
		request.Entails = implied.Name
	}
	if s != nil {
		request.Approved, request.User = slices.Concat(answered, s.record().Approved), s.user()
	}
	return request
}

// May reports whether the caller's credential allows an operation.
func (c *Caller) May(op *ops.Op) bool { return c.who.May(op) }

// explainHost gives a full disk on the host its code. QEMU reports one only in words.
func explainHost(err error) error {
	if proto.CodeOf(err) == proto.Internal && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || strings.Contains(err.Error(), "No space left on device")) {
		return proto.Errorf(proto.NoCapacity, "the host's disk is full; delete sessions or snapshots: %v", err)
	}
	return err
}

// lengths is an environment as the journal may have it.
func lengths(env map[string]string) map[string]int {
	out := make(map[string]int, len(env))
	for name, value := range env {
		out[name] = len(value)
	}
	return out
}

// op is an operation on the session.
func (h *Handle) op(kind *ops.Op, args args) operation {
	s := h.session
	return operation{session: s.id, tenant: s.tenant, kind: kind, args: args, policy: s.policy.Load(), user: s.user()}
}

func (h *Handle) do(ctx context.Context, kind *ops.Op, args args, work func() error) error {
	return h.pass(ctx, h.op(kind, args), work)
}

// look is allow for an operation on the session.
func (h *Handle) look(ctx context.Context, kind *ops.Op) error { return h.allow(ctx, h.op(kind, nil)) }

// inGuest is pass for work that needs the VM. It wakes a session that sleeps.
func (h *Handle) inGuest(ctx context.Context, op operation, work func(*instance) error) error {
	return h.pass(ctx, op, func() error {
		inst, done, err := h.session.use(ctx)
		if err != nil {
			return err
		}
		defer done()
		return work(inst)
	})
}
