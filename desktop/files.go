package desktop

import (
	"cmp"
	"context"
	"io"
	"maps"
	"strings"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/auth/policy"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const maxPath = 4096

func checkPath(field, path string) error {
	switch {
	case path == "":
		return proto.Errorf(proto.Invalid, "%s is required", field)
	case strings.ContainsRune(path, 0):
		return proto.Errorf(proto.Invalid, "%s %s holds a NUL character", field, proto.Quote(path))
	case len(path) > maxPath:
		return proto.Errorf(proto.Invalid, "%s is past Linux's limit of %d bytes", field, maxPath)
	}
	return nil
}

// fileOps has the operation that each of the guest's calls on files is.
var fileOps = map[guest.Op]*ops.Op{
	guest.OpRead: ops.FileRead, guest.OpWrite: ops.FileWrite, guest.OpPack: ops.FilePack, guest.OpUnpack: ops.FileUnpack,
	guest.OpStat: ops.FileStat, guest.OpList: ops.FileList, guest.OpMkdir: ops.FileMkdir, guest.OpMove: ops.FileMove,
	guest.OpRemove: ops.FileRemove, guest.OpWatch: ops.FileWatch,
}

// onPath is inGuest for an operation on one path. more is optional.
func (h *Handle) onPath(ctx context.Context, op guest.Op, path string, more args, work func(*instance, guest.FileArgs) error) error {
	if err := checkPath("path", path); err != nil {
		return err
	}
	target := guest.FileArgs{Path: []byte(path), AsRoot: h.asRoot}
	return h.inGuest(ctx, h.pathOp(op, path, more), func(inst *instance) error { return work(inst, target) })
}

func (h *Handle) pathOp(op guest.Op, path string, more args) operation {
	entry := args{"path": path}
	maps.Copy(entry, more)
	described := h.op(fileOps[op], entry)
	described.facts = policy.Facts{Paths: []string{path}, Deep: described.kind.Is(ops.Deep) && more["recursive"] != false}
	if to, moves := more["to"].(string); moves {
		described.facts.Paths = append(described.facts.Paths, to)
	}
	return described
}

// AsRoot is a handle whose new files and folders are root's.
func (h *Handle) AsRoot() *Handle {
	caller := *h.Caller
	caller.asRoot = true
	return &Handle{&caller, h.session}
}

// Resolve makes a path absolute, as the operations on files do.
func (h *Handle) Resolve(path string) string { return h.session.user().Resolve(path) }

// ReadFile copies a file to w.
func (h *Handle) ReadFile(ctx context.Context, path string, w io.Writer) error {
	return h.download(ctx, guest.OpRead, path, w)
}

// ReadFolder writes a folder's contents to w as a tar archive.
func (h *Handle) ReadFolder(ctx context.Context, path string, w io.Writer) error {
	return h.download(ctx, guest.OpPack, path, w)
}

func (h *Handle) download(ctx context.Context, op guest.Op, path string, w io.Writer) error {
	// No honest download is larger than the disk, the memory and the image, which may unpack to several times its size.
	rec := h.session.record()
	limit := int64(rec.DiskMB+rec.MemoryMB)<<20 + 8*rec.Stacks.Root.Size
	return h.onPath(ctx, op, path, nil, func(inst *instance, target guest.FileArgs) error {
		return inst.agent.Download(ctx, op, target, w, limit)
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
		return proto.File{}, proto.Errorf(proto.Invalid, "path %s ends with a slash; give the file's name too", proto.Quote(path))
	}
	return h.upload(ctx, guest.OpWrite, path, upload)
}

// WriteFolder lays a tar archive over a folder, once all of it has arrived.
func (h *Handle) WriteFolder(ctx context.Context, path string, upload Upload) (proto.File, error) {
	return h.upload(ctx, guest.OpUnpack, path, upload)
}

func (h *Handle) upload(ctx context.Context, op guest.Op, path string, upload Upload) (file proto.File, err error) {
	if diskMB := h.session.record().DiskMB; upload.Length > int64(diskMB)<<20 {
		return file, proto.Errorf(proto.TooLarge, "%d bytes are past the limit of the session's disk, %d MiB; disk_mb sets it", upload.Length, diskMB)
	}
	err = h.onPath(ctx, op, path, args{"length": upload.Length}, func(inst *instance, target guest.FileArgs) error {
		target.Mode = upload.Mode
		file, err = inst.agent.Upload(ctx, op, target, upload.Data)
		return err
	})
	return file, err
}

// Stat describes a path.
func (h *Handle) Stat(ctx context.Context, path string) (proto.File, error) {
	return h.describePath(ctx, guest.OpStat, path)
}

// Mkdir makes a folder and its parents.
func (h *Handle) Mkdir(ctx context.Context, path string) (proto.File, error) {
	return h.describePath(ctx, guest.OpMkdir, path)
}

func (h *Handle) describePath(ctx context.Context, op guest.Op, path string) (file proto.File, err error) {
	err = h.onPath(ctx, op, path, nil, func(inst *instance, target guest.FileArgs) error {
		file, err = inst.agent.File(ctx, op, target)
		return err
	})
	return file, err
}

// Move renames a file or folder.
func (h *Handle) Move(ctx context.Context, move proto.MoveFile) (file proto.File, err error) {
	if err := cmp.Or(checkPath("from", move.From), checkPath("to", move.To)); err != nil {
		return file, err
	}
	err = h.onPath(ctx, guest.OpMove, move.From, args{"to": move.To}, func(inst *instance, target guest.FileArgs) error {
		target.To, target.Overwrite = []byte(move.To), move.Overwrite
		file, err = inst.agent.File(ctx, guest.OpMove, target)
		return err
	})
	return file, err
}

// List returns a page of a folder.
func (h *Handle) List(ctx context.Context, path string, page Page) (list proto.FileList, err error) {
	limit, err := page.limit()
	if err != nil {
		return list, err
	}
	err = h.onPath(ctx, guest.OpList, path, nil, func(inst *instance, target guest.FileArgs) error {
		target.After, target.Limit = page.After, limit
		list, err = inst.agent.List(ctx, target)
		return err
	})
	return list, err
}

// maxWalked bounds the entries of a walk.
const maxWalked = 100_000

// Walk visits what is below a folder, to so many levels, each folder before its contents. It follows no link. The first level is 1.
func (h *Handle) Walk(ctx context.Context, path string, levels int, visit func(file proto.File, level int)) error {
	room := maxWalked
	var walk func(folder string, level int) error
	walk = func(folder string, level int) error {
		for after, more := "", true; more; {
			list, err := h.List(ctx, folder, Page{After: after})
			if level > 1 && proto.CodeOf(err) == proto.NotFound {
				return nil
			} else if room -= max(1, len(list.Files)); err == nil && room < 0 {
				err = proto.Errorf(proto.TooLarge, "%s has more than the limit of %d entries below it", proto.Quote(path), maxWalked)
			}
			for i := 0; i < len(list.Files) && err == nil; i++ {
				file := list.Files[i]
				if visit(file, level); file.Type == proto.TypeFolder && level < levels {
					err = walk(cmp.Or(string(file.PathBytes), file.Path), level+1)
				}
			}
			if after, more = list.Next, list.Next != ""; err != nil {
				return err
			}
		}
		return nil
	}
	return walk(path, 1)
}

// Remove deletes a path; a folder that is not empty only if recursive.
func (h *Handle) Remove(ctx context.Context, path string, recursive bool) error {
	return h.onPath(ctx, guest.OpRemove, path, args{"recursive": recursive}, func(inst *instance, target guest.FileArgs) error {
		target.Recursive = recursive
		return inst.agent.Remove(ctx, target)
	})
}

// WatchFiles reports changes to a file, or in a folder, until ctx ends or the policy comes to deny it.
func (h *Handle) WatchFiles(ctx context.Context, path string, recursive bool, report func(proto.FileEvent) error) error {
	more := args{"recursive": recursive}
	ctx, done := h.whileAllowed(ctx, h.pathOp(guest.OpWatch, path, more))
	defer done()
	return h.onPath(ctx, guest.OpWatch, path, more, func(inst *instance, target guest.FileArgs) error {
		target.Recursive = recursive
		return inst.agent.Watch(ctx, target, report)
	})
}

// user says where the session's relative paths lead.
func (s *session) user() guest.User { return *cmp.Or(s.record().Stacks.Start.User, &guest.User{}) }
