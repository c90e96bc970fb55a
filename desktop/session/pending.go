package session

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/template"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Pending is a session that is not yet registered. No one but its maker can reach it, and a crash leaves only orphans
// of it. The maker calls Assign, starts it, calls Grant, and then either Manager.Commit or Abort.
type Pending struct {
	*Session
	// ledger is what its gateway starts with.
	ledger egress.Ledger
}

// NewPending is a session with an id, and nothing else yet.
func (m *Manager) NewPending() *Pending { return m.PendingWithID(snapshot.NewID(8)) }

// PendingWithID is NewPending for a session that another node has named.
func (m *Manager) PendingWithID(id string) *Pending {
	rec := state.Record{Session: proto.Session{ID: id}, MachineID: snapshot.NewID(16)}
	return &Pending{Session: m.newSession(rec)}
}

// Assign puts the session in a tenant, and in a family of forks or, with "", in its own. It then has a Supervisor.
func (p *Pending) Assign(tenant, family string) {
	p.Edit(func(rec *state.Record) { rec.Tenant, rec.Family = tenant, family })
	p.tenant = tenant
	p.supervisor = p.m.Supervise(p.Session)
}

// Edit changes the record, which is not stored yet.
func (p *Pending) Edit(change func(*state.Record)) { p.withFields(func() { change(&p.rec) }) }

// Admit finds room on the host for sessions of one size, all or none.
func (m *Manager) Admit(ctx context.Context, memoryMB int, wait time.Duration, sessions ...*Pending) error {
	if len(sessions) == 0 {
		return nil
	}
	slots, err := m.Host.Gate.Admit(ctx, len(sessions), memoryMB, wait)
	if err != nil {
		return err
	}
	for i, p := range sessions {
		p.slot = slots[i]
	}
	return nil
}

// Start gives the session a VM as its origin has it. One that came from the pool has a VM already.
func (p *Pending) Start(ctx context.Context, from Origin, wait time.Duration) error {
	if p.inst == nil {
		if err := p.m.Admit(ctx, from.shape.MemoryMB, wait, p); err != nil {
			return err
		}
		if err := p.load(ctx, from); err != nil {
			return err
		}
	}
	if from.screen != (guest.Size{}) && from.screen != p.Screen() {
		if err := p.resize(ctx, from.screen); err != nil {
			return err
		}
	}
	// Images that differ only in name share a template.
	p.inst.Stacks.Image = from.ImageName
	p.Edit(func(rec *state.Record) { rec.Image, rec.Stacks.Image = from.ImageName, from.ImageName })
	return nil
}

// resize returns once the desktop has been drawn at the new size. Until then, parts of a screenshot are black.
func (p *Pending) resize(ctx context.Context, size guest.Size) error {
	if err := p.inst.Agent.Resize(ctx, size); err != nil {
		return err
	}
	p.NoteScreen(size)
	// A program that never rests holds the session up for the limit, and no longer.
	_, err := p.inst.Agent.Rest(ctx, guest.Rest{Quiet: 300 * time.Millisecond, Limit: 15 * time.Second})
	return err
}

func (p *Pending) load(ctx context.Context, from Origin) error {
	if from.Snapshot != nil {
		m, hold, err := p.m.Snapshots.Open(ctx, from.Snapshot.ID, from.Snapshot.Session)
		if err != nil {
			return err
		}
		defer hold.Release()
		return m.WrapError(p.loadManifest(ctx, m, from))
	}
	err := p.loadTemplate(ctx, from)
	if proto.CodeOf(err) == proto.Damaged {
		p.m.Log.Warn("a template is damaged, and is being made again", "image", from.ImageName, "error", err)
		if err := p.m.Templates.Discard(from.Image, from.shape, err); err != nil {
			return err
		}
		err = p.loadTemplate(ctx, from)
	}
	if err != nil {
		return err
	}
	return template.Unseal(ctx, p.inst, from.Image)
}

func (p *Pending) loadTemplate(ctx context.Context, from Origin) error {
	m, hold, err := p.m.Templates.Get(ctx, from.Image, from.shape, from.diskMB, nil)
	if err != nil {
		return err
	}
	defer hold.Release()
	return p.loadManifest(ctx, m, from)
}

func (p *Pending) loadManifest(ctx context.Context, m *snapshot.Manifest, from Origin) error {
	base, err := p.m.Host.PrepareLoad(ctx, m, 1)
	if err != nil {
		return err
	}
	defer base.Release()
	return p.StartOn(ctx, m, base, from.diskMB, from.clock)
}

// StartOn loads a held manifest as a new machine, with a disk of diskMB. The session must have been admitted.
func (p *Pending) StartOn(
	ctx context.Context,
	m *snapshot.Manifest,
	base *snapshot.Base,
	diskMB int,
	clock string,
) error {
	if err := p.Inherit(ctx, m.Session, m.CreatedAt); err != nil {
		return err
	}
	inst, err := p.m.Host.LoadAtOnce(ctx, m, base, p.durability())
	if err != nil {
		return err
	}
	screen, err := inst.GrowAndHandshake(ctx, p.hello(), diskMB, clock)
	if err != nil {
		inst.End("the session did not start")
		return err
	}
	p.inst = inst
	p.slot.Started()
	p.Edit(func(rec *state.Record) {
		rec.RunOn(inst.Name, inst.Stacks, screen)
		rec.Env = m.Env
		rec.Snapshot = cmp.Or(m.ID, m.Parent)
		rec.Clock = clock
	})
	p.ledger = egress.Ledger{egress.Addresses: m.Addresses}
	return nil
}

// Boot starts an image from cold, with a disk of diskMB, for a session that will never be committed.
func (p *Pending) Boot(
	ctx context.Context, image images.Image, shape proto.Shape, diskMB int, progress images.Progress,
) error {
	if err := p.m.Admit(ctx, shape.MemoryMB, wakeWait, p); err != nil {
		return err
	}
	p.hold = p.m.Stores.Layers.Hold()
	content, err := p.m.Templates.ContentOf(ctx, p.hold, image, shape, progress)
	if err != nil {
		return err
	}
	hello := p.hello()
	hello.Hostname = "carrel"
	if p.inst, err = p.m.Host.Boot(ctx, content, hello, instance.Scratch); err != nil {
		return err
	}
	p.slot.Started()
	_, err = p.inst.GrowAndHandshake(ctx, guest.Hello{}, diskMB, proto.ClockHost)
	return err
}

// InheritUploads has a fork carry on its parent's count of what was sent under each rule. It follows StartOn.
func (p *Pending) InheritUploads(uploads map[string]int64) { p.ledger[egress.Uploads] = uploads }

// Grant gives a session that has a VM its access, and a gateway with those rules. Commit attaches that to the VM.
func (p *Pending) Grant(ctx context.Context, access proto.Access, allowed rules.Set) error {
	p.Edit(func(rec *state.Record) { rec.Access = access })
	p.openGateway(allowed, p.ledger)
	if err := p.m.Stores.DB.PutLedger(ctx, p.id, p.ledger); err != nil {
		return err
	}
	return p.installCA(ctx, p.inst)
}

// AttachNetwork gives the network to a session that will never be committed.
func (p *Pending) AttachNetwork() (detach func()) {
	p.attachNetwork(p.inst)
	return p.gateway.Detach
}

// CheckEnv refuses variables that fit one by one, and together are too many for a command: the image's, those that a
// snapshot passes on, and the request's.
func (p *Pending) CheckEnv() error {
	return proto.CheckEnv(proto.Merge(p.inst.Stacks.Start.Env, p.Env()))
}

// ShareEnv gives the session's variables to the guest's login shells.
func (p *Pending) ShareEnv(ctx context.Context) { p.shareEnv(ctx, p.inst) }

// Abort ends a session that was not committed, from whichever step it had reached.
func (p *Pending) Abort() {
	if p.inst != nil {
		p.inst.End("the session did not start")
	}
	p.hold.Release()
	p.slot.Release()
	if p.supervisor != nil {
		p.supervisor.Leave()
		_ = p.m.Stores.Keys.End(p.id) // The next start does it.
	}
}
