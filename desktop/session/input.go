package session

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/action"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

// Memory is what the session keeps from one batch of actions to the next.
func (s *Session) Memory() *action.Memory { return &s.memory }

// SharedClient owns what clients with no connection of their own leave held. That is released after a time without
// input.
func (s *Session) SharedClient() *action.InputClient { return s.sharedClient }

// LockInput waits for the keyboard and the pointer, which one batch has at a time.
func (s *Session) LockInput(ctx context.Context) (unlock func(), err error) {
	if err := s.input.Acquire(ctx); err != nil {
		return nil, err
	}
	return func() {
		if s.memory.Held.By(s.sharedClient) {
			s.After("held", proto.Milliseconds(s.m.Host.Limits.HeldKeysMS), func() { s.Release(s.m.ctx(), s.sharedClient) })
		}
		s.input.Release()
	}, nil
}

// Release lets go of all that only one client holds. It does not wake a paused session, whose guest is told what is
// still held when it resumes.
func (s *Session) Release(ctx context.Context, client *action.InputClient) {
	if !s.memory.Held.By(client) || s.input.Acquire(ctx) != nil {
		return
	}
	defer s.input.Release()
	releases := s.memory.Held.Drop(client)
	inst, err := s.beginUse(ctx, Locked.errNotRunning)
	if err != nil {
		return
	}
	defer s.endUse()
	// The server is the actor: the client has gone, and its link may have expired.
	args := map[string]any{"count": len(releases), "for": client.Actor}
	err = s.supervisor.Audit(ctx, ops.Release, args, func() error { return inst.Agent.Input(ctx, releases) })
	s.Warn("releasing keys", err)
}

// releaseAll lets go of whatever anyone holds.
func (s *Session) releaseAll(ctx context.Context) {
	for _, client := range s.memory.Held.Clients() {
		s.Release(ctx, client)
	}
}
