package desktop

import (
	"context"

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

// Membership is a server's part in a fleet, from its start to its end. A server that runs alone has one that does
// nothing, so no other code asks which kind it is.
type Membership interface {
	// Seams is called once the stores are open.
	Seams() Seams
	// Start is called once the Core is whole, and before any session is recovered.
	Start(ctx context.Context) error
	// Begin is called once they all are.
	Begin()
	// Leave is called once the sessions have been paused, as far as they could be.
	Leave()
	// Abort is called in place of Begin and Leave, if the server cannot start.
	Abort()
}

// Seams are all that differs between a server that runs alone and a node of a fleet.
type Seams struct {
	Directory session.Directory
	Templates template.Cache
	Snapshots storage.Snapshots
	Reach     erasure.Reach
	Census    Census
	Records   Records
	History   History
	Nodes     Nodes
	Archive   Archive
	Forks     Forks
}

// Census knows the sessions on all nodes.
type Census interface {
	// List describes at least all of a tenant's sessions, or with "" all, that come after a page's cursor. It gives them
	// in batches, each of younger sessions than the last, for as long as take asks for more.
	List(ctx context.Context, tenant, after string, take func([]proto.Session) (more bool)) error
	// LookUp gives a session as it is now. If there is no such session, the result is zero.
	LookUp(id string) (_ auth.Standing, found bool, _ error)
	// Taken has the sessions and the memory of a tenant, or with a family of just that.
	Taken(ctx context.Context, tenant, family string) (proto.Budget, error)
}

// Records changes what holds on all nodes. Each call returns once its change holds here.
type Records interface {
	// Put sets a record of a kind that Core.Appliers has, or with nil deletes it.
	Put(ctx context.Context, kind, key string, value []byte) error
	// ChangeTenant may call change more than once.
	ChangeTenant(ctx context.Context, name string, change func(*auth.Tenant)) error
	ResetUsage(ctx context.Context, tenant string) error
	// ShareToken tells the others of a token that has been issued here.
	ShareToken(ctx context.Context, token proto.Token) error
	RevokeToken(ctx context.Context, token proto.Token) error
	// ShareLinks tells the others of a session's link, or with no id of all its links that have been revoked. With once,
	// it fails for a link that they have revoked already.
	ShareLinks(ctx context.Context, session, id string, once bool) error
}

// History reads a session's journal, on whichever nodes it was written.
type History interface {
	journal.Pages
	// FetchKey gives this server the key of a session that another node made. It fails with NotFound if none did.
	FetchKey(ctx context.Context, session string) error
}

// Archive is what nodes have stored so that it outlasts them: their audit chains, and deleted sessions' recordings.
type Archive interface {
	// Chains lists the stored chains of a tenant, or with "" of all, that this server is to add to its own.
	Chains(ctx context.Context, tenant string) ([]StoredChain, error)
	// Recordings gives the stored recordings that this server is to add to its own: a page, and one more.
	Recordings(ctx context.Context, tenant string, page paging.Page) ([]proto.Recording, error)
	// FetchRecording gives this server a copy of a stored recording, if there is one.
	FetchRecording(ctx context.Context, session string) error
	// RemoveRecording removes a stored recording, and other servers' copies.
	RemoveRecording(ctx context.Context, session string) error
}

// StoredChain is the audit chain of a node that is not there to give it.
type StoredChain interface {
	Head() proto.AuditHead
	Export(ctx context.Context, emit func(proto.AuditLine) error) error
}

// Forks spreads a fork over several hosts.
type Forks interface {
	// Divide says how many children each other node is to start. It gives none if this server has room for all, or the
	// fleet has not.
	Divide(ctx context.Context, count int, hardware vm.Hardware) map[string]int
	// StartShares has each node call Core.StartShare, and waits for all. If it fails, some may have made their children.
	StartShares(ctx context.Context, from *snapshot.Manifest, shares map[string]Share) ([]proto.Session, error)
}

// Nodes are a fleet's nodes, as an operator manages them.
type Nodes interface {
	List(ctx context.Context) []proto.FleetNode
	// Drain has a node take no more sessions, and moves those that it runs to others. Only that node can do it.
	Drain(ctx context.Context, node string) (proto.Drained, error)
	Undrain(ctx context.Context, node string) error
}
