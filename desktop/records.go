package desktop

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// The kinds of record that hold for a whole fleet. They, their keys and their values are stored formats.
const (
	tokenKind  = "token"
	linkKind   = "link"
	tenantKind = "tenant"
	secretKind = "secret"
	imageKind  = "image"
	volumeKind = "volume"
	purgeKind  = "purge"
)

const (
	// peerTimeout is how long a change waits to hold on each other node. One that takes longer has it when it next hears from the API server.
	peerTimeout = 3 * time.Second
	ownTimeout  = 30 * time.Second
)

// appliers make the changes to this server's own copy.
func (s *Service) appliers() map[string]kube.Apply {
	return map[string]kube.Apply{
		tokenKind: s.keys.Tokens.Import, linkKind: s.keys.Links.Import, tenantKind: s.applyTenant, imageKind: s.applyImage, volumeKind: s.applyVolume,
		secretKind: func(place string, data []byte) error { return s.vault.Put(context.Background(), place, data) },
		purgeKind:  func(_ string, data []byte) error { return s.fleet.purgeLater(data) },
	}
}

// put sets a record, or with nil deletes it: in a fleet on every node, and otherwise here.
func (s *Service) put(ctx context.Context, kind, key string, value []byte, expires time.Time) error {
	if s.fleet == nil {
		return s.appliers()[kind](key, value)
	}
	return s.fleet.change(ctx, kind, key, expires, func([]byte, bool) ([]byte, error) { return value, nil })
}

// change returns once the change holds on this node and on every other that answers, so that the caller's next request finds it anywhere.
func (m *member) change(ctx context.Context, kind, key string, expires time.Time, edit kube.Edit) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ownTimeout)
	defer cancel()
	mark, err := m.register.Change(ctx, kind, key, expires, edit)
	if err != nil {
		return err
	}
	timeLimit, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	m.eachPeer(func(node kube.Node) error { return m.peers.Call(timeLimit, node, awaitCall, mark, nil) })
	if m.register.Await(ctx, mark) != nil {
		return proto.Errorf(proto.Timeout, "the change is on record, but node %s has yet to apply it; its log says why", m.name)
	}
	return nil
}

// shareLinks tells the other nodes of a session's link, or with no id of all that have been revoked. With once, it fails for a link that they have revoked already.
func (s *Service) shareLinks(ctx context.Context, session, id string, once bool) error {
	if s.fleet == nil {
		return nil
	}
	for other, link := range s.keys.Links.Export(session, id) {
		errShared := errors.New("they know")
		err := s.fleet.change(ctx, linkKind, other, link.Expires, func(old []byte, _ bool) ([]byte, error) {
			var was identity.SharedLink
			if json.Unmarshal(old, &was) == nil && was.Revoked {
				return nil, errShared
			}
			return json.Marshal(link)
		})
		if errors.Is(err, errShared) && once {
			return identity.ErrRevoked
		} else if err != nil && !errors.Is(err, errShared) {
			return err
		}
	}
	return nil
}

func imageKey(tenant, name string) string { return tenant + "/" + name }

func (s *Service) applyImage(key string, data []byte) error {
	tenant, name, _ := strings.Cut(key, "/")
	library := s.library.For(tenant)
	old, _ := library.Get(name) // If there is none, there is nothing to erase.
	if err := replaceImage(library, name, data); err != nil || old.Source == nil {
		return err
	}
	// A purge finds a session's data by the images' records, so the files must not outlast the record.
	if _, err := s.eraseImage(old); err != nil {
		s.Log.Warn("the files of a saved image could not be removed", "image", name, "error", err)
	}
	return nil
}

func replaceImage(library *images.Library, name string, data []byte) error {
	if data == nil {
		return library.Forget(name)
	}
	image, err := images.Decode(data, name)
	if err != nil {
		return err
	}
	return library.Put(image)
}
