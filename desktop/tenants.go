package desktop

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/proto"
)

// tenantRecord is what the database keeps of a tenant, or under proto.EveryTenant of the server. Its JSON is a stored format.
type tenantRecord struct {
	Policy proto.PolicyText `json:"policy,omitempty"`
	Budget *proto.Budget    `json:"budget,omitempty"`
	// Period counts the times that its usage has been reset in a fleet.
	Period int64 `json:"period,omitempty"`
	parsed *policy.Policy
}

// tenants has those that have been given a policy or a budget. Any other name is a tenant too.
type tenants struct {
	// changing keeps the database and byName in step.
	changing sync.Mutex
	mu       sync.RWMutex
	byName   map[string]tenantRecord
	// lasting is what a change of policy may end.
	lasting lastingSet
}

func (s *Service) loadTenants(ctx context.Context) error {
	stored := map[string]tenantRecord{}
	_, err := database.Rows(ctx, s.db, func(rows *sql.Rows) (name string, err error) {
		var data []byte
		var rec tenantRecord
		err = errors.Join(rows.Scan(&name, &data), json.Unmarshal(data, &rec))
		rec.parsed = s.storedPolicy(rec.Policy, "tenant", name)
		stored[name] = rec
		return name, err
	}, "SELECT name, record FROM tenants")
	for name, rec := range stored {
		s.meters.Tenant(name).SetLimit(rec.Budget)
	}
	s.tenants.byName = stored
	return err
}

// storedPolicy fails closed.
func (s *Service) storedPolicy(text proto.PolicyText, kind, name string) *policy.Policy {
	parsed, err := policy.Parse(text)
	if err != nil {
		s.Log.Error("a stored policy cannot be read, and denies all until it is replaced", kind, name, "error", err)
		return policy.Closed(text)
	}
	return parsed
}

func (t *tenants) get(name string) tenantRecord {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byName[name]
}

// changeTenant holds at once for every session of the tenant's.
func (s *Service) changeTenant(ctx context.Context, name string, change func(*tenantRecord)) error {
	if s.fleet != nil {
		return s.fleet.change(ctx, tenantKind, name, time.Time{}, func(old []byte, _ bool) ([]byte, error) {
			var rec tenantRecord
			if err := json.Unmarshal(old, &rec); old != nil && err != nil {
				return nil, err
			}
			change(&rec)
			return json.Marshal(rec)
		})
	}
	s.tenants.changing.Lock()
	defer s.tenants.changing.Unlock()
	rec := s.tenants.get(name)
	change(&rec)
	data, _ := json.Marshal(rec) // Its fields are plain.
	return s.applyTenant(name, data)
}

func (s *Service) applyTenant(name string, data []byte) error {
	var rec tenantRecord
	if err := json.Unmarshal(data, &rec); err != nil {
		return err
	} else if _, err := s.db.Exec("INSERT OR REPLACE INTO tenants VALUES (?, ?)", name, string(data)); err != nil {
		return database.Explain(err)
	}
	t, meter := &s.tenants, s.meters.Tenant(name)
	if rec.parsed = s.storedPolicy(rec.Policy, "tenant", name); rec.Period != t.get(name).Period {
		meter.Reset()
	}
	t.mu.Lock()
	t.byName[name] = rec
	t.mu.Unlock()
	meter.SetLimit(rec.Budget)
	s.fleet.countOthers()
	for _, session := range s.all() {
		if name == proto.EveryTenant || session.tenant == name {
			session.gateway.Review()
		}
	}
	t.lasting.review(func(op operation) bool { return name == proto.EveryTenant || op.tenant == name })
	return s.db.Flush()
}
