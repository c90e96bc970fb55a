package budget

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/proto"
)

const tenantPrefix = "tenant:"

// Meters is every meter, and which sessions take up whose room.
type Meters struct {
	db *database.DB
	// LastStored is when an earlier server last stored any count, or zero.
	LastStored time.Time
	storing    sync.Mutex

	mu           sync.Mutex
	meters       map[string]*Meter
	reservations map[string]Reservation
}

// Reservation is the room that a session takes.
type Reservation struct {
	Account
	// Family is the session that it is a fork of, at any remove, or else itself.
	Family string
	// MemoryMB is 0 while it does not run.
	MemoryMB int
}

// Open reads the counts.
func Open(ctx context.Context, db *database.DB) (*Meters, error) {
	b := &Meters{db: db, meters: map[string]*Meter{}, reservations: map[string]Reservation{}}
	const query = "SELECT holder, running_ns, actions, network_bytes, time_ns FROM usage ORDER BY time_ns"
	meters, err := database.Rows(ctx, db, func(rows *sql.Rows) (*Meter, error) {
		m := &Meter{}
		var storedAt int64
		err := rows.Scan(&m.holder, &m.stored.runningNS, &m.stored.actions, &m.stored.networkBytes, &storedAt)
		b.LastStored = time.Unix(0, storedAt)
		return m, err
	}, query)
	if err != nil {
		return nil, fmt.Errorf("read the budgets' counts: %w", err)
	}
	for _, m := range meters {
		m.setCounts(m.stored)
		b.meters[m.holder] = m
	}
	return b, nil
}

func (b *Meters) meter(holder, owner string) *Meter {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.meters[holder] == nil {
		b.meters[holder] = &Meter{holder: holder}
	}
	m := b.meters[holder]
	if m.owner == "" {
		m.owner = owner
	}
	return m
}

// Tenant is a tenant's meter.
func (b *Meters) Tenant(name string) *Meter { return b.meter(tenantPrefix+name, "tenant "+name) }

// Tenants lists those that have a meter.
func (b *Meters) Tenants() (names []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for holder := range b.meters {
		if name, isTenant := strings.CutPrefix(holder, tenantPrefix); isTenant && name != proto.EveryTenant {
			names = append(names, name)
		}
	}
	return names
}

// Account is a session's, until it leaves.
func (b *Meters) Account(tenant, session string) Account {
	return Account{b.meter(session, "session "+session), b.Tenant(tenant)}
}

// Take gives each of some sessions the reservation, in place of any that it has, if they all fit.
func (b *Meters) Take(reservation Reservation, sessions ...string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	var more proto.Budget
	for _, id := range sessions {
		had, reserved := b.reservations[id]
		more.MemoryMB += int64(max(0, reservation.MemoryMB-had.MemoryMB))
		if !reserved {
			more.Sessions++
		}
	}
	own, tenant := reservation.Own, reservation.Tenant
	if own.LimitsSessions() {
		if err := own.Fits(b.taken(tenant, reservation.Family), more); err != nil {
			return err
		}
	}
	if tenant.LimitsSessions() {
		if err := tenant.Fits(b.taken(tenant, ""), more); err != nil {
			return err
		}
	}
	for _, id := range sessions {
		b.reservations[id] = reservation
	}
	return nil
}

// Keep is Take for room that is in use already.
func (b *Meters) Keep(reservation Reservation, session string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reservations[session] = reservation
}

// Leave forgets a session.
func (b *Meters) Leave(session string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.reservations, session)
	delete(b.meters, session)
}

// Taken has the sessions and the memory of a tenant, or of one family in it.
func (b *Meters) Taken(tenant *Meter, family string) proto.Budget {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.taken(tenant, family)
}

func (b *Meters) taken(tenant *Meter, family string) (used proto.Budget) {
	for _, reservation := range b.reservations {
		if reservation.Tenant == tenant && (family == "" || reservation.Family == family) {
			used.Sessions++
			used.MemoryMB += int64(reservation.MemoryMB)
		}
	}
	return used
}

// Store writes the counts that have changed.
func (b *Meters) Store(ctx context.Context) error {
	b.storing.Lock()
	defer b.storing.Unlock()
	b.mu.Lock()
	meters := slices.Collect(maps.Values(b.meters))
	b.mu.Unlock()
	changed := map[*Meter]counts{}
	for _, m := range meters {
		if now := m.counts(); now != m.stored {
			changed[m] = now
		}
	}
	if len(changed) == 0 {
		return nil
	}
	err := b.db.Transact(ctx, func(tx *sql.Tx) error {
		for m, c := range changed {
			_, err := tx.ExecContext(ctx, "INSERT OR REPLACE INTO usage VALUES (?, ?, ?, ?, ?)",
				m.holder, c.runningNS, c.actions, c.networkBytes, time.Now().UnixNano())
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("store the budgets' counts: %w", err)
	}
	for m, c := range changed {
		m.stored = c
	}
	return nil
}
