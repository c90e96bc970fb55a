package sshserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pkg/sftp"

	"github.com/carrel-vm/carrel/proto"
)

// files serves SFTP, which scp uses too, by the API's operations on files. What those lack is done by a command.
type files struct {
	server
	ctx context.Context
	// writing has the *localCopy of each path that is open for writing.
	writing sync.Map
}

func (s server) serveFiles(ctx context.Context, channel io.ReadWriter) error {
	home, err := s.session.Stat(ctx, ".")
	if err != nil {
		return err
	}
	f := &files{server: s, ctx: ctx}
	handlers := sftp.Handlers{FileGet: f, FilePut: f, FileCmd: f, FileList: f}
	return sftp.NewRequestServer(unclosed{channel}, handlers, sftp.WithStartDirectory(home.Path)).Serve()
}

// unclosed leaves the channel open for the exit status.
type unclosed struct{ io.ReadWriter }

func (unclosed) Close() error { return nil }

// asStatus gives an error the code by which clients know it.
func asStatus(err error) error {
	switch {
	case err == nil:
		return nil
	case proto.CodeOf(err) == proto.NotFound:
		return sftp.ErrSSHFxNoSuchFile
	case proto.CodeOf(err) == proto.Denied:
		return sftp.ErrSSHFxPermissionDenied
	}
	return err
}

func (f *files) run(argv ...string) error {
	result, err := f.session.Exec(f.ctx, proto.Exec{Argv: argv, User: f.user})
	if err == nil && result.ExitCode != 0 {
		return errors.New(strings.TrimSpace(result.Stderr))
	}
	return asStatus(err)
}

// Filecmd implements sftp.FileCmder.
func (f *files) Filecmd(r *sftp.Request) error {
	switch r.Method {
	case "Setstat":
		if open, isOpen := f.writing.Load(r.Filepath); isOpen {
			return open.(*localCopy).setStat(r)
		}
		return f.setStat(r.Filepath, r.AttrFlags(), r.Attributes())
	case "Rename":
		return asStatus(f.session.Move(f.ctx, proto.MoveFile{From: r.Filepath, To: r.Target}))
	case "Mkdir":
		if _, err := f.session.Stat(f.ctx, r.Filepath); err == nil {
			return fs.ErrExist
		}
		return asStatus(f.session.Mkdir(f.ctx, r.Filepath))
	case "Rmdir", "Remove":
		return asStatus(f.session.Remove(f.ctx, r.Filepath, false))
	case "Symlink":
		return f.run("ln", "-s", "--", r.Filepath, r.Target)
	case "Link":
		return f.run("ln", "--", r.Filepath, r.Target)
	}
	return sftp.ErrSSHFxOpUnsupported
}

// PosixRename implements sftp.PosixRenameFileCmder.
func (f *files) PosixRename(r *sftp.Request) error {
	return asStatus(f.session.Move(f.ctx, proto.MoveFile{From: r.Filepath, To: r.Target, Overwrite: true}))
}

func (f *files) setStat(name string, given sftp.FileAttrFlags, to *sftp.FileStat) (err error) {
	run := func(isGiven bool, argv ...string) {
		if isGiven && err == nil {
			err = f.run(append(argv, "--", name)...)
		}
	}
	run(given.Size, "truncate", "-s", fmt.Sprint(to.Size))
	run(given.UidGid, "chown", fmt.Sprintf("%d:%d", to.UID, to.GID))
	run(given.Permissions, "chmod", fmt.Sprintf("%o", to.Mode&0o7777))
	run(given.Acmodtime, "touch", "-c", "-d", fmt.Sprint("@", to.Mtime))
	return err
}

// Filelist implements sftp.FileLister.
func (f *files) Filelist(r *sftp.Request) (sftp.ListerAt, error) {
	if r.Method == "List" {
		list, err := f.session.List(f.ctx, r.Filepath)
		return listing(list), asStatus(err)
	}
	if open, isOpen := f.writing.Load(r.Filepath); isOpen {
		return open.(*localCopy).describe()
	}
	file, err := f.follow(r.Filepath)
	return listing{file}, asStatus(err)
}

// follow describes what a path leads to.
func (f *files) follow(name string) (proto.File, error) {
	const mostLinks = 40
	for range mostLinks {
		file, err := f.session.Stat(f.ctx, name)
		if err != nil || file.Type != proto.TypeSymlink {
			return file, err
		}
		if name = file.Target; !path.IsAbs(name) {
			name = path.Join(path.Dir(file.Path), name)
		}
	}
	return proto.File{}, errors.New("too many levels of symbolic links")
}

// Lstat implements sftp.LstatFileLister.
func (f *files) Lstat(r *sftp.Request) (sftp.ListerAt, error) {
	file, err := f.session.Stat(f.ctx, r.Filepath)
	return listing{file}, asStatus(err)
}

// Readlink implements sftp.ReadlinkFileLister.
func (f *files) Readlink(name string) (string, error) {
	file, err := f.session.Stat(f.ctx, name)
	if err == nil && file.Type != proto.TypeSymlink {
		return "", fs.ErrInvalid
	}
	return file.Target, asStatus(err)
}

type listing []proto.File

func (l listing) ListAt(page []fs.FileInfo, offset int64) (count int, _ error) {
	for ; count < len(page) && int(offset)+count < len(l); count++ {
		page[count] = fileInfo{l[int(offset)+count]}
	}
	if count < len(page) {
		return count, io.EOF
	}
	return count, nil
}

// fileInfo implements fs.FileInfo and sftp.FileInfoUidGid.
type fileInfo struct{ file proto.File }

func (i fileInfo) Name() string       { return i.file.Name }
func (i fileInfo) Size() int64        { return i.file.Size }
func (i fileInfo) ModTime() time.Time { return i.file.ModifiedAt }
func (i fileInfo) IsDir() bool        { return i.file.Type == proto.TypeFolder }
func (i fileInfo) Sys() any           { return nil }
func (i fileInfo) Uid() uint32        { return uint32(i.file.UID) } //nolint:revive // The library names it.
func (i fileInfo) Gid() uint32        { return uint32(i.file.GID) }

var kinds = map[string]fs.FileMode{proto.TypeFolder: fs.ModeDir, proto.TypeSymlink: fs.ModeSymlink, proto.TypeOther: fs.ModeSocket}

func (i fileInfo) Mode() fs.FileMode {
	bits, _ := strconv.ParseUint(i.file.Mode, 8, 32) // A guest that gives none has none shown.
	return kinds[i.file.Type] | fs.FileMode(bits).Perm()
}
