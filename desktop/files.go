package desktop

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/desktop/vm/instance"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// fileRequest is for an operation on one path. more are optional arguments.
func (h *Handle) fileRequest(op *ops.Op, path string, more journal.Args) auth.Request {
	r := h.request(op, proto.Merge(journal.Args{"path": path}, more))
	r.Facts = policy.Facts{Paths: []string{path}, Deep: op.Is(ops.Deep) && more["recursive"] != false}
	return r
}

// onPath is inGuest for a request that fileRequest has made.
func (h *Handle) onPath(ctx context.Context, r auth.Request, work func(*agent.Client, guest.FileArgs) error) error {
	path := r.Facts.Paths[0]
	if err := proto.CheckPath("path", path); err != nil {
		return err
	}
	target := guest.FileArgs{Path: []byte(path), AsRoot: h.asRoot}
	return h.inGuest(ctx, r, func(inst *instance.Instance) error { return work(inst.Agent, target) })
}

// AsRoot is a handle whose new files and folders are root's.
func (h *Handle) AsRoot() *Handle { return &Handle{Caller: h.Caller, session: h.session, asRoot: true} }

// Resolve makes a path absolute, as the operations on files do.
func (h *Handle) Resolve(path string) string { return h.session.Record().User().Resolve(path) }

// ReadFile copies a file to w.
func (h *Handle) ReadFile(ctx context.Context, path string, w io.Writer) error {
	return h.download(ctx, ops.FileRead, guest.OpRead, path, w)
}

// ReadFolder writes a folder's contents to w as a tar archive.
func (h *Handle) ReadFolder(ctx context.Context, path string, w io.Writer) error {
	return h.download(ctx, ops.FilePack, guest.OpPack, path, w)
}

func (h *Handle) download(ctx context.Context, op *ops.Op, call guest.Op, path string, w io.Writer) error {
	// No honest download is larger than the disk, the memory and the image, which may unpack to several times its size.
	rec := h.session.Record()
	limit := int64(rec.DiskMB+rec.MemoryMB)<<20 + 8*rec.Stacks.Root.Size
	return h.onPath(ctx, h.fileRequest(op, path, nil), func(client *agent.Client, target guest.FileArgs) error {
		return client.Download(ctx, call, target, w, limit)
	})
}

// Upload is data on its way to a guest.
type Upload struct {
	Data io.Reader
	// Length is -1 if it is not known.
	Length int64
	// Mode is optional, and for a single file.
	Mode *uint32
}

// WriteFile puts a whole file at path, making its parent folders, or leaves path as it was.
func (h *Handle) WriteFile(ctx context.Context, path string, upload Upload) (proto.File, error) {
	if strings.HasSuffix(path, "/") {
		return proto.File{}, proto.Errorf(proto.Invalid,
			"path %s ends with a slash; give the file's name too", proto.Quote(path))
	}
	return h.upload(ctx, ops.FileWrite, guest.OpWrite, path, upload)
}

// WriteFolder lays a tar archive over a folder, once all of it has arrived.
func (h *Handle) WriteFolder(ctx context.Context, path string, upload Upload) (proto.File, error) {
	return h.upload(ctx, ops.FileUnpack, guest.OpUnpack, path, upload)
}

func (h *Handle) upload(
	ctx context.Context,
	op *ops.Op,
	call guest.Op,
	path string,
	upload Upload,
) (file proto.File, err error) {
	if diskMB := h.session.Record().DiskMB; upload.Length > int64(diskMB)<<20 {
		return file, proto.Errorf(proto.TooLarge,
			"%d bytes are past the limit of the session's disk, %d MiB; disk_mb sets it", upload.Length, diskMB)
	}
	r := h.fileRequest(op, path, journal.Args{"length": upload.Length})
	err = h.onPath(ctx, r, func(client *agent.Client, target guest.FileArgs) (err error) {
		target.Mode = upload.Mode
		file, err = client.Upload(ctx, call, target, upload.Data)
		return err
	})
	return file, err
}

// Stat describes a path.
func (h *Handle) Stat(ctx context.Context, path string) (proto.File, error) {
	return h.describePath(ctx, ops.FileStat, guest.OpStat, path)
}

// Mkdir makes a folder and its parents.
func (h *Handle) Mkdir(ctx context.Context, path string) (proto.File, error) {
	return h.describePath(ctx, ops.FileMkdir, guest.OpMkdir, path)
}

func (h *Handle) describePath(
	ctx context.Context,
	op *ops.Op,
	call guest.Op,
	path string,
) (file proto.File, err error) {
	err = h.onPath(ctx, h.fileRequest(op, path, nil), func(client *agent.Client, target guest.FileArgs) (err error) {
		file, err = client.File(ctx, call, target)
		return err
	})
	return file, err
}

// SetAttributes changes some of a file's attributes. A nil value removes one.
func (h *Handle) SetAttributes(ctx context.Context, path string, changes map[string]*string) (file proto.File, err error) {
	r := h.fileRequest(ops.FileWrite, path, journal.Args{"attributes": slices.Sorted(maps.Keys(changes))})
	err = h.onPath(ctx, r, func(client *agent.Client, target guest.FileArgs) (err error) {
		target.Attributes = changes
		file, err = client.File(ctx, guest.OpSetAttributes, target)
		return err
	})
	return file, err
}

// Move renames a file or folder.
func (h *Handle) Move(ctx context.Context, move proto.MoveFile) (file proto.File, err error) {
	if err := cmp.Or(proto.CheckPath("from", move.From), proto.CheckPath("to", move.To)); err != nil {
		return file, err
	}
	r := h.fileRequest(ops.FileMove, move.From, journal.Args{"to": move.To})
	r.Facts.Paths = append(r.Facts.Paths, move.To)
	err = h.onPath(ctx, r, func(client *agent.Client, target guest.FileArgs) (err error) {
		target.To, target.Overwrite = []byte(move.To), move.Overwrite
		file, err = client.File(ctx, guest.OpMove, target)
		return err
	})
	return file, err
}

// List returns a page of a folder.
func (h *Handle) List(ctx context.Context, path string, page paging.Page) (list proto.FileList, _ error) {
	size, err := page.Size()
	if err != nil {
		return list, err
	}
	r := h.fileRequest(ops.FileList, path, nil)
	err = h.onPath(ctx, r, func(client *agent.Client, target guest.FileArgs) (err error) {
		target.After, target.Limit = page.After, size
		list, err = client.List(ctx, target)
		return err
	})
	return list, err
}

// Walk is paging.WalkFiles over the session's files.
func (h *Handle) Walk(ctx context.Context, path string, levels int, visit func(file proto.File, level int)) error {
	list := func(folder string, page paging.Page) (proto.FileList, error) { return h.List(ctx, folder, page) }
	return paging.WalkFiles(list, path, levels, visit)
}

// Remove deletes a path; a folder that is not empty only if recursive.
func (h *Handle) Remove(ctx context.Context, path string, recursive bool) error {
	r := h.fileRequest(ops.FileRemove, path, journal.Args{"recursive": recursive})
	return h.onPath(ctx, r, func(client *agent.Client, target guest.FileArgs) error {
		target.Recursive = recursive
		return client.Remove(ctx, target)
	})
}

// WatchFiles reports changes to a file, or in a folder, until ctx ends or the policy comes to deny it.
func (h *Handle) WatchFiles(
	ctx context.Context,
	path string,
	recursive bool,
	report func(proto.FileEvent) error,
) error {
	r := h.fileRequest(ops.FileWatch, path, journal.Args{"recursive": recursive})
	ctx, done := h.auth.WhileAllowed(ctx, r)
	defer done()
	return h.onPath(ctx, r, func(client *agent.Client, target guest.FileArgs) error {
		target.Recursive = recursive
		return client.Watch(ctx, target, report)
	})
}
