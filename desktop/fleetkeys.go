package desktop

import (
	"context"
	"encoding/json"

	"github.com/carrel-vm/carrel/desktop/storage/keyring"
	"github.com/carrel-vm/carrel/fleet/kube"
)

// keyFolder, in the bucket, has each session's key.
const keyFolder = "keys/"

// storeKey does nothing if the bucket has the session's key, or has that it was destroyed.
func (m *member) storeKey(ctx context.Context, session string) error {
	shared, err := m.svc.ring.Export(ctx, session)
	if err != nil {
		return err
	}
	data, _ := json.Marshal(shared) // Its fields are plain.
	_, err = m.bucket.Create(ctx, keyFolder+session, data)
	return err
}

func (m *member) storedKey(ctx context.Context, session string) (shared keyring.Shared, err error) {
	data, err := m.bucket.Get(ctx, keyFolder+session)
	if err == nil {
		err = json.Unmarshal(data, &shared)
	}
	return shared, err
}

func (m *member) replaceKey(ctx context.Context, session string, shared keyring.Shared) error {
	data, _ := json.Marshal(shared) // Its fields are plain.
	return m.bucket.Put(ctx, keyFolder+session, data)
}

// fetchKey gives this node the key of a session that it may never have had.
func (m *member) fetchKey(ctx context.Context, session string) error {
	if m == nil || !kube.IsSessionID(session) {
		return nil
	} else if _, err := m.svc.ring.Key(session); err == nil {
		return nil
	}
	shared, err := m.storedKey(ctx, session)
	if err != nil {
		return err
	}
	return m.svc.ring.Import(session, shared)
}
