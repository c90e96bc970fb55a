package desktop

import (
	"cmp"
	"context"

	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

func (m *member) usageHere() map[string]kube.Usage {
	usage := map[string]kube.Usage{}
	for _, tenant := range m.svc.meters.Tenants() {
		if used := m.svc.meters.Tenant(tenant).UsedHere(); used != (proto.Budget{}) {
			usage[tenant] = kube.Usage{Period: m.svc.tenants.get(tenant).Period, Budget: used}
		}
	}
	return usage
}

// countOthers has each tenant's meter include what the other nodes last said that it had used.
func (m *member) countOthers() {
	if m == nil {
		return
	}
	sums := map[string]proto.Budget{}
	for _, tenant := range m.svc.meters.Tenants() {
		sums[tenant] = proto.Budget{}
	}
	for _, node := range m.roster.All() {
		for tenant, usage := range node.Usage {
			if node.Name != m.name && usage.Period == m.svc.tenants.get(tenant).Period {
				sums[tenant] = budget.Sum(sums[tenant], usage.Budget)
			}
		}
	}
	for tenant, sum := range sums {
		m.svc.meters.Tenant(tenant).SetUsedElsewhere(sum)
	}
}

// taken has the sessions and the memory of a tenant, or of one family in it, on all nodes.
func (m *member) taken(ctx context.Context, tenant, family string) (used proto.Budget, _ error) {
	objects, err := m.Sessions.List(ctx, kube.Where{"tenant": tenant, "family": family})
	for _, o := range objects {
		if used.Sessions++; o.Spec.State == proto.Running && m.roster.Get(o.Spec.Node).State != proto.NodeDown {
			used.MemoryMB += o.Spec.MemoryMB
		}
	}
	return used, err
}

// checkSeats comes after more has been put on record, so two nodes that reach for the last room may both refuse, and never both take it.
func (m *member) checkSeats(ctx context.Context, s *session, more proto.Budget) error {
	for meter, family := range map[*budget.Meter]string{s.account.Own: s.seat(0).Family, s.account.Tenant: ""} {
		if meter.LimitsSessions() {
			used, err := m.taken(ctx, s.tenant, family)
			used.Sessions, used.MemoryMB = used.Sessions-more.Sessions, used.MemoryMB-more.MemoryMB
			if err = cmp.Or(err, meter.Fits(used, more)); err != nil {
				return err
			}
		}
	}
	return nil
}

// storedSnapshots is what the snapshots of a tenant, or of one session in it, each added to its parent.
func (m *member) storedSnapshots(ctx context.Context, tenant, session string) (bytes int64, err error) {
	_, err = m.svc.listSnapshots(ctx, tenant, session, func(e *snapshot.Entry) bool { bytes += e.OwnBytes; return false })
	return bytes, err
}
