package desktop

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress"
	"github.com/carrel-vm/carrel/desktop/egress/rules"
	"github.com/carrel-vm/carrel/desktop/egress/secrets"
	"github.com/carrel-vm/carrel/proto"
)

const maxGrants = 100

// SetSecret stores a secret.
func (c *Caller) SetSecret(ctx context.Context, name string, request proto.SetSecret) (secret proto.Secret, err error) {
	err = c.pass(ctx, operation{kind: ops.SecretSet, args: args{"secret": clip(name)}}, func() error {
		var sealed []byte
		if secret, sealed, err = c.svc.vault.Seal(c.tenant(), name, request); err != nil {
			return err
		}
		return c.svc.put(ctx, secretKind, secrets.Place(c.tenant(), name), sealed, time.Time{})
	})
	return secret, err
}

// DeleteSecret removes a secret, from the sessions that have it too.
func (c *Caller) DeleteSecret(ctx context.Context, name string) error {
	return c.pass(ctx, operation{kind: ops.SecretDelete, args: args{"secret": clip(name)}}, func() error {
		if _, err := c.svc.vault.Get(c.tenant(), name); err != nil {
			return err
		}
		return c.svc.put(ctx, secretKind, secrets.Place(c.tenant(), name), nil, time.Time{})
	})
}

// Secrets describes the secrets, without their values.
func (c *Caller) Secrets(ctx context.Context) (proto.SecretList, error) {
	if err := c.allow(ctx, operation{kind: ops.SecretList}); err != nil {
		return proto.SecretList{}, err
	}
	return proto.SecretList{Secrets: c.svc.vault.List(c.tenant())}, nil
}

// checkGrants refuses a secret that could never be used. It returns the grants with their variables named.
func (s *Service) checkGrants(tenant string, grants []proto.SecretGrant, allowed rules.Set, env map[string]string) ([]proto.SecretGrant, error) {
	if len(grants) > maxGrants {
		return nil, proto.Errorf(proto.TooLarge, "%d secrets are past the limit of %d for a session", len(grants), maxGrants)
	}
	grants, taken := slices.Clone(grants), merged(env, nil)
	for i, grant := range grants {
		secret, err := s.vault.Get(tenant, grant.Name)
		if err != nil {
			return nil, err
		} else if secret.Binding == nil && grant.Env != "" {
			return nil, proto.Errorf(proto.Invalid, "secret %q is typed, and has no placeholder to put in %s", grant.Name, proto.Quote(grant.Env))
		} else if secret.Binding == nil {
			continue
		}
		variable := cmp.Or(grant.Env, strings.NewReplacer(".", "_", "-", "_").Replace(grant.Name))
		if _, clash := taken[variable]; clash {
			return nil, proto.Errorf(proto.Invalid, "the placeholder of secret %q would go in %s, which is set already", grant.Name, proto.Quote(variable))
		}
		if !slices.ContainsFunc(secret.Binding.Hosts, allowed.HasTLSTo) {
			return nil, proto.Errorf(proto.Invalid, "secret %q goes only to %s, over TLS, which the session's egress rules do not allow", grant.Name, strings.Join(secret.Hosts, " or "))
		}
		grants[i].Env, taken[variable] = variable, ""
	}
	return grants, proto.CheckEnv(taken)
}

// env is the environment of the session's programs. The placeholders are not part of the record's, which snapshots keep.
func (s *session) env() map[string]string {
	rec := s.record()
	env := merged(rec.Env, nil)
	for _, grant := range rec.Secrets {
		if grant.Env != "" {
			env[grant.Env] = secrets.Placeholder(grant.Name)
		}
	}
	return env
}

func (s *session) bindings() (bound []egress.Secret) {
	for _, grant := range s.record().Secrets {
		if secret, err := s.svc.vault.Get(s.tenant, grant.Name); err == nil && secret.Binding != nil {
			bound = append(bound, *secret.Binding)
		}
	}
	return bound
}

// checkSecret refuses a secret that the caller cannot have typed.
func (h *Handle) checkSecret(ctx context.Context, name string) error {
	// The holder of a viewer's link may type, and could read what appears.
	if err := h.allow(ctx, h.op(ops.SecretUse, args{"secret": clip(name)})); err != nil {
		return err
	}
	_, err := h.session.secretText(name)
	return err
}

// secretText is what typing a secret enters now.
func (s *session) secretText(name string) (string, error) {
	if !slices.ContainsFunc(s.record().Secrets, func(grant proto.SecretGrant) bool { return grant.Name == name }) {
		return "", proto.Errorf(proto.Denied, "session %s was not given the secret %s; list it in secrets when the session is made", s.id, proto.Quote(name))
	}
	secret, err := s.svc.vault.Get(s.tenant, name)
	if err != nil {
		return "", err
	}
	return secret.Typed(time.Now())
}

func (s *session) typeSecret(ctx context.Context, inst *instance, name string) error {
	text, err := s.secretText(name)
	if err != nil {
		return err
	}
	if err := inst.agent.Type(ctx, text); err != nil {
		// The guest's own words might quote it.
		return proto.Errorf(proto.CodeOf(err), "secret %q was not typed whole", name)
	}
	return nil
}
