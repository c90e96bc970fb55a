package auth

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/proto"
)

// Tenant is what the database keeps of a tenant, or under proto.EveryTenant of the server. Its JSON is a stored format.
type Tenant struct {
	Policy proto.PolicyText `json:"policy,omitempty"`
	Budget *proto.Budget    `json:"budget,omitempty"`
	// Period counts the times that its usage has been reset in a fleet.
	Period int64 `json:"period,omitempty"`
	parsed *policy.Policy
}

// tenants has those that have been given a policy or a budget. Any other name is a tenant too.
type tenants struct {
	mu     sync.RWMutex
	byName map[string]Tenant
}

func (p *Pipeline) loadTenants(ctx context.Context) error {
	p.tenants.byName = map[string]Tenant{}
	read := func(rows *sql.Rows) (name string, _ error) {
		var data []byte
		if err := rows.Scan(&name, &data); err != nil {
			return name, err
		}
		tenant, err := p.parseTenant(name, data)
		if err != nil {
			return name, err
		}
		p.tenants.byName[name] = tenant
		return name, nil
	}
	names, err := database.Rows(ctx, p.Stores.DB, read, "SELECT name, record FROM tenants")
	if err != nil {
		return err
	}
	for _, name := range names {
		p.Meters.Tenant(name).SetLimit(p.Tenant(name).Budget)
	}
	return nil
}

func (p *Pipeline) parseTenant(name string, data []byte) (tenant Tenant, _ error) {
	if err := json.Unmarshal(data, &tenant); err != nil {
		return tenant, fmt.Errorf("tenant %s: %w", name, err)
	}
	tenant.parsed = p.storedPolicy(tenant.Policy, "tenant", name)
	return tenant, nil
}

// Tenant is zero for one that has been given no policy and no budget.
func (p *Pipeline) Tenant(name string) Tenant {
	p.tenants.mu.RLock()
	defer p.tenants.mu.RUnlock()
	return p.tenants.byName[name]
}

// ApplyTenant stores a Tenant's JSON on this server. It holds at once for each of its sessions here. Calls must not
// overlap.
func (p *Pipeline) ApplyTenant(name string, data []byte) error {
	tenant, err := p.parseTenant(name, data)
	if err != nil {
		return err
	}
	if _, err := p.Stores.DB.Exec("INSERT OR REPLACE INTO tenants VALUES (?, ?)", name, string(data)); err != nil {
		return database.Explain(err)
	}
	meter := p.Meters.Tenant(name)
	if tenant.Period != p.Tenant(name).Period {
		meter.Reset()
	}
	p.tenants.mu.Lock()
	p.tenants.byName[name] = tenant
	p.tenants.mu.Unlock()
	meter.SetLimit(tenant.Budget)

	isUnder := func(other string) bool { return name == proto.EveryTenant || other == name }
	for _, subject := range p.Sessions.Subjects() {
		if isUnder(subject.tenant) {
			subject.session.Gateway().Review()
		}
	}
	p.lasting.review(func(r Request) bool { return isUnder(r.Tenant) })
	return p.Stores.DB.Flush()
}
