// Package budget counts what sessions and tenants use, and says when that is all that they may.
package budget

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// Check refuses a budget that is out of range.
func Check(b proto.Budget) error {
	// A client that reads JSON numbers as floats would round a larger one.
	const most int64 = 1 << 53
	for field, value := range reflect.ValueOf(b).Fields() {
		if value.Int() >= 0 && value.Int() <= most {
			continue
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		return proto.Errorf(proto.Invalid,
			"the budget's %s is %d, and must be from 1 to %d, or left out", name, value.Int(), most)
	}
	return nil
}

// Within reports whether a budget allows no more of any kind than another. nil has no bounds.
func Within(b, outer *proto.Budget) bool {
	own := reflect.ValueOf(*cmp.Or(b, &unlimited))
	for field, most := range reflect.ValueOf(*cmp.Or(outer, &unlimited)).Fields() {
		limit := own.FieldByIndex(field.Index).Int()
		if most.Int() != 0 && (limit == 0 || limit > most.Int()) {
			return false
		}
	}
	return true
}

type counts struct{ runningNS, actions, networkBytes int64 }

// Meter is the counts of a session or a tenant.
type Meter struct {
	// holder names its row. owner names it to people.
	holder, owner                    string
	runningNS, actions, networkBytes atomic.Int64
	limit                            atomic.Pointer[proto.Budget]
	// elsewhere is what a tenant has used on the other nodes of a fleet.
	elsewhere atomic.Pointer[proto.Budget]
	// stored belongs to Meters.
	stored counts
}

func (m *Meter) counts() counts {
	return counts{m.runningNS.Load(), m.actions.Load(), m.networkBytes.Load()}
}

func (m *Meter) setCounts(c counts) {
	m.runningNS.Store(c.runningNS)
	m.actions.Store(c.actions)
	m.networkBytes.Store(c.networkBytes)
}

// Reset sets the counts to zero.
func (m *Meter) Reset() { m.setCounts(counts{}) }

// CarryOn takes another's counts, so that a fork does not start afresh.
func (m *Meter) CarryOn(from *Meter) { m.setCounts(from.counts()) }

// SetLimit sets the budget. nil is none.
func (m *Meter) SetLimit(b *proto.Budget) { m.limit.Store(b) }

var unlimited proto.Budget

// Limit is the budget.
func (m *Meter) Limit() proto.Budget { return *cmp.Or(m.limit.Load(), &unlimited) }

// UsedHere is the running time, actions and network bytes that this server has counted.
func (m *Meter) UsedHere() proto.Budget {
	c := m.counts()
	return proto.Budget{RunningSeconds: c.runningNS / int64(time.Second), Actions: c.actions, NetworkBytes: c.networkBytes}
}

// SetUsedHere sets the counts of a session that comes from another node.
func (m *Meter) SetUsedHere(used proto.Budget) {
	m.setCounts(counts{used.RunningSeconds * int64(time.Second), used.Actions, used.NetworkBytes})
}

// SetUsedElsewhere has what other nodes have counted go against the budget too.
func (m *Meter) SetUsedElsewhere(used proto.Budget) { m.elsewhere.Store(&used) }

func (m *Meter) others() *proto.Budget { return cmp.Or(m.elsewhere.Load(), &unlimited) }

// Used is UsedHere for all nodes.
func (m *Meter) Used() proto.Budget { return sum(m.UsedHere(), *m.others()) }

// sum adds the counts that only grow.
func sum(a, b proto.Budget) proto.Budget {
	return proto.Budget{
		RunningSeconds: a.RunningSeconds + b.RunningSeconds,
		Actions:        a.Actions + b.Actions,
		NetworkBytes:   a.NetworkBytes + b.NetworkBytes,
	}
}

func (m *Meter) refuse(kind string, limit int64, more string) error {
	return proto.Errorf(proto.BudgetSpent, "the budget of %s for %s, %d, %s", m.owner, kind, limit, more)
}

func (m *Meter) reached(kind string, used, limit int64) error {
	if limit == 0 || used < limit {
		return nil
	}
	return m.refuse(kind, limit, "is spent; carrel budget raises it")
}

// Account is what a session's use counts against: its own meter, and its tenant's.
type Account struct{ Own, Tenant *Meter }

// each checks both meters, even if the first fails, and returns the first failure.
func (a Account) each(check func(*Meter) error) error {
	ownErr := check(a.Own)
	tenantErr := check(a.Tenant)
	return cmp.Or(ownErr, tenantErr)
}

// Lapsed says why the session must stop at once, or is nil. A spent budget of actions stops it only
// when it tries another.
func (a Account) Lapsed() error {
	return a.each(func(m *Meter) error {
		used, limit := m.Used(), m.Limit()
		if err := m.reached("running_seconds", used.RunningSeconds, limit.RunningSeconds); err != nil {
			return err
		}
		return m.reached("network_bytes", used.NetworkBytes, limit.NetworkBytes)
	})
}

// Spent says why the session may not start to run, or is nil.
func (a Account) Spent() error {
	if err := a.Lapsed(); err != nil {
		return err
	}
	return a.each(func(m *Meter) error { return m.reached("actions", m.Used().Actions, m.Limit().Actions) })
}

// Act counts an action, if there is room for it.
func (a Account) Act() error {
	if err := a.Lapsed(); err != nil {
		return err
	}
	// The action is counted first, so that two at once cannot both take the last place.
	err := a.each(func(m *Meter) error {
		before := m.actions.Add(1) - 1
		return m.reached("actions", before+m.others().Actions, m.Limit().Actions)
	})
	if err != nil {
		a.Own.actions.Add(-1)
		a.Tenant.actions.Add(-1)
	}
	return err
}

// Carry counts bytes of the network, unless none are left.
func (a Account) Carry(bytes int) bool {
	if a.Own.isNetworkSpent() || a.Tenant.isNetworkSpent() {
		return false
	}
	a.Own.networkBytes.Add(int64(bytes))
	a.Tenant.networkBytes.Add(int64(bytes))
	return true
}

func (m *Meter) isNetworkSpent() bool {
	limit := m.Limit().NetworkBytes
	return limit > 0 && m.networkBytes.Load()+m.others().NetworkBytes >= limit
}

// Ran counts running time.
func (a Account) Ran(d time.Duration) {
	a.Own.runningNS.Add(int64(d))
	a.Tenant.runningNS.Add(int64(d))
}

// Store says why nothing more may be stored, or is nil. It calls the functions, which measure what is, only if it must.
func (a Account) Store(own, tenant func() (int64, error)) error {
	if err := a.Own.checkStorage(own); err != nil {
		return err
	}
	return a.Tenant.checkStorage(tenant)
}

func (m *Meter) checkStorage(measure func() (int64, error)) error {
	limit := m.Limit().StorageBytes
	if limit == 0 {
		return nil
	}
	used, err := measure()
	if err != nil {
		return fmt.Errorf("measure what %s stores: %w", m.owner, err)
	}
	if used >= limit {
		return m.refuse("storage_bytes", limit, "is spent; delete snapshots or volumes")
	}
	return nil
}

// LimitsSessions reports whether it limits sessions or their memory.
func (m *Meter) LimitsSessions() bool { return m.Limit().Sessions > 0 || m.Limit().MemoryMB > 0 }

// Fits says why there is no room for more sessions or memory, or is nil.
func (m *Meter) Fits(used, more proto.Budget) error {
	limit := m.Limit()
	if err := m.fits("sessions", used.Sessions, more.Sessions, limit.Sessions); err != nil {
		return err
	}
	return m.fits("memory_mb", used.MemoryMB, more.MemoryMB, limit.MemoryMB)
}

func (m *Meter) fits(kind string, used, more, limit int64) error {
	if limit == 0 || more == 0 || used+more <= limit {
		return nil
	}
	return m.refuse(kind, limit, fmt.Sprintf("has no room for %d more beside the %d in use", more, used))
}
