package fleet

import (
	"context"
	"encoding/json"

	"github.com/carrel-vm/carrel/desktop/storage/keyring"
	"github.com/carrel-vm/carrel/fleet/kube"
)

// keyFolder, in the bucket, has each session's key.
const keyFolder = "keys/"

// storeKey does nothing if the bucket has the session's key, or has that it was destroyed.
func (n *Node) storeKey(ctx context.Context, session string) error {
	shared, err := n.core.Stores.Keys.Export(ctx, session)
	if err != nil {
		return err
	}
	data, _ := json.Marshal(shared) // Its fields are plain.
	_, err = n.bucket.Create(ctx, keyFolder+session, data)
	return err
}

func (n *Node) storedKey(ctx context.Context, session string) (shared keyring.Shared, _ error) {
	data, err := n.bucket.Get(ctx, keyFolder+session)
	if err != nil {
		return shared, err
	}
	err = json.Unmarshal(data, &shared)
	return shared, err
}

func (n *Node) replaceKey(ctx context.Context, session string, shared keyring.Shared) error {
	data, _ := json.Marshal(shared) // Its fields are plain.
	return n.bucket.Put(ctx, keyFolder+session, data)
}

// fetchKey gives this node the key of a session that it may never have had.
func (n *Node) fetchKey(ctx context.Context, session string) error {
	if !kube.IsSessionID(session) {
		return nil
	}
	if _, err := n.core.Stores.Keys.Key(session); err == nil {
		return nil
	}
	shared, err := n.storedKey(ctx, session)
	if err != nil {
		return err
	}
	return n.core.Stores.Keys.Import(session, shared)
}
