package desktop

import (
	"cmp"
	"context"
	"io"

	"github.com/carrel-vm/carrel/desktop/auth/approval"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/proto"
)

// Metrics writes, in Prometheus's format, those of the caller's tenant, or for an operator all.
func (c *Caller) Metrics(ctx context.Context, w io.Writer) error {
	svc := c.svc
	if err := c.allow(ctx, operation{kind: ops.Metrics}); err != nil {
		return err
	}
	var readings []telemetry.Reading
	add := func(name, help string, value int64, labels ...string) {
		reading := telemetry.Reading{Name: "carrel_" + name, Help: help, Value: float64(value), Labels: map[string]string{}}
		for i := 0; i < len(labels); i += 2 {
			reading.Labels[labels[i]] = labels[i+1]
		}
		readings = append(readings, reading)
	}
	states := map[string]map[proto.State]int64{c.tenant(): {}}
	for _, tenant := range svc.meters.Tenants() {
		states[tenant] = map[proto.State]int64{}
	}
	for _, s := range svc.all() {
		if counts := states[s.tenant]; counts != nil && !s.visiting.Load() {
			counts[s.record().State]++
		}
	}
	for tenant, counts := range states {
		if !c.sees(tenant) {
			continue
		}
		for _, state := range []proto.State{proto.Running, proto.Paused, proto.Stopped, proto.Failed} {
			add("sessions", "Sessions that exist.", counts[state], "tenant", tenant, "state", string(state))
		}
		// A fleet's figures are the sums of its nodes'.
		meter := svc.meters.Tenant(tenant)
		used := meter.UsedHere()
		used.MemoryMB, used.StorageBytes = svc.meters.Taken(meter, "").MemoryMB, svc.storedHere(tenant, "")+svc.volumeBytes(tenant, "")
		add("running_seconds_total", "How long sessions have run.", used.RunningSeconds, "tenant", tenant)
		add("actions_total", "Actions, as budgets count them.", used.Actions, "tenant", tenant)
		add("network_bytes_total", "Bytes through the gateway, both ways.", used.NetworkBytes, "tenant", tenant)
		add("memory_bytes", "The memory that running sessions were given.", used.MemoryMB<<20, "tenant", tenant)
		add("storage_bytes", "The size of snapshots and volumes.", used.StorageBytes, "tenant", tenant)
		add("held_operations", "Operations that await approval.", int64(len(svc.desk.List(func(h *approval.Pending) bool { return h.Tenant == tenant }))), "tenant", tenant)
	}
	for image, size := range svc.pool.sizes() {
		add("pool_sessions", "Warm sessions that are ready.", int64(size), "image", image)
	}
	add("journal_failing", "1 while the journal cannot be written, and so nothing runs.", map[bool]int64{true: 1}[svc.journal.Failing()])
	return svc.telemetry.Write(w, cmp.Or(c.only, proto.EveryTenant), readings)
}
