package session

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// AttachVolume puts a copy of a version at an absolute path in the guest. Nothing that the guest does reaches the
// version itself.
func (s *Session) AttachVolume(
	ctx context.Context, inst *instance.Instance, version volume.Version, path string, readOnly bool,
) error {
	target := guest.FileArgs{Path: []byte(path), Recursive: true}
	_, err := inst.Agent.File(ctx, guest.OpStat, target)
	if err == nil {
		return proto.Errorf(proto.Conflict, "%s exists; give the volume another path", proto.Quote(path))
	}
	if proto.CodeOf(err) != proto.NotFound {
		return err
	}
	if err := s.Inherit(ctx, version.Session, version.CreatedAt); err != nil {
		return err
	}
	err = s.m.Stores.Volumes.Read(version, func(archive io.Reader) error {
		_, err := inst.Agent.Upload(ctx, guest.OpUnpack, target, archive)
		return err
	})
	if err != nil || !readOnly {
		return err
	}
	if err := inst.MountReadOnly(ctx, path); err != nil {
		_ = inst.Agent.Remove(ctx, target) // A guest that cannot do this has failed anyway.
		return fmt.Errorf("make volume %s read-only: %w", version, err)
	}
	return s.WithLock(ctx, func(l Locked) error { return l.recordReadOnly(inst, path) })
}

// recordReadOnly puts a mount on record, for later boots of this disk.
func (l Locked) recordReadOnly(inst *instance.Instance, path string) error {
	if l.inst != inst {
		return proto.Errorf(proto.OutcomeUnknown, "the session was paused, restored or rebooted with this call under way")
	}
	others := slices.DeleteFunc(slices.Clone(inst.Stacks.ReadOnly), func(other string) bool { return other == path })
	inst.Stacks.ReadOnly = append(others, path)
	change := func(rec *state.Record) { rec.Stacks.ReadOnly = inst.Stacks.ReadOnly }
	if l.m.Get(l.id) == nil {
		l.withFields(func() { change(&l.rec) }) // It is pending, and has no stored record yet.
		return nil
	}
	return l.Save(change)
}
