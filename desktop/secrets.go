package desktop

import (
	"context"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/egress/secrets"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/proto"
)

func secretRequest(op *ops.Op, name string) auth.Request {
	return auth.Request{Op: op, Args: journal.Args{"secret": journal.Shorten(name)}}
}

// SetSecret stores a secret.
func (c *Caller) SetSecret(ctx context.Context, name string, request proto.SetSecret) (secret proto.Secret, err error) {
	tenant := c.auth.Tenant()
	err = c.auth.Run(ctx, secretRequest(ops.SecretSet, name), func() (err error) {
		var sealed []byte
		if secret, sealed, err = c.core.Vault.Seal(tenant, name, request); err != nil {
			return err
		}
		return c.core.seams.Records.Put(ctx, SecretKind, secrets.Place(tenant, name), sealed)
	})
	return secret, err
}

// DeleteSecret removes a secret, from the sessions that have it too.
func (c *Caller) DeleteSecret(ctx context.Context, name string) error {
	tenant := c.auth.Tenant()
	return c.auth.Run(ctx, secretRequest(ops.SecretDelete, name), func() error {
		if _, err := c.core.Vault.Get(tenant, name); err != nil {
			return err
		}
		return c.core.seams.Records.Put(ctx, SecretKind, secrets.Place(tenant, name), nil)
	})
}

// Secrets describes the secrets, without their values.
func (c *Caller) Secrets(ctx context.Context) (proto.SecretList, error) {
	if err := c.auth.Check(ctx, auth.Request{Op: ops.SecretList}); err != nil {
		return proto.SecretList{}, err
	}
	return proto.SecretList{Secrets: c.core.Vault.List(c.auth.Tenant())}, nil
}

// checkMayType refuses a secret that the caller cannot have typed.
func (h *Handle) checkMayType(ctx context.Context, name string) error {
	// The holder of a viewer's link may type, and could read what appears.
	if err := h.auth.Check(ctx, h.request(ops.SecretUse, journal.Args{"secret": journal.Shorten(name)})); err != nil {
		return err
	}
	_, err := h.secretText(name)
	return err
}

// secretText is what typing a secret enters now.
func (h *Handle) secretText(name string) (string, error) {
	rec := h.session.Record()
	if !slices.ContainsFunc(rec.Secrets, func(grant proto.SecretGrant) bool { return grant.Name == name }) {
		return "", proto.Errorf(proto.Denied,
			"session %s was not given the secret %s; list it in secrets when the session is made", rec.ID, proto.Quote(name))
	}
	secret, err := h.core.Vault.Get(rec.Tenant, name)
	if err != nil {
		return "", err
	}
	return secret.Typed(time.Now())
}
