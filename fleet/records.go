package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/proto"
)

// The kinds of record that only a fleet has. They, their keys and their values are stored formats.
const (
	volumeKind = "volume"
	purgeKind  = "purge"
	// droppedKind is for a recording that was deleted while a node was away.
	droppedKind = "dropped-recording"
)

const (
	// peerTimeout is how long a change waits to hold on each other node. One that takes longer has it when it next hears
	// from the API server.
	peerTimeout   = 3 * time.Second
	changeTimeout = 30 * time.Second
)

// appliers make the changes to this node's own copy.
func (n *Node) appliers() map[string]kube.Apply {
	appliers := map[string]kube.Apply{volumeKind: n.applyVolume, purgeKind: n.applyPurge, droppedKind: n.dropRecording}
	for kind, apply := range n.core.Appliers() {
		appliers[kind] = apply
	}
	applyTenant := appliers[desktop.TenantKind]
	appliers[desktop.TenantKind] = func(name string, value []byte) error {
		defer n.countOthers() // A new period leaves out what they used in the last.
		return applyTenant(name, value)
	}
	return appliers
}

// change edits a record, and returns once that holds on this node and on every other that answers. So the caller's next
// request finds it anywhere. expires is optional.
func (n *Node) change(ctx context.Context, kind, key string, expires time.Time, edit kube.Edit) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout)
	defer cancel()
	revision, err := n.records.Change(ctx, kind, key, expires, edit)
	if err != nil {
		return err
	}
	n.tellPeers(ctx, awaitCall, revision)
	if n.records.Await(ctx, revision) != nil {
		return proto.Errorf(proto.Timeout,
			"the change is on record, but node %s has yet to apply it; its log says why", n.name)
	}
	return nil
}

// put is change that sets a record, or with nil deletes it.
func (n *Node) put(ctx context.Context, kind, key string, value []byte, expires time.Time) error {
	return n.change(ctx, kind, key, expires, func([]byte, bool) ([]byte, error) { return value, nil })
}

// records implements desktop.Records.
type records struct{ *Node }

func (r records) Put(ctx context.Context, kind, key string, value []byte) error {
	return r.put(ctx, kind, key, value, time.Time{})
}

func (r records) ChangeTenant(ctx context.Context, name string, change func(*auth.Tenant)) error {
	return r.change(ctx, desktop.TenantKind, name, time.Time{}, func(old []byte, _ bool) ([]byte, error) {
		var tenant auth.Tenant
		if old != nil {
			if err := json.Unmarshal(old, &tenant); err != nil {
				return nil, err
			}
		}
		change(&tenant)
		return json.Marshal(tenant)
	})
}

func (r records) ResetUsage(ctx context.Context, name string) error {
	return r.ChangeTenant(ctx, name, func(tenant *auth.Tenant) { tenant.Period++ })
}

func (r records) ShareToken(ctx context.Context, token proto.Token) error {
	return r.put(ctx, desktop.TokenKind, token.ID, identity.ShareToken(token, token.Token), token.ExpiresAt)
}

func (r records) RevokeToken(ctx context.Context, token proto.Token) error {
	return r.put(ctx, desktop.TokenKind, token.ID, nil, token.ExpiresAt)
}

func (r records) ShareLinks(ctx context.Context, session, id string, once bool) error {
	errRevokedAlready := errors.New("the fleet knows that it has been revoked")
	for key, link := range r.core.Pipeline.Keys.Links.Export(session, id) {
		err := r.change(ctx, desktop.LinkKind, key, link.Expires, func(old []byte, _ bool) ([]byte, error) {
			var was identity.SharedLink
			if json.Unmarshal(old, &was) == nil && was.Revoked {
				return nil, errRevokedAlready
			}
			return json.Marshal(link)
		})
		switch known := errors.Is(err, errRevokedAlready); {
		case known && once:
			return identity.ErrRevoked
		case err != nil && !known:
			return err
		}
	}
	return nil
}
