// Package files reads and changes the guest's files for the host. It acts as root, as the guest's user
// could with sudo, and gives what it makes to that user.
package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tree"
)

// Explain gives a file system error its code.
func Explain(err error) error {
	var coded *proto.Error
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	switch {
	case err == nil, errors.As(err, &coded):
		return err
	case is(fs.ErrNotExist):
		return proto.Errorf(proto.NotFound, "%v", err)
	case is(unix.ENOSPC, unix.EFBIG):
		return proto.Errorf(proto.TooLarge, "the session's disk is full; disk_mb sets its limit: %v", err)
	case is(fs.ErrExist, unix.EBUSY):
		return proto.Errorf(proto.Conflict, "%v", err)
	case is(fs.ErrPermission, unix.EROFS):
		return proto.Errorf(proto.Denied, "%v", err)
	case is(unix.ENOTDIR, unix.EISDIR, unix.ENAMETOOLONG, unix.ELOOP, unix.EINVAL, unix.EXDEV):
		return proto.Errorf(proto.Invalid, "%.600s", err)
	}
	return err
}

// Stat describes a path. It does not follow a final symlink.
func Stat(path string) (proto.File, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return proto.File{}, err
	}
	raw := info.Sys().(*syscall.Stat_t)
	file := proto.File{
		Name:       info.Name(),
		Path:       path,
		Type:       proto.TypeOther,
		Size:       info.Size(),
		Mode:       fmt.Sprintf("%04o", raw.Mode&0o7777),
		UID:        int(raw.Uid),
		GID:        int(raw.Gid),
		ModifiedAt: info.ModTime().UTC(),
		Attributes: attributesOf(path),
	}
	if !utf8.ValidString(path) {
		file.PathBytes = []byte(path)
	}
	switch info.Mode().Type() {
	case 0:
		file.Type = proto.TypeFile
	case fs.ModeDir:
		file.Type = proto.TypeFolder
	case fs.ModeSymlink:
		file.Type = proto.TypeSymlink
		file.Target, _ = os.Readlink(path) // Some links under /proc lead nowhere.
	}
	return file, nil
}

// List returns a page of a folder. The cursor is a name, escaped so that JSON can carry any.
func List(path, after string, limit int) (proto.FileList, error) {
	after, err := url.PathUnescape(after)
	if err != nil {
		return proto.FileList{}, proto.Errorf(proto.Invalid, "after must be the next of an earlier page: %v", err)
	}
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return proto.FileList{}, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return proto.FileList{}, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name <= after })
	slices.Sort(names)
	list, size := proto.FileList{Files: []proto.File{}}, 0
	for i, name := range names {
		// JSON can spell a byte with six, and the page must fit in a frame.
		if i == limit || size > 400<<10 {
			list.Next = url.PathEscape(names[i-1])
			break
		}
		if file, err := Stat(filepath.Join(path, name)); err == nil { // It may have gone since.
			list.Files = append(list.Files, file)
			size += 2*len(file.Path) + len(file.Target) + 32
			for name, value := range file.Attributes {
				size += len(name) + len(value)
			}
		}
	}
	return list, nil
}

// Read copies a regular file to w.
func Read(w io.Writer, path string) error {
	// Opening a named pipe would otherwise wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return proto.Errorf(proto.Invalid, "%q is a folder; list it, or get it as an archive", path)
	case !info.Mode().IsRegular():
		return proto.Errorf(proto.Invalid, "%q is a pipe, socket or device, not a file", path)
	}
	_, err = io.CopyBuffer(w, struct{ io.Reader }{file}, make([]byte, min(max(info.Size(), 4096), 128<<10)))
	return err
}

// Pack writes a folder's contents as a tar archive.
func Pack(w io.Writer, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return proto.Errorf(proto.Invalid, "%q is not a folder", path)
	}
	return tree.Pack(w, path)
}

// Remove deletes a path; a folder that is not empty only if recursive.
func Remove(path string, recursive bool) error {
	err := os.Remove(path)
	if !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	if !recursive {
		return proto.Errorf(proto.Conflict, "the folder %q is not empty; set recursive to delete it", path)
	}
	return os.RemoveAll(path)
}
