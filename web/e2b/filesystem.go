package e2b

import (
	"cmp"
	"context"
	"io/fs"
	"path"
	"strconv"

	"connectrpc.com/connect"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const filesystemService = "/filesystem.Filesystem/"

// filesOf is a sandbox's files as one of its users has them.
type filesOf struct {
	*desktop.Handle
	resolve func(path string) string
}

func asUser(h *desktop.Handle, user string) (filesOf, error) {
	switch user {
	case "", "user":
		return filesOf{h, h.Resolve}, nil
	case "root":
		return filesOf{h.AsRoot(), guest.User{Home: "/root", Dir: "/root"}.Resolve}, nil
	}
	return filesOf{}, notServed("files as anyone but user and root")
}

// target is what the calls about files take.
type target struct {
	Path, Source, Destination string
	Depth                     int
	Recursive, IncludeEntry   bool
}

var (
	fileTypes = map[string]string{proto.TypeFolder: "FILE_TYPE_DIRECTORY", proto.TypeSymlink: "FILE_TYPE_SYMLINK"}
	fileModes = map[string]fs.FileMode{proto.TypeFolder: fs.ModeDir, proto.TypeSymlink: fs.ModeSymlink}
	accounts  = map[int]string{0: "root", 1000: "user"}
)

func entryOf(f proto.File) object {
	bits, _ := strconv.ParseUint(f.Mode, 8, 32) // A guest that gives none has none shown.
	permissions := fs.FileMode(bits).Perm()
	entry := object{
		"name":         f.Name,
		"path":         f.Path,
		"type":         cmp.Or(fileTypes[f.Type], "FILE_TYPE_FILE"),
		"size":         f.Size,
		"modifiedTime": f.ModifiedAt,
		"mode":         uint32(permissions),
		"permissions":  (fileModes[f.Type] | permissions).String(),
		"owner":        cmp.Or(accounts[f.UID], strconv.Itoa(f.UID)),
		"group":        cmp.Or(accounts[f.GID], strconv.Itoa(f.GID)),
	}
	if f.Target != "" {
		entry["symlinkTarget"] = f.Target
	}
	return withMetadata(entry, f)
}

// entryOf gives a symlink the type and the mode of what it leads to, and that as an absolute path.
func (f filesOf) entryOf(ctx context.Context, file proto.File) object {
	const mostLinks = 40
	entry := entryOf(file)
	for range mostLinks {
		if file.Type != proto.TypeSymlink {
			break
		}
		target := file.Target
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(file.Path), target)
		}
		var err error
		if file, err = f.Stat(ctx, target); err != nil {
			return entry // It is broken, or the policy hides where it leads.
		}
		led := entryOf(file)
		entry["symlinkTarget"], entry["type"], entry["mode"] = file.Path, led["type"], led["mode"]
	}
	return entry
}

func (f filesOf) withEntry(ctx context.Context, file proto.File, err error) (object, error) {
	if err != nil {
		return nil, err
	}
	return object{"entry": f.entryOf(ctx, file)}, nil
}

func (d *door) routeFilesystem() {
	onFiles := func(name string, run func(ctx context.Context, f filesOf, in *target) (object, error)) {
		unary(d, filesystemService+name, func(ctx context.Context, c call, in *target) (object, error) {
			f, err := asUser(c.Handle, c.user())
			if err != nil {
				return nil, err
			}
			return run(ctx, f, in)
		})
	}
	onFiles("Stat", func(ctx context.Context, f filesOf, in *target) (object, error) {
		file, err := f.Stat(ctx, f.resolve(in.Path))
		return f.withEntry(ctx, file, err)
	})
	onFiles("MakeDir", func(ctx context.Context, f filesOf, in *target) (object, error) {
		if found, err := f.Stat(ctx, f.resolve(in.Path)); err == nil && found.Type == proto.TypeFolder {
			return nil, connect.NewError(connect.CodeAlreadyExists, fs.ErrExist)
		}
		file, err := f.Mkdir(ctx, f.resolve(in.Path))
		return f.withEntry(ctx, file, err)
	})
	onFiles("Move", func(ctx context.Context, f filesOf, in *target) (object, error) {
		if in.Source == "" || in.Destination == "" {
			return nil, errNoPath
		}
		move := proto.MoveFile{From: f.resolve(in.Source), To: f.resolve(in.Destination), Overwrite: true}
		file, err := f.Move(ctx, move)
		return f.withEntry(ctx, file, err)
	})
	onFiles("Remove", func(ctx context.Context, f filesOf, in *target) (object, error) {
		// An empty path would be the home folder.
		if in.Path == "" {
			return nil, errNoPath
		}
		if err := f.Remove(ctx, f.resolve(in.Path), true); proto.CodeOf(err) != proto.NotFound || !f.Usable() {
			return nil, err
		}
		return nil, nil
	})
	onFiles("ListDir", func(ctx context.Context, f filesOf, in *target) (object, error) {
		entries := []object{}
		err := f.Walk(ctx, f.resolve(in.Path), in.Depth, func(file proto.File, _ int) {
			entries = append(entries, f.entryOf(ctx, file))
		})
		return object{"entries": entries}, err
	})
}

var errNoPath = proto.Errorf(proto.Invalid, "a path is required")
