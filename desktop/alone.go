package desktop

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/erasure"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/template"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

// alone is the Membership, the Records and the Nodes of a server that runs alone.
type alone struct {
	core *Core
	// changingTenant keeps two changes from starting at the same tenant.
	changingTenant sync.Mutex
}

func (a *alone) Seams() Seams {
	return Seams{
		Directory: session.Alone{},
		Templates: template.NoCache{},
		Snapshots: storage.LocalSnapshots{Catalogue: a.core.Stores.Catalogue},
		Reach:     erasure.Alone{Eraser: a.core.Eraser},
		Census:    localCensus{a.core},
		Records:   a,
		History:   localHistory{a.core.Journal},
		Nodes:     a,
		Archive:   noArchive{},
		Forks:     oneHost{},
	}
}

func (*alone) Start(context.Context) error { return nil }
func (*alone) Begin()                      {}
func (*alone) Leave()                      {}
func (*alone) Abort()                      {}

func (a *alone) Put(_ context.Context, kind, key string, value []byte) error {
	return a.core.Appliers()[kind](key, value)
}

func (a *alone) ChangeTenant(_ context.Context, name string, change func(*auth.Tenant)) error {
	a.changingTenant.Lock()
	defer a.changingTenant.Unlock()
	tenant := a.core.Pipeline.Tenant(name)
	change(&tenant)
	data, _ := json.Marshal(tenant) // Its fields are plain.
	return a.core.Pipeline.ApplyTenant(name, data)
}

func (a *alone) ResetUsage(ctx context.Context, tenant string) error {
	meters := a.core.Pipeline.Meters
	meters.Tenant(tenant).Reset()
	return meters.Store(context.WithoutCancel(ctx))
}

func (a *alone) RevokeToken(_ context.Context, token proto.Token) error {
	return a.core.Pipeline.Keys.Tokens.Revoke(token.ID)
}

func (*alone) ShareToken(context.Context, proto.Token) error          { return nil }
func (*alone) ShareLinks(context.Context, string, string, bool) error { return nil }

var errNoNodes = proto.Errorf(proto.Unsupported,
	"this server runs alone, and has no nodes; docs/operate/fleet.md says how to run many")

func (*alone) List(context.Context) []proto.FleetNode { return []proto.FleetNode{} }
func (*alone) Drain(context.Context, string) (proto.Drained, error) {
	return proto.Drained{}, errNoNodes
}
func (*alone) Undrain(context.Context, string) error { return errNoNodes }

type localCensus struct{ core *Core }

func (l localCensus) List(_ context.Context, _, _ string, take func([]proto.Session) bool) error {
	var infos []proto.Session
	for _, s := range l.core.Sessions.All() {
		infos = append(infos, l.core.Describe(s))
	}
	take(infos)
	return nil
}

func (l localCensus) LookUp(id string) (auth.Standing, bool, error) {
	s := l.core.Sessions.Get(id)
	if s == nil {
		return auth.Standing{}, false, nil
	}
	return StandingOf(s), true, nil
}

func (l localCensus) Taken(_ context.Context, tenant, family string) (proto.Budget, error) {
	meters := l.core.Pipeline.Meters
	return meters.Taken(meters.Tenant(tenant), family), nil
}

type localHistory struct{ *journal.Journal }

func (localHistory) FetchKey(context.Context, string) error { return nil }

type noArchive struct{}

func (noArchive) Chains(context.Context, string) ([]StoredChain, error) { return nil, nil }
func (noArchive) FetchRecording(context.Context, string) error          { return nil }
func (noArchive) RemoveRecording(context.Context, string) error         { return nil }
func (noArchive) Recordings(context.Context, string, paging.Page) ([]proto.Recording, error) {
	return nil, nil
}

type oneHost struct{}

func (oneHost) Divide(context.Context, int, vm.Hardware) map[string]int { return nil }
func (oneHost) StartShares(context.Context, *snapshot.Manifest, map[string]Share) ([]proto.Session, error) {
	return nil, nil
}
