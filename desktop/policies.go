package desktop

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/proto"
)

// levels are the policies that an operation is held to.
func (s *Service) levels(op operation) policy.Levels {
	levels := policy.Levels{s.tenants.get(proto.EveryTenant).parsed, s.tenants.get(op.tenant).parsed, op.policy}
	// A session's own policy has no say in its making.
	if session := s.byID(op.session); session != nil && op.kind != ops.Create {
		levels[2] = session.policy.Load()
	}
	return levels
}

func parsePolicy(request proto.Policy) (*policy.Policy, error) {
	if request.Policy == nil {
		return nil, proto.Errorf(proto.Invalid, `the field "policy" is required: YAML, which may be empty`)
	}
	parsed, err := policy.Parse(*request.Policy)
	if err != nil {
		return nil, fmt.Errorf("%w; the policy is as it was", err)
	}
	return parsed, nil
}

// ceilingOp is an operation on the server's policy, or on that of the caller's tenant. It also returns whose that is.
func (c *Caller) ceilingOp(kind *ops.Op, ofServer bool) (_ operation, owner string) {
	if ofServer {
		return operation{kind: kind, args: args{"level": "server"}, refusal: c.unlessOperator("read or set the server's policy")}, proto.EveryTenant
	}
	return operation{kind: kind, args: args{"level": "tenant"}}, c.tenant()
}

// Ceiling is the server's policy, or that of the caller's tenant.
func (c *Caller) Ceiling(ctx context.Context, ofServer bool) (proto.Policy, error) {
	op, owner := c.ceilingOp(ops.PolicyGet, ofServer)
	return proto.Policy{Policy: new(c.svc.tenants.get(owner).Policy)}, c.allow(ctx, op)
}

// SetCeiling replaces the server's policy, or that of the caller's tenant. It holds at once for every session under it.
func (c *Caller) SetCeiling(ctx context.Context, ofServer bool, request proto.Policy) error {
	parsed, err := parsePolicy(request)
	if err != nil {
		return err
	}
	op, owner := c.ceilingOp(ops.PolicySet, ofServer)
	op.args["policy"] = parsed.Text()
	return c.pass(ctx, op, func() error {
		return c.svc.changeTenant(ctx, owner, func(rec *tenantRecord) { rec.Policy = parsed.Text() })
	})
}

// Policy is the session's own policy.
func (h *Handle) Policy(ctx context.Context) (proto.Policy, error) {
	return proto.Policy{Policy: new(h.session.policy.Load().Text())}, h.look(ctx, ops.PolicyGet)
}

// SetPolicy replaces the session's own policy. It does not wake a paused session.
func (h *Handle) SetPolicy(ctx context.Context, request proto.Policy) error {
	parsed, err := parsePolicy(request)
	if err != nil {
		return err
	}
	s := h.session
	return h.change(ctx, ops.PolicySet, args{"level": "session", "policy": parsed.Text()}, func() error {
		err := s.save(func(rec *record) { rec.Policy = parsed.Text() })
		if err == nil {
			s.policy.Store(parsed)
			s.review()
		}
		return err
	})
}

// CheckPolicy says what the policies would make of an operation, and why.
func (c *Caller) CheckPolicy(ctx context.Context, request proto.CheckPolicy) (ruling proto.Ruling, err error) {
	op := operation{kind: ops.PolicyCheck}
	var s *session
	if ref := cmp.Or(request.Session, c.who.Session); ref != "" {
		h, err := c.Session(ctx, ref)
		if err != nil {
			return ruling, err
		}
		s, op = h.session, h.op(op.kind, nil)
	}
	op = c.placed(op)
	if op.facts, err = factsOf(request); err == nil {
		err = c.allow(ctx, operation{session: op.session, kind: op.kind})
	}
	levels := c.svc.levels(op)
	if err == nil && request.Policy != nil {
		levels[2], err = policy.Parse(*request.Policy)
	}
	if err != nil {
		return ruling, err
	}
	op.kind = ops.Named(request.Op)
	asked := c.requestFor(op, s, nil)
	if request.Op == proto.OpEgress {
		asked.Actor, asked.Makers = guestName, nil
	} else if request.Actor != "" && request.Actor != asked.Actor {
		asked.Actor, asked.Makers = request.Actor, nil
	}
	ruling = levels.Decide(asked).Ruling
	if request.Op == proto.OpEgress && s != nil {
		finding := proto.Finding{Level: "egress", Effect: proto.EffectDeny, Why: "no egress rule of the session's allows it"}
		if matching := s.gateway.Rules().For(op.facts.Host); matching != nil {
			finding.Effect, finding.Why = proto.EffectAllow, fmt.Sprintf("the session's egress rule %q", matching[0].Text)
		}
		ruling.Effect, ruling.Levels = policy.Stricter(ruling.Effect, finding.Effect), append(ruling.Levels, finding)
	}
	return ruling, nil
}

func factsOf(r proto.CheckPolicy) (facts policy.Facts, err error) {
	if members, err := ops.Members(r.Op); err != nil {
		return facts, proto.Errorf(proto.Invalid, "op: %v", err)
	} else if ops.GroupOf(r.Op) == "" {
		return facts, proto.Errorf(proto.Invalid, "op %s is a group; give one of its operations, such as %s", r.Op, members[0])
	}
	if facts = (policy.Facts{Command: r.Command, Port: r.Port, Image: r.Image, Deep: ops.Named(r.Op).Is(ops.Deep)}); r.Path != "" {
		facts.Paths = []string{r.Path}
	}
	if r.Op != proto.OpEgress {
		return facts, nil
	}
	host, port, err := net.SplitHostPort(r.Host)
	if err != nil {
		host, port = r.Host, "443"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	facts.Host.Port = uint16(number)
	if facts.Host.Addr, _ = netip.ParseAddr(host); err == nil && !facts.Host.Addr.IsValid() {
		facts.Host.Name, err = rules.ParseName(host)
	}
	if err != nil {
		return facts, proto.Errorf(proto.Invalid, "egress needs host, as HOST or HOST:PORT, and not %s", proto.Quote(r.Host))
	}
	return facts, nil
}
