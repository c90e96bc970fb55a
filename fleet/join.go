package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/secrets"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/storage"
	"github.com/carrel-vm/carrel/desktop/storage/crypt"
	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

// memberFile marks the state folder of a fleet's node, and tells it from any other.
const memberFile = "fleet-member"

// masterKeyName stands for the master key among the fleet's key files, since its path is a setting.
const masterKeyName = "master-key"

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// CheckRunsAlone refuses to start a server with no fleet on the state folder of a node.
func CheckRunsAlone(home string) error {
	if !exists(filepath.Join(home, memberFile)) {
		return nil
	}
	return fmt.Errorf("%s is the state folder of a fleet's node, whose sessions may be running elsewhere; "+
		"give it its fleet settings, or set CARREL_HOME to another", home)
}

// Join connects to the fleet, and gives the state folder the fleet's keys. It is for desktop.Options.Join.
func (n *Node) Join(ctx context.Context, core *desktop.Core) (desktop.Membership, error) {
	home := core.Config.Home
	if exists(filepath.Join(home, storage.DatabaseFile)) && !exists(filepath.Join(home, memberFile)) {
		return nil, fmt.Errorf(
			"%s is the state folder of a server that has run alone, and cannot join a fleet; set CARREL_HOME to a new one", home)
	}
	n.core, n.name = core, core.Config.Fleet.Node
	n.journalDue, n.storingJournal = make(chan struct{}, 1), background.NewSemaphore(1)
	n.cpus = vm.Inspect().CPUModels()
	if own := core.Driver.Hardware(proto.Shape{}).CPU; !slices.Contains(n.cpus, own) {
		n.cpus = []string{own}
	}
	if err := n.connect(); err != nil {
		return nil, err
	}
	core.Library.Builder = n.holder
	if err := n.takeKeys(ctx); err != nil {
		return nil, err
	}
	n.lasting = background.NewGroup(ctx)
	return n, nil
}

func (n *Node) connect() (err error) {
	settings, home := n.core.Config.Fleet, n.core.Config.Home
	if n.secret, err = kube.ReadSecret(settings.SecretFile); err != nil {
		return err
	}
	if n.cluster, err = kube.Connect(settings); err != nil {
		return err
	}
	if n.peers, err = kube.OpenPeers(settings, kube.NodeRole); err != nil {
		return err
	}
	if n.bucket, err = objstore.Open(settings.Bucket, filepath.Join(home, "fetching")); err != nil {
		return err
	}
	if n.holder, err = database.KeyFile(filepath.Join(home, memberFile), rand.Text); err != nil {
		return err
	}
	n.nodes = n.cluster.NewNodeList()
	n.records = n.cluster.NewRecordStore(n.secret)
	n.lease = kube.NewLease(kube.LeaseOptions{
		Node:     n.name,
		Holder:   n.holder,
		Duration: settings.Lease(),
		NodeList: n.nodes,
		Log:      n.core.Log,
		Describe: n.describe,
		Regained: n.reconcileAll,
	})
	return nil
}

// takeKeys writes the fleet's keys into the state folder.
func (n *Node) takeKeys(ctx context.Context) error {
	settings := n.core.Config
	files, err := n.fleetKeys(ctx)
	if err != nil {
		return fmt.Errorf("join the fleet: %w", err)
	}
	token, err := os.ReadFile(settings.Fleet.TokenFile)
	if err != nil {
		return fmt.Errorf("fleet.token_file: %w", err)
	}
	files[identity.TokenFile] = string(token)
	if had, err := os.ReadFile(settings.MasterKeyFile); err == nil && string(had) != files[masterKeyName] {
		return fmt.Errorf("%s is not this fleet's master key, so the state folder is another fleet's; "+
			"set CARREL_HOME to a new one", settings.MasterKeyFile)
	}
	for name, content := range files {
		path := filepath.Join(settings.Home, filepath.Base(name))
		if name == masterKeyName {
			path = settings.MasterKeyFile
		}
		if had, _ := os.ReadFile(path); string(had) == content {
			continue
		}
		if err := renameio.WriteFile(path, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// fleetKeys has the contents of the key files, by name. The first node to ask makes them.
func (n *Node) fleetKeys(ctx context.Context) (files map[string]string, err error) {
	errHasKeys := errors.New("the fleet has its keys")
	_, err = n.records.Change(ctx, "keys", "", time.Time{}, func(old []byte, _ bool) (_ []byte, err error) {
		if old != nil {
			return nil, cmp.Or(json.Unmarshal(old, &files), errHasKeys)
		}
		if files, err = newKeys(); err != nil {
			return nil, err
		}
		return json.Marshal(files)
	})
	if errors.Is(err, errHasKeys) {
		return files, nil
	}
	return files, err
}

func newKeys() (map[string]string, error) {
	authority, err := egress.NewAuthority()
	if err != nil {
		return nil, err
	}
	secretKey, err := secrets.NewKey()
	if err != nil {
		return nil, err
	}
	return map[string]string{
		masterKeyName:        crypt.NewSecret(),
		identity.LinkKeyFile: crypt.NewSecret(),
		journal.KeyFile:      crypt.NewSecret(),
		secrets.KeyFile:      secretKey,
		egress.AuthorityFile: string(authority),
	}, nil
}
