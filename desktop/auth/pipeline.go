// Package auth is the one pipeline that every operation passes: identity, policy, approval, budget and the journal, and
// only then the work. Each check has a package below this one.
package auth

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/carrel-vm/carrel/desktop/auth/approval"
	"github.com/carrel-vm/carrel/desktop/auth/budget"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/journal/idempotency"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/telemetry"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// Sessions is how the pipeline finds the session that a request is about.
type Sessions interface {
	// Subject returns that of a session which is registered on this server, or nil.
	Subject(id string) *Subject
	// Subjects lists them all.
	Subjects() []*Subject
	// LookUp gives a session as it is now, whichever node has it. If there is no such session, the result is zero.
	LookUp(id string) (_ Standing, found bool, _ error)
	// FetchKey gives this server the key of a session that another node made. It fails with NotFound if none did.
	FetchKey(ctx context.Context, id string) error
}

// Standing is a session's record, and what it has used of its budget.
type Standing struct {
	Record state.Record
	Used   proto.Budget
}

// Options are what a Pipeline is made of. All are required.
type Options struct {
	Config     config.Config
	Log        *slog.Logger
	Background *background.Group
	Stores     *storage.Stores
	Journal    *journal.Journal
	Telemetry  *telemetry.Telemetry
	Sessions   Sessions
}

// Pipeline has all that a server knows of who may do what. Operations enter it through a Caller.
type Pipeline struct {
	Options
	Keys    *identity.Keys
	Meters  *budget.Meters
	Replies *idempotency.Store
	// Queue has the operations that await approval.
	Queue   approval.Queue
	hooks   []approval.Hook
	tenants tenants
	lasting lastingSet
}

// Open loads the credentials, the policies and the budgets.
func Open(ctx context.Context, options Options) (_ *Pipeline, err error) {
	p := &Pipeline{Options: options}
	db := p.Stores.DB
	if p.hooks, err = approval.OpenHooks(p.Config.Webhooks); err != nil {
		return nil, err
	}
	if p.Keys, err = identity.Load(ctx, p.Config, db); err != nil {
		return nil, err
	}
	if p.Replies, err = idempotency.Open(ctx, db, p.Stores.Keys, int64(p.Config.Journal.RepliesMB)<<20); err != nil {
		return nil, fmt.Errorf("open the answers that are kept for repeats: %w", err)
	}
	if p.Meters, err = budget.Open(ctx, db); err != nil {
		return nil, fmt.Errorf("read what budgets have counted: %w", err)
	}
	if err := p.loadTenants(ctx); err != nil {
		return nil, fmt.Errorf("read the tenants: %w", err)
	}
	return p, nil
}
