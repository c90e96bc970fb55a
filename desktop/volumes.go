package desktop

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const maxMounts = 32

func (h *Handle) volumeOp(kind *ops.Op, path string, args args) operation {
	op := h.op(kind, args)
	op.facts = policy.Facts{Paths: []string{path}, Deep: true}
	return op
}

// WriteVolume stores a folder of the session's as the next version of a volume.
func (h *Handle) WriteVolume(ctx context.Context, request proto.WriteVolume) (proto.Volume, error) {
	s, hazards := h.session, []string{proto.HazardExecutable, proto.HazardGitHooks, proto.HazardLinks}
	if err := cmp.Or(proto.CheckName("a volume's name", request.Name), checkPath("path", request.Path)); err != nil {
		return proto.Volume{}, err
	} else if i := slices.IndexFunc(request.Keep, func(k string) bool { return !slices.Contains(hazards, k) }); i >= 0 {
		return proto.Volume{}, proto.Errorf(proto.Invalid, "keep takes %s, and not %s", strings.Join(hazards, ", "), proto.Quote(request.Keep[i]))
	}
	v := volume.Version{Tenant: s.tenant, Volume: proto.Volume{Name: request.Name, Session: s.id, Actor: h.who.Name, Kept: request.Keep}}
	op := h.volumeOp(ops.VolumeWrite, request.Path, args{"volume": request.Name, "path": request.Path, "keep": request.Keep})
	op.result = func() args { return args{"version": v.Version, "dropped": v.DroppedCount} }
	err := h.inGuest(ctx, op, func(inst *instance) (err error) {
		if err := s.checkMayStore(ctx); err != nil {
			return err
		}
		v, err = h.svc.volumes.Add(v, func(w io.Writer) error {
			limited := &limitedWriter{w, int64(h.svc.Config.Limits.VolumeMB) << 20, h.svc.Config.Limits.VolumeMB}
			return inst.agent.Download(ctx, guest.OpPack, guest.FileArgs{Path: []byte(request.Path)}, limited, 2*limited.room+guest.MaxChunk)
		})
		return err
	})
	return v.Volume, err
}

type limitedWriter struct {
	io.Writer
	room    int64
	limitMB int
}

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.room -= int64(len(p)); w.room < 0 {
		return 0, proto.Errorf(proto.TooLarge, "the folder is past a volume's limit of %d MiB; limits.volume_mb sets it", w.limitMB)
	}
	return w.Writer.Write(p)
}

// mount is a request to attach that has been checked.
type mount struct {
	volume.Version
	path, mode string
}

func (s *Service) checkMounts(tenant string, requests ...proto.Mount) (mounts []mount, err error) {
	if len(requests) > maxMounts {
		return nil, proto.Errorf(proto.TooLarge, "%d volumes are past the limit of %d in one request", len(requests), maxMounts)
	}
	for _, r := range requests {
		m := mount{path: cmp.Or(r.Path, r.Name), mode: cmp.Or(r.Mode, proto.MountReadOnly)}
		if m.mode != proto.MountReadOnly && m.mode != proto.MountCopy {
			return nil, proto.Errorf(proto.Invalid, "a volume's mode must be read_only or copy, not %s", proto.Quote(m.mode))
		}
		found, err := s.volumes.Find(tenant, r.Name, r.Version)
		if err = cmp.Or(err, checkPath("path", m.path)); err != nil {
			return nil, err
		}
		m.Version = found[len(found)-1]
		mounts = append(mounts, m)
	}
	return mounts, nil
}

// AttachVolume puts a copy of a version in the session. Nothing that the guest does reaches the version itself.
func (h *Handle) AttachVolume(ctx context.Context, request proto.Mount) (proto.Volume, error) {
	mounts, err := h.svc.checkMounts(h.session.tenant, request)
	if err != nil {
		return proto.Volume{}, cmp.Or(h.look(ctx, ops.VolumeList), err)
	}
	m := mounts[0]
	m.path = h.session.user().Resolve(m.path)
	return m.Volume, h.inGuest(ctx, h.attachOp(m), func(inst *instance) error { return h.session.attach(ctx, inst, m) })
}

func (h *Handle) attachOp(m mount) operation {
	return h.volumeOp(ops.VolumeAttach, m.path, args{"volume": m.Name, "version": m.Version.Version, "path": m.path, "mode": m.mode, "written_by": m.Actor, "written_in": m.Session})
}

func (s *session) attach(ctx context.Context, inst *instance, m mount) error {
	target := guest.FileArgs{Path: []byte(m.path), Recursive: true}
	if _, err := inst.agent.File(ctx, guest.OpStat, target); err == nil {
		return proto.Errorf(proto.Conflict, "%s exists; give the volume another path", proto.Quote(m.path))
	} else if proto.CodeOf(err) != proto.NotFound {
		return err
	} else if err := s.svc.inherit(ctx, s.id, m.Session, m.CreatedAt); err != nil {
		return err
	}
	err := s.svc.volumes.Read(m.Version, func(archive io.Reader) error {
		_, err := inst.agent.Upload(ctx, guest.OpUnpack, target, archive)
		return err
	})
	if err != nil || m.mode == proto.MountCopy {
		return err
	}
	if err := inst.mountReadOnly(ctx, m.path); err != nil {
		_ = inst.agent.Remove(ctx, target) // A guest that cannot do this has failed anyway.
		return fmt.Errorf("make volume %s read-only: %w", m.Version, err)
	}
	return s.noteReadOnly(ctx, inst, m.path)
}

// noteReadOnly puts a mount on record, for later boots of this disk.
func (s *session) noteReadOnly(ctx context.Context, inst *instance, path string) error {
	return s.locked(ctx, func() error {
		if s.inst != inst {
			return proto.Errorf(proto.OutcomeUnknown, "the session was paused, restored or rebooted with this call under way")
		}
		others := slices.DeleteFunc(slices.Clone(inst.stacks.ReadOnly), func(other string) bool { return other == path })
		inst.stacks.ReadOnly = append(others, path)
		note := func(rec *record) { rec.Stacks.ReadOnly = inst.stacks.ReadOnly }
		if s.svc.byID(s.id) == nil {
			note(&s.rec) // It is being created, and has no stored record yet.
			return nil
		}
		return s.save(note)
	})
}

func (i *instance) mountReadOnly(ctx context.Context, path string) error {
	var said boundedOutput
	bind := guest.Exec{ID: "p" + snapshot.NewID(5), Argv: []string{"mount", "-o", "bind,ro", "--", path, path}, User: "root", Timeout: time.Minute}
	return i.agent.Exec(ctx, bind, func(event proto.ProcessEvent) error {
		if said.add(event.Data, 500); event.Exit != nil && event.Exit.ExitCode != 0 {
			return proto.Errorf(proto.GuestFailed, "mount said %q", said.data)
		}
		return nil
	})
}

// remountReadOnly passes over a volume that root in the guest has removed.
func (i *instance) remountReadOnly(ctx context.Context, path string) error {
	err := i.mountReadOnly(ctx, path)
	if err != nil {
		if _, statErr := i.agent.File(ctx, guest.OpStat, guest.FileArgs{Path: []byte(path)}); proto.CodeOf(statErr) == proto.NotFound {
			return nil
		}
	}
	return err
}

// Volumes returns a page of the versions of the tenant's volumes, or of one volume.
func (c *Caller) Volumes(ctx context.Context, name string, page Page) (list proto.VolumeList, err error) {
	if err := c.allow(ctx, operation{kind: ops.VolumeList}); err != nil {
		return list, err
	}
	for _, v := range c.svc.volumes.List(func(v *volume.Version) bool { return v.Tenant == c.tenant() && (name == "" || v.Name == name) }) {
		list.Volumes = append(list.Volumes, v.Volume)
	}
	list.Volumes, list.Next, err = Paginate(list.Volumes, page, func(v proto.Volume) (time.Time, string) { return v.CreatedAt, v.Name })
	return list, err
}

// ReadVolume writes a version, or with 0 the latest, as a tar archive.
func (c *Caller) ReadVolume(ctx context.Context, name string, version int, w io.Writer) error {
	return c.pass(ctx, operation{kind: ops.VolumeRead, args: args{"volume": clip(name), "version": version}}, func() error {
		found, err := c.svc.volumes.Find(c.tenant(), name, version)
		if err != nil {
			return err
		}
		return c.svc.volumes.Read(found[len(found)-1], func(archive io.Reader) error {
			_, err := io.Copy(w, archive)
			return err
		})
	})
}

// DeleteVolume deletes a version, or with 0 all of them.
func (c *Caller) DeleteVolume(ctx context.Context, name string, version int) error {
	return c.pass(ctx, operation{kind: ops.VolumeDelete, args: args{"volume": clip(name), "version": version}}, func() error {
		found, err := c.svc.volumes.Find(c.tenant(), name, version)
		if err != nil {
			return err
		}
		for _, v := range found {
			if err := c.checkMayDestroy(v.Session); err != nil {
				return err
			}
		}
		return c.svc.volumes.Remove(found...)
	})
}
