package desktop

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
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/singleflight"

	"github.com/carrel-vm/carrel/desktop/auth/identity"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/secrets"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/storage/crypt"
	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/fleet/objstore"
	"github.com/carrel-vm/carrel/proto"
)

// memberFile marks the state folder of a fleet's node, and tells it from any other.
const memberFile = "fleet-member"

// member is a server's part in a fleet. A server that runs alone has a nil one.
type member struct {
	*kube.Cluster
	svc *Service
	// name is the node's, and holder its state folder's.
	name, holder string
	secret       kube.Secret
	bucket       *objstore.Bucket
	peers        *kube.Peers
	roster       *kube.NodeList
	register     *kube.RecordStore
	lease        *kube.Lease
	// cpus are the models that guests can have here.
	cpus []string
	// open is set while the node takes sessions: from the end of its start, and not while it drains.
	open      atomic.Bool
	recovered atomic.Bool
	fetching  singleflight.Group
	// journalDue has the journal stored now. storingJournal is held while it is.
	journalDue, storingJournal chan struct{}

	// ctx outlasts the service's, since the lease must be held while the last sessions are paused.
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// join gives the state folder the fleet's keys, before anything reads them. It returns nil for a server that runs alone.
func (s *Service) join(ctx context.Context) (_ *member, err error) {
	settings, home := s.Config.Fleet, s.Config.Home
	_, notMember := os.Stat(filepath.Join(home, memberFile))
	_, unused := os.Stat(filepath.Join(home, databaseFile))
	switch {
	case settings.Namespace == "" && notMember == nil:
		return nil, fmt.Errorf("%s is the state folder of a fleet's node, whose sessions may be running elsewhere; give it its fleet settings, or set CARREL_HOME to another", home)
	case settings.Namespace == "":
		return nil, nil
	case notMember != nil && unused == nil:
		return nil, fmt.Errorf("%s is the state folder of a server that has run alone, and cannot join a fleet; set CARREL_HOME to a new one", home)
	}
	m := &member{svc: s, name: settings.Node, journalDue: make(chan struct{}, 1), storingJournal: make(chan struct{}, 1), cpus: vm.Inspect().CPUModels()}
	if own := s.Driver.Hardware(proto.Shape{}).CPU; !slices.Contains(m.cpus, own) {
		m.cpus = []string{own}
	}
	if m.secret, err = kube.ReadSecret(settings.SecretFile); err != nil {
		return nil, err
	} else if m.Cluster, err = kube.Connect(settings); err != nil {
		return nil, err
	} else if m.peers, err = kube.OpenPeers(settings, kube.NodeRole); err != nil {
		return nil, err
	} else if m.bucket, err = objstore.Open(settings.Bucket, filepath.Join(home, "fetching")); err != nil {
		return nil, err
	} else if m.holder, err = database.KeyFile(filepath.Join(home, memberFile), rand.Text); err != nil {
		return nil, err
	}
	m.roster, m.register, s.library.Builder = m.NewNodeList(), m.NewRecordStore(m.secret), m.holder
	m.lease = kube.NewLease(kube.LeaseOptions{
		Node: m.name, Holder: m.holder, Duration: settings.Lease(), NodeList: m.roster, Log: s.Log, Describe: m.describe, Regained: m.squareAll,
	})
	m.ctx, m.stop = context.WithCancel(context.WithoutCancel(ctx))
	return m, m.takeKeys(ctx)
}

// takeKeys makes the fleet's keys, if it is the first to ask.
func (m *member) takeKeys(ctx context.Context) error {
	settings := m.svc.Config
	const masterKey = "master-key"
	var files map[string]string
	errHasKeys := errors.New("the fleet has its keys")
	_, err := m.register.Change(ctx, "keys", "", time.Time{}, func(old []byte, _ bool) ([]byte, error) {
		if old != nil {
			return nil, cmp.Or(json.Unmarshal(old, &files), errHasKeys)
		}
		authority, noAuthority := egress.NewAuthority()
		secretKey, noKey := secrets.NewKey()
		files = map[string]string{
			masterKey: crypt.NewSecret(), identity.LinkKeyFile: crypt.NewSecret(), journal.KeyFile: crypt.NewSecret(),
			secrets.KeyFile: secretKey, egress.AuthorityFile: string(authority),
		}
		data, err := json.Marshal(files)
		return data, errors.Join(err, noAuthority, noKey)
	})
	if err != nil && !errors.Is(err, errHasKeys) {
		return fmt.Errorf("join the fleet: %w", err)
	}
	token, err := os.ReadFile(settings.Fleet.TokenFile)
	if err != nil {
		return fmt.Errorf("fleet.token_file: %w", err)
	}
	files[identity.TokenFile] = string(token)
	for name, content := range files {
		path := filepath.Join(settings.Home, filepath.Base(name))
		if name == masterKey {
			path = settings.MasterKeyFile
		}
		if had, err := os.ReadFile(path); err == nil && name == masterKey && string(had) != content {
			return fmt.Errorf("%s is not this fleet's master key, so the state folder is another fleet's; set CARREL_HOME to a new one", path)
		} else if string(had) == content {
			continue
		} else if err := renameio.WriteFile(path, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// start waits until the node knows what holds across the fleet, and has its lease.
func (m *member) start(ctx context.Context) error {
	s, synced := m.svc, make(chan struct{}, 2)
	s.volumes.Fleet = m
	done := func() { synced <- struct{}{} }
	m.workers.Go(func() { m.roster.Keep(m.ctx, done) })
	m.workers.Go(func() { m.peers.KeepHangingUp(m.ctx, m.roster) })
	m.workers.Go(func() { m.register.Keep(m.ctx, s.appliers(), s.Log, done) })
	for range cap(synced) {
		select {
		case <-synced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := m.lease.Acquire(ctx); err != nil {
		return err
	}
	startWatchdog := func() (*kube.Watchdog, error) {
		return kube.StartWatchdog(s.Config.Home, s.Config.Driver, m.lease.Duration)
	}
	watchdog, err := startWatchdog()
	if err != nil {
		return err
	}
	m.workers.Go(func() {
		defer func() { _ = watchdog.Close() }() // It is a pipe.
		m.lease.Keep(m.ctx, func() {
			if watchdog.Beat() == nil {
				return
			}
			next, err := startWatchdog()
			if s.Log.Warn("the watchdog has gone, and is started again", "error", err); err == nil {
				_, watchdog = watchdog.Close(), next
			}
		})
	})
	return nil
}

// begin has a node that has recovered its sessions take part.
func (m *member) begin() {
	s := m.svc
	m.open.Store(true)
	m.recovered.Store(true)
	m.workers.Go(func() {
		m.Sessions.Watch(m.ctx, kube.Where{"node": m.name}, kube.Watcher[kube.Session]{Synced: m.squareAll, Gone: func(id string) {
			if session := s.byID(id); session != nil {
				session.squareNow()
			}
		}})
	})
	s.spawn(m.keepJournalStored)
	s.spawn(m.keepTidy)
	_ = m.lease.Renew(s.ctx) // The next renewal says the same.
}

// leave is the last that a node does. With a VM left running, it lets its lease run out, and the watchdog end that.
func (m *member) leave(paused bool) {
	ctx, cancel := context.WithTimeout(m.ctx, m.lease.Duration)
	defer cancel()
	err := m.storeJournal(ctx)
	if m.end(); paused {
		ctx, cancel := context.WithTimeout(context.Background(), m.lease.Duration)
		defer cancel()
		err = errors.Join(err, m.lease.Release(ctx))
	}
	if err != nil {
		m.svc.Log.Warn("the fleet has not heard all of this node's leaving", "error", err)
	}
}

func (m *member) end() {
	if m != nil {
		m.stop()
		m.workers.Wait()
	}
}

func machineOf(h vm.Hardware) string {
	return strings.Join([]string{h.Driver, h.Accel, h.Machine, h.CPU}, "/")
}

// machines lists those that this node provides.
func (m *member) machines() (machines []string) {
	hardware := m.svc.Driver.Hardware(proto.Shape{})
	for _, hardware.CPU = range m.cpus {
		machines = append(machines, machineOf(hardware))
	}
	return machines
}

func (m *member) describe() kube.Node {
	s := m.svc
	node := kube.Node{Address: s.Config.Fleet.Address, Machines: m.machines(), Images: s.templates.ready(), Usage: m.usageHere()}
	node.FleetNode = proto.FleetNode{Name: m.name, State: proto.NodeDraining, Version: proto.Version, Accel: s.Accel(), CPUs: m.cpus}
	if node.Running, node.UsedMB, node.FreeMB = s.gate.Load(); m.open.Load() {
		node.State = proto.NodeReady
	}
	// The pool gives way to any session.
	warm := s.pool.memoryMB()
	node.UsedMB, node.FreeMB = node.UsedMB-warm, node.FreeMB+warm
	return node
}

// during returns a context that also ends with a term of the lease.
func during(ctx, term context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(term, func() { cancel(context.Cause(term)) })
	if term.Err() != nil {
		cancel(context.Cause(term))
	}
	return ctx, func() { stop(); cancel(nil) }
}

// eachPeer calls on all other nodes that are up, at once. It returns the names of those that failed or are down.
func (m *member) eachPeer(call func(kube.Node) error) (missed []string) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, node := range m.roster.All() {
		calls.Go(func() {
			if node.Name != m.name && (node.State == proto.NodeDown || call(node) != nil) {
				mu.Lock()
				defer mu.Unlock()
				missed = append(missed, node.Name)
			}
		})
	}
	calls.Wait()
	return missed
}

// The calls that nodes make on each other.
const (
	awaitCall   = "await"
	resumeCall  = "resume"
	destroyCall = "destroy"
)

// AnswerPeer serves a call of another node's.
func (s *Service) AnswerPeer(ctx context.Context, call string, body []byte) (any, error) {
	switch m := s.fleet; call {
	case awaitCall:
		return answer(body, func(mark kube.Revision) (any, error) { return nil, m.register.Await(ctx, mark) })
	case resumeCall:
		return answer(body, func(id string) (any, error) { return nil, m.resumeDisplaced(ctx, id) })
	case destroyCall:
		return answer(body, func(order purgeOrder) (any, error) { return m.destroyHere(ctx, order) })
	}
	return nil, proto.Errorf(proto.Unsupported, "this node does not know the call %s; upgrade Carrel", proto.Quote(call))
}

func answer[In any](body []byte, serve func(In) (any, error)) (any, error) {
	var in In
	if err := json.Unmarshal(body, &in); err != nil {
		return nil, proto.Errorf(proto.Invalid, "the call cannot be read: %v", err)
	}
	return serve(in)
}
