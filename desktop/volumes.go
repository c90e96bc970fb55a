package desktop

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const maxMounts = 32

func (h *Handle) volumeRequest(op *ops.Op, path string, args journal.Args) auth.Request {
	r := h.request(op, args)
	r.Args["path"] = path
	r.Facts = policy.Facts{Paths: []string{path}, Deep: true}
	return r
}

// WriteVolume stores a folder of the session's as the next version of a volume.
func (h *Handle) WriteVolume(ctx context.Context, request proto.WriteVolume) (proto.Volume, error) {
	if err := request.Check(); err != nil {
		return proto.Volume{}, err
	}
	v := volume.Version{
		Tenant: h.session.Tenant(),
		Volume: proto.Volume{Name: request.Name, Session: h.session.ID(), Actor: h.auth.Who.Name, Kept: request.Keep},
	}
	r := h.volumeRequest(ops.VolumeWrite, request.Path, journal.Args{"volume": request.Name, "keep": request.Keep})
	r.Result = func() journal.Args { return journal.Args{"version": v.Version, "dropped": v.DroppedCount} }
	err := h.inGuest(ctx, r, func(inst *instance.Instance) (err error) {
		if err := h.checkMayStore(ctx); err != nil {
			return err
		}
		limitMB := h.limits().VolumeMB
		folder := guest.FileArgs{Path: []byte(request.Path)}
		v, err = h.core.Stores.Volumes.Add(v, func(w io.Writer) error {
			// The agent's own limit is the looser, so that the error names the setting.
			return inst.Agent.Download(ctx, guest.OpPack, folder, volume.Limit(w, limitMB), 2*int64(limitMB)<<20+guest.MaxChunk)
		})
		return err
	})
	return v.Volume, err
}

// mount is a request to attach that has been checked.
type mount struct {
	version    volume.Version
	path, mode string
}

func (c *Core) checkMounts(tenant string, requests ...proto.Mount) (mounts []mount, _ error) {
	if len(requests) > maxMounts {
		return nil, proto.Errorf(proto.TooLarge,
			"%d volumes are past the limit of %d in one request", len(requests), maxMounts)
	}
	for _, r := range requests {
		path, mode := cmp.Or(r.Path, r.Name), cmp.Or(r.Mode, proto.MountReadOnly)
		if mode != proto.MountReadOnly && mode != proto.MountCopy {
			return nil, proto.Errorf(proto.Invalid, "a volume's mode must be read_only or copy, not %s", proto.Quote(mode))
		}
		found, err := c.Stores.Volumes.Find(tenant, r.Name, r.Version)
		if err != nil {
			return nil, err
		}
		if err := proto.CheckPath("path", path); err != nil {
			return nil, err
		}
		mounts = append(mounts, mount{found[len(found)-1], path, mode})
	}
	return mounts, nil
}

// AttachVolume puts a copy of a version in the session. Nothing that the guest does reaches the version itself.
func (h *Handle) AttachVolume(ctx context.Context, request proto.Mount) (proto.Volume, error) {
	mounts, err := h.core.checkMounts(h.session.Tenant(), request)
	if err != nil {
		return proto.Volume{}, cmp.Or(h.mayRead(ctx, ops.VolumeList), err)
	}
	m := mounts[0]
	m.path = h.Resolve(m.path)
	return m.version.Volume, h.inGuest(ctx, h.attachRequest(m), func(inst *instance.Instance) error {
		return h.attach(ctx, inst, m)
	})
}

func (h *Handle) attachRequest(m mount) auth.Request {
	v := m.version
	return h.volumeRequest(ops.VolumeAttach, m.path, journal.Args{
		"volume": v.Name, "version": v.Version, "mode": m.mode, "written_by": v.Actor, "written_in": v.Session,
	})
}

func (h *Handle) attach(ctx context.Context, inst *instance.Instance, m mount) error {
	return h.session.AttachVolume(ctx, inst, m.version, m.path, m.mode == proto.MountReadOnly)
}

// Volumes returns a page of the versions of the tenant's volumes, or of one volume.
func (c *Caller) Volumes(ctx context.Context, name string, page paging.Page) (list proto.VolumeList, err error) {
	if err := c.auth.Check(ctx, auth.Request{Op: ops.VolumeList}); err != nil {
		return list, err
	}
	var all []proto.Volume
	chosen := func(v *volume.Version) bool { return v.Tenant == c.auth.Tenant() && (name == "" || v.Name == name) }
	for _, v := range c.core.Stores.Volumes.List(chosen) {
		all = append(all, v.Volume)
	}
	list.Volumes, list.Next, err = paging.Cut(all, page, func(v proto.Volume) (time.Time, string) {
		return v.CreatedAt, v.Name
	})
	return list, err
}

// onVersions runs an operation on one version of a volume, or with 0 on all of them.
func (c *Caller) onVersions(
	ctx context.Context,
	op *ops.Op,
	name string,
	version int,
	work func([]volume.Version) error,
) error {
	r := auth.Request{Op: op, Args: journal.Args{"volume": journal.Shorten(name), "version": version}}
	return c.auth.Run(ctx, r, func() error {
		found, err := c.core.Stores.Volumes.Find(c.auth.Tenant(), name, version)
		if err != nil {
			return err
		}
		return work(found)
	})
}

// ReadVolume writes a version, or with 0 the latest, as a tar archive.
func (c *Caller) ReadVolume(ctx context.Context, name string, version int, w io.Writer) error {
	return c.onVersions(ctx, ops.VolumeRead, name, version, func(found []volume.Version) error {
		return c.core.Stores.Volumes.Read(found[len(found)-1], func(archive io.Reader) error {
			_, err := io.Copy(w, archive)
			return err
		})
	})
}

// DeleteVolume deletes a version, or with 0 all of them.
func (c *Caller) DeleteVolume(ctx context.Context, name string, version int) error {
	return c.onVersions(ctx, ops.VolumeDelete, name, version, func(found []volume.Version) error {
		for _, v := range found {
			if err := c.auth.CheckMayDestroy(v.Session); err != nil {
				return err
			}
		}
		return c.core.Stores.Volumes.Remove(found...)
	})
}
