package fleet

import (
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// countEvery is how often a node adds up what the others have used.
const countEvery = time.Second

// usageHere is what each tenant has used on this node, for its lease to tell.
func (n *Node) usageHere() map[string]kube.Usage {
	pipeline, usage := n.core.Pipeline, map[string]kube.Usage{}
	for _, tenant := range pipeline.Meters.Tenants() {
		if used := pipeline.Meters.Tenant(tenant).UsedHere(); used != (proto.Budget{}) {
			usage[tenant] = kube.Usage{Period: pipeline.Tenant(tenant).Period, Budget: used}
		}
	}
	return usage
}

func (n *Node) keepCountingOthers() {
	for background.Sleep(n.ctx(), countEvery) == nil {
		n.countOthers()
	}
}

// countOthers has each tenant's meter include what the other nodes last said that it had used.
func (n *Node) countOthers() {
	pipeline, sums := n.core.Pipeline, map[string]proto.Budget{}
	for _, tenant := range pipeline.Meters.Tenants() {
		sums[tenant] = proto.Budget{}
	}
	for _, used := range n.nodes.UsedByOthers(n.name) {
		if used.Period == pipeline.Tenant(used.Tenant).Period {
			sums[used.Tenant] = used.Budget
		}
	}
	for tenant, sum := range sums {
		pipeline.Meters.Tenant(tenant).SetUsedElsewhere(sum)
	}
}

// checkBudgets refuses sessions or memory that have just been put on record, if they take a session's family or its
// tenant past a budget.
func (n *Node) checkBudgets(ctx context.Context, s *session.Session, added proto.Budget) error {
	check := func(meter *budget.Meter, family string) error {
		if !meter.LimitsSessions() {
			return nil
		}
		used, err := census{n}.Taken(ctx, s.Tenant(), family)
		if err != nil {
			return err
		}
		used.Sessions -= added.Sessions
		used.MemoryMB -= added.MemoryMB
		return meter.Fits(used, added)
	}
	account := desktop.SubjectOf(s).Account
	if err := check(account.Own, s.Record().FamilyID()); err != nil {
		return err
	}
	return check(account.Tenant, "")
}
