package eval

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

const label = "eval"

// stager sets a suite's tasks up, and starts sessions from there. All that it makes is marked with its id.
type stager struct {
	client       *carrel.Client
	suite        *Suite
	id           string
	capacityWait time.Duration
}

func (r *stager) snapshotName() string { return label + "-" + r.id }

// sweep removes the sessions, tokens and snapshots that have its id, which a runner that was killed may have left.
func (r *stager) sweep(ctx context.Context) error {
	deleted, err := r.client.DeleteLabelled(ctx, label+"="+r.id)
	if err != nil {
		return err
	}
	tokens, _ := r.client.Tokens(ctx) // Without its session a token opens nothing.
	for _, token := range tokens {
		if slices.Contains(deleted, token.Session) {
			_ = r.client.RevokeToken(ctx, token.ID)
		}
	}
	snapshots, err := r.client.Snapshots(ctx, "")
	for _, snapshot := range snapshots {
		if snapshot.Name == r.snapshotName() {
			err = errors.Join(err, r.client.DeleteSnapshot(ctx, snapshot.ID))
		}
	}
	return err
}

// lasting is the life of a session that is needed for so long, and some steps more. The server removes one that a
// killed runner leaves.
func lasting(needed time.Duration) proto.Lifetime {
	return proto.Lifetime{TTLSeconds: int((needed + 6*stepTimeout).Seconds())}
}

func (r *stager) request(life proto.Lifetime) proto.CreateSession {
	request := proto.CreateSession{
		Labels:   map[string]string{label: r.id},
		WaitMS:   int(r.capacityWait.Milliseconds()),
		Lifetime: life,
		Durable:  new(false), // A trial that a power cut ends is run again.
	}
	if len(r.suite.Allow) > 0 {
		request.Egress = new(proto.Allow(r.suite.Allow...))
	}
	return request
}

func remove(ctx context.Context, s *carrel.Session) {
	_ = s.Delete(context.WithoutCancel(ctx)) // The sweep tries again.
}

// prepared is a task's set-up, which is done once for all its trials.
type prepared struct {
	task *Task

	mu   sync.Mutex
	left int
	from *start
	err  error
}

// start is what each trial begins as.
type start struct {
	task     *Task
	snapshot string
	info     proto.Session
	kept     map[string]string
}

// get returns the task's starting point. The first call sets it up, and later calls share its result or its error.
func (p *prepared) get(ctx context.Context, r *stager) (*start, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return p.from, p.err
	}
	for attempt := 0; attempt < attempts && p.from == nil && ctx.Err() == nil; attempt++ {
		p.from, p.err = r.setUp(ctx, p.task)
	}
	return p.from, cmp.Or(p.err, context.Cause(ctx))
}

// forgetFailure has the next call of get try again.
func (p *prepared) forgetFailure() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = nil
}

func (p *prepared) release(ctx context.Context, r *stager) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.left--
	if p.left == 0 && p.from != nil {
		_ = r.client.DeleteSnapshot(ctx, p.from.snapshot) // The sweep tries again.
	}
}

func (r *stager) setUp(ctx context.Context, t *Task) (*start, error) {
	request := r.request(lasting(time.Duration(len(t.Config)) * stepTimeout))
	request.Image = t.Image
	request.Width = r.suite.Width
	request.Height = r.suite.Height
	request.Shape = proto.Shape{CPUs: r.suite.CPUs, MemoryMB: r.suite.MemoryMB}
	session, err := r.client.Create(ctx, request)
	if err != nil {
		return nil, err
	}
	defer remove(ctx, session)
	s := &stage{Session: session, client: r.client, suite: r.suite, task: t, kept: map[string]string{}}
	if s.info, err = s.Info(ctx); err != nil {
		return nil, err
	}
	if err := s.setUp(ctx); err != nil {
		return nil, err
	}
	return r.save(ctx, s)
}

// save makes a starting point of a stage as it is now.
func (r *stager) save(ctx context.Context, s *stage) (*start, error) {
	snapshot, err := s.SnapshotWith(ctx, proto.CreateSnapshot{Name: r.snapshotName(), Durable: new(false)})
	if err != nil {
		return nil, err
	}
	return &start{s.task, snapshot.ID, s.info, maps.Clone(s.kept)}, nil
}

// open starts a session for an agent. A headless one is never recorded.
func (r *stager) open(ctx context.Context, from *start, life proto.Lifetime, record bool) (*stage, error) {
	request := r.request(life)
	request.Snapshot = from.snapshot
	for _, name := range r.suite.Secrets {
		request.Secrets = append(request.Secrets, proto.SecretGrant{Name: name})
	}
	request.Record = record && from.info.Width > 0
	session, err := r.client.Create(ctx, request)
	if err != nil {
		return nil, err
	}
	return &stage{session, r.client, r.suite, from.task, from.info, maps.Clone(from.kept)}, nil
}

// agentToken makes the token with which an agent works in a session. A lifetime of 0 is the default.
func (r *stager) agentToken(ctx context.Context, session string, lifetime time.Duration) (proto.Token, error) {
	return r.client.CreateToken(ctx, proto.CreateToken{
		Name:       agentName,
		Session:    session,
		Scopes:     slices.Concat(defaultScopes, r.suite.Scopes),
		TTLSeconds: int(lifetime.Seconds()),
	})
}
