package desktop

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/secrets"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/proto"
)

// supervisor joins a session to the pipeline, so that neither package imports the other. It implements
// session.Supervisor.
type supervisor struct {
	*auth.Subject
	session *session.Session
	vault   *secrets.Vault
}

func (c *Core) supervise(s *session.Session) session.Supervisor {
	return supervisor{c.Pipeline.NewSubject(s), s, c.Vault}
}

func (s supervisor) GatewayOptions() egress.Options {
	connections := s.Connections()
	return egress.Options{Authorizer: connections, Record: connections.Record, Secrets: s.boundSecrets}
}

// boundSecrets are those that the gateway puts in the session's requests.
func (s supervisor) boundSecrets() []egress.Secret {
	rec := s.session.Record()
	return s.vault.Bindings(rec.Tenant, rec.Secrets)
}

// SubjectOf is what the pipeline keeps of a session.
func SubjectOf(s *session.Session) *auth.Subject { return s.Supervisor().(supervisor).Subject }

// StandingOf is a session as this server has it.
func StandingOf(s *session.Session) auth.Standing {
	return auth.Standing{Record: s.Record(), Used: SubjectOf(s).Account.Own.UsedHere()}
}

// Describe is a session as the API shows it.
func (c *Core) Describe(s *session.Session) proto.Session {
	info := s.Record().Session
	info.Labels = proto.Merge(info.Labels, nil)
	info.Held = c.Pipeline.Queue.Count(s.Tenant(), s.ID())
	return info
}

// subjects implements auth.Sessions.
type subjects struct{ core *Core }

func (all subjects) Subject(id string) *auth.Subject {
	if s := all.core.Sessions.Get(id); s != nil {
		return SubjectOf(s)
	}
	return nil
}

func (all subjects) Subjects() (list []*auth.Subject) {
	for _, s := range all.core.Sessions.All() {
		list = append(list, SubjectOf(s))
	}
	return list
}

func (all subjects) LookUp(id string) (auth.Standing, bool, error) {
	return all.core.seams.Census.LookUp(id)
}

func (all subjects) FetchKey(ctx context.Context, id string) error {
	return all.core.seams.History.FetchKey(ctx, id)
}
