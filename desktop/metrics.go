package desktop

import (
	"cmp"
	"context"
	"io"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/approval"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

// Metrics writes, in Prometheus's format, those of the caller's tenant, or for an operator all. Each is of this server
// alone, so a fleet's figures are the sums of its nodes'.
func (c *Caller) Metrics(ctx context.Context, w io.Writer) error {
	if err := c.auth.Check(ctx, auth.Request{Op: ops.Metrics}); err != nil {
		return err
	}
	states := map[string]map[proto.State]int64{c.auth.Tenant(): {}}
	for _, tenant := range c.core.Pipeline.Meters.Tenants() {
		states[tenant] = map[proto.State]int64{}
	}
	for _, s := range c.core.Sessions.All() {
		if counts := states[s.Tenant()]; counts != nil && !s.Owner().IsRemote() {
			counts[s.Record().State]++
		}
	}
	var all telemetry.Readings
	for tenant, counts := range states {
		if c.auth.Sees(tenant) {
			c.core.addTenantReadings(ctx, &all, tenant, counts)
		}
	}
	for image, size := range c.core.Sessions.PoolSizes() {
		all.Add("pool_sessions", "Sessions that have been started ahead of time.", int64(size), "image", image)
	}
	var failing int64
	if c.core.Journal.Failing() {
		failing = 1
	}
	all.Add("journal_failing", "1 while the journal cannot be written, and so nothing runs.", failing)
	var tracking int64
	if tracker, is := c.core.Driver.(vm.Tracker); is && tracker.TracksWrites() {
		tracking = 1
	}
	all.Add("snapshot_tracking", "1 if a snapshot reads only the pages written since the last one.", tracking)
	return c.core.Telemetry.Write(w, cmp.Or(c.auth.OnlyTenant(), proto.EveryTenant), all)
}

func (c *Core) addTenantReadings(ctx context.Context, all *telemetry.Readings, tenant string, counts map[proto.State]int64) {
	for _, state := range []proto.State{proto.Running, proto.Paused, proto.Stopped, proto.Failed} {
		all.Add("sessions", "Sessions that exist.", counts[state], "tenant", tenant, "state", string(state))
	}
	add := func(name, help string, value int64) { all.Add(name, help, value, "tenant", tenant) }
	meters := c.Pipeline.Meters
	used := meters.Tenant(tenant).UsedHere()
	snapshots, _ := storage.LocalSnapshots{Catalogue: c.Stores.Catalogue}.Size(ctx, tenant, "") // It cannot fail.
	pending := c.Pipeline.Queue.List(func(p *approval.Pending) bool { return p.Tenant == tenant })
	add("running_seconds_total", "How long sessions have run.", used.RunningSeconds)
	add("actions_total", "Actions, as budgets count them.", used.Actions)
	add("network_bytes_total", "Bytes through the gateway, both ways.", used.NetworkBytes)
	memoryMB := meters.Taken(meters.Tenant(tenant), "").MemoryMB
	add("memory_bytes", "The memory that running sessions were given.", memoryMB<<20)
	add("storage_bytes", "The size of snapshots and volumes.", snapshots+c.Stores.VolumesSize(tenant, ""))
	add("held_operations", "Operations that await approval.", int64(len(pending)))
}
