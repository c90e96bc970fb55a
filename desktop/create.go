package desktop

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Create starts a session from an image or a snapshot, and returns it ready for use.
func (c *Caller) Create(ctx context.Context, request proto.CreateSession) (*Handle, error) {
	return c.create(ctx, request, false)
}

func (c *Caller) create(ctx context.Context, request proto.CreateSession, oneShot bool) (*Handle, error) {
	svc := c.svc
	if earlier := c.earlier(ctx); earlier != nil {
		return c.Session(ctx, earlier.Session)
	} else if err := svc.checkCreate(request); err != nil {
		return nil, err
	} else if err := c.requireRights(ctx, operation{kind: ops.Create}); err != nil {
		return nil, err
	}
	from, err := c.originOf(ctx, request)
	if err != nil {
		return nil, err
	}
	if request.Entrypoint && (from.snapshot != "" || len(from.image.Entrypoint) == 0) {
		return nil, proto.Errorf(proto.Invalid, "entrypoint needs an imported image that has an ENTRYPOINT or a CMD, and not a snapshot")
	}
	op := operation{tenant: from.tenant, kind: ops.Create, facts: policy.Facts{Image: from.imageName}, source: from.source, args: args{
		"image": from.imageName, "snapshot": from.snapshot, "name": request.Name, "cpus": from.shape.CPUs, "memory_mb": from.shape.MemoryMB,
		"env_lengths": lengths(request.Env), "labels": request.Labels, "record": request.Record,
	}}
	granted, badAccess := c.termsFor(from.tenant, from.source, request.Access, request.Env)
	mounts, badMount := svc.checkMounts(from.tenant, request.Volumes...)
	if err := cmp.Or(svc.checkNameFree(from.tenant, request.Name), badAccess, badMount); err != nil {
		return nil, c.refuseOr(ctx, op, err)
	}
	op.args, op.refusal = merged(granted.args(), op.args), granted.refusal
	if oneShot {
		op.args["one_shot"] = true
	}
	// A warm VM has its id already, and the journal entry must name it. None is spent on a request that may be refused.
	var session *session
	if c.plainlyAllows(op) {
		session = svc.pool.take(from)
	}
	if session == nil {
		session = svc.unstarted()
	}
	session.join(from.tenant, granted.family, granted.budget)
	session.account.Own.SetUsedHere(granted.used)
	session.rec.TokenMaker = new(c.who.AsMaker())
	session.rec.Durable = request.Durable
	if oneShot {
		session.rec.Durable = new(false)
	}
	h := &Handle{c, session}
	op.session = session.id
	if _, err := svc.ring.Enrol(from.tenant, session.id, request.Labels); err != nil {
		session.abandon()
		return nil, explainHost(err)
	}
	err = c.pass(ctx, op, func() error {
		if err := session.account.Spent(); err != nil {
			return err
		} else if err := svc.meters.Take(session.seat(from.shape.MemoryMB), session.id); err != nil {
			return err
		}
		if err := svc.inheritImage(ctx, from.tenant, session.id, from.image); err != nil {
			return err
		}
		if session.inst == nil {
			if err := session.start(ctx, from, milliseconds(request.WaitMS)); err != nil {
				return err
			}
		}
		if from.screen != (guest.Size{}) && from.screen != session.screen() {
			if err := session.inst.agent.Resize(ctx, from.screen); err != nil {
				return err
			}
			session.noteScreen(from.screen)
		}
		session.name, session.rec.Name, session.rec.OneShot = request.Name, request.Name, oneShot
		session.rec.Image, session.inst.stacks.Image, session.rec.Stacks.Image = from.imageName, from.imageName, from.imageName
		session.rec.Labels, session.rec.Lifetime, session.rec.Env = request.Labels, request.Lifetime, merged(session.rec.Env, request.Env)
		session.rec.Record = request.Record
		if err := session.grant(ctx, granted.access); err != nil {
			return err
		}
		if len(request.Env) > 0 {
			if err := session.checkEnv(); err != nil {
				return err
			}
		}
		if len(request.Env)+len(session.rec.Secrets) > 0 {
			session.shareEnv(ctx, session.inst)
		}
		for _, m := range mounts {
			m.path = session.user().Resolve(m.path)
			if err := c.pass(ctx, h.attachOp(m), func() error { return session.attach(ctx, session.inst, m) }); err != nil {
				return err
			}
		}
		if request.Entrypoint {
			if err := h.startEntrypoint(ctx, from.image.Entrypoint, from.image.EntrypointAs); err != nil {
				return err
			}
		}
		// Its source may have been frozen while it started.
		if err := svc.checkSourceThawed(op); err != nil {
			return err
		}
		return svc.register(ctx, session)
	})
	if err != nil {
		session.abandon()
		return nil, fmt.Errorf("start session: %w", err)
	}
	return h, nil
}

func merged[V any](base, over map[string]V) map[string]V {
	out := maps.Collect(maps.All(base))
	maps.Copy(out, over)
	return out
}

// unstarted is a session with an identity, and nothing else yet.
func (s *Service) unstarted() *session {
	return s.newSession(record{Session: proto.Session{ID: snapshot.NewID(8)}, MachineID: snapshot.NewID(16)})
}

// start finds room for a session that is not yet registered, and gives it its VM.
func (s *session) start(ctx context.Context, from origin, wait time.Duration) error {
	slots, err := s.svc.gate.Admit(ctx, 1, from.shape.MemoryMB, wait)
	if err != nil {
		return err
	}
	s.slot = slots[0]
	return s.startFrom(ctx, from)
}

func (s *session) startFrom(ctx context.Context, from origin) error {
	open := func() (*snapshot.Manifest, *snapshot.Hold, error) {
		return s.svc.templates.get(ctx, from.image, from.shape, from.diskMB, nil)
	}
	if from.snapshot != "" {
		open = func() (*snapshot.Manifest, *snapshot.Hold, error) {
			return s.svc.openStored(ctx, from.snapshot, from.source.Session)
		}
	}
	attempt := func() error {
		m, hold, err := open()
		if err != nil {
			return err
		}
		defer hold.Release()
		base, err := s.svc.prepareLoad(ctx, m, 1)
		if err != nil {
			return blame(m, err)
		}
		defer base.Release()
		return blame(m, s.startOn(ctx, m, base, from.diskMB, from.clock))
	}
	err := attempt()
	if from.snapshot == "" && proto.CodeOf(err) == proto.Damaged {
		s.svc.Log.Warn("a template is damaged, and is being made again", "image", from.imageName, "error", err)
		if err = s.svc.templates.discard(from.image, from.shape, err); err == nil {
			err = attempt()
		}
	}
	if err != nil || from.snapshot != "" {
		return err
	}
	return s.inst.unseal(ctx, from.image)
}

// blame names the snapshot that could not be loaded.
func blame(m *snapshot.Manifest, err error) error {
	switch {
	case err == nil || m.ID == "":
		return err
	case m.Name != "":
		return fmt.Errorf("snapshot %s (%s): %w", m.ID, proto.Quote(m.Name), err)
	}
	return fmt.Errorf("snapshot %s: %w", m.ID, err)
}

// startOn loads a manifest as a new machine, with a disk of diskMB.
func (s *session) startOn(ctx context.Context, m *snapshot.Manifest, base *snapshot.Base, diskMB int, clock string) (err error) {
	if err := s.svc.inherit(ctx, s.id, m.Session, m.CreatedAt); err != nil {
		return err
	} else if s.inst, err = s.load(ctx, m, base); err != nil {
		return err
	}
	screen, err := s.inst.growAndGreet(ctx, s.hello(), diskMB, clock)
	if err != nil {
		s.inst.end("the session did not start")
		s.inst = nil
		return err
	}
	s.slot.Started()
	s.rec.runOn(s.inst, screen)
	s.rec.Env, s.rec.Snapshot, s.rec.Clock = m.Env, cmp.Or(m.ID, m.Parent), clock
	s.inherited = egress.Ledger{egress.Addresses: m.Addresses}
	return nil
}

// begin starts a session's life, as it is registered.
func (s *session) begin() {
	s.rec.CreatedAt, s.lastUsed = time.Now().UTC(), time.Now()
	if s.rec.TTLSeconds > 0 {
		s.rec.ExpiresAt = new(s.rec.CreatedAt.Add(time.Duration(s.rec.TTLSeconds) * time.Second))
	}
	s.holdRecord()
}

// abandon ends a session that was never registered.
func (s *session) abandon() {
	if s.inst != nil {
		s.inst.end("the session did not start")
	}
	s.hold.Release()
	s.slot.Release()
	if s.svc.meters.Leave(s.id); s.tenant != "" {
		_ = s.svc.ring.End(s.id) // The next start does it.
	}
}
