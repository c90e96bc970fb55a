package desktop

import (
	"context"
	"strings"

	"github.com/carrel-vm/carrel/images"
)

// The kinds of record that hold on all the nodes of a fleet. They, their keys and their values are stored formats.
const (
	TokenKind  = "token"
	LinkKind   = "link"
	TenantKind = "tenant"
	SecretKind = "secret"
	ImageKind  = "image"
)

// Appliers has, for each kind of record, what makes a change to this server's own copy. A nil value deletes.
func (c *Core) Appliers() map[string]func(key string, value []byte) error {
	return map[string]func(string, []byte) error{
		TokenKind:  c.Pipeline.Keys.Tokens.Import,
		LinkKind:   c.Pipeline.Keys.Links.Import,
		TenantKind: c.Pipeline.ApplyTenant,
		SecretKind: func(place string, value []byte) error { return c.Vault.Put(context.Background(), place, value) },
		ImageKind:  c.applyImage,
	}
}

// ImageKey is the key of an image's record.
func ImageKey(tenant, name string) string { return tenant + "/" + name }

func (c *Core) applyImage(key string, value []byte) error {
	tenant, name, _ := strings.Cut(key, "/")
	library := c.Library.For(tenant)
	old, _ := library.Get(name) // If there is none, there is nothing to erase.
	if err := replaceImage(library, name, value); err != nil || old.Source == nil {
		return err
	}
	// A purge finds a session's data by the images' records, so the files must not outlast the record.
	if _, err := c.Eraser.EraseImage(old); err != nil {
		c.Log.Warn("the files of a saved image could not be removed", "image", name, "error", err)
	}
	return nil
}

func replaceImage(library *images.Library, name string, value []byte) error {
	if value == nil {
		return library.Forget(name)
	}
	image, err := images.Decode(value, name)
	if err != nil {
		return err
	}
	return library.Put(image)
}
