package snapshot

import (
	"cmp"
	"fmt"

	"github.com/carrel-vm/carrel/proto"
)

// Owner is the manifest's tenant. One that cannot be read is the default tenant's, so that someone can delete it.
func (m *Manifest) Owner() string { return cmp.Or(m.Tenant, proto.DefaultTenant) }

// WrapError names the snapshot in an error about loading it. A template has no name to add.
func (m *Manifest) WrapError(err error) error {
	switch {
	case err == nil || m.ID == "":
		return err
	case m.Name != "":
		return fmt.Errorf("snapshot %s (%s): %w", m.ID, proto.Quote(m.Name), err)
	}
	return fmt.Errorf("snapshot %s: %w", m.ID, err)
}

// Describe is the snapshot as the API shows it.
func (e Entry) Describe() proto.Snapshot {
	method := "pages"
	if e.Whole {
		method = "whole"
	}
	return proto.Snapshot{
		ID:        e.ID,
		Name:      e.Name,
		Session:   e.Session,
		Parent:    e.Parent,
		Image:     e.Image,
		Shape:     e.Hardware.Shape,
		SizeBytes: e.OwnBytes,
		FrozenMS:  float64(e.Frozen.Microseconds()) / 1000,
		Method:    method,
		Durable:   e.Durable,
		Error:     proto.AsError(e.Err),
		CreatedAt: e.CreatedAt,
	}
}
