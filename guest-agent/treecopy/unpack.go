package treecopy

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Unpack makes under root what Pack wrote. It trusts the stream.
func Unpack(from io.Reader, root string) error {
	decoder := gob.NewDecoder(from)
	// Folders get their attributes last. What is made in one would change its time, and inherit its default ACL.
	var folders []entry
	for {
		var e entry
		if err := decoder.Decode(&e); err != nil {
			return fmt.Errorf("read the next file: %w", err)
		}
		if e.Path == "" {
			break
		}
		if err := create(decoder, root, e); err != nil {
			return fmt.Errorf("make %.200s: %w", e.Path, err)
		}
		if e.is(unix.S_IFDIR) {
			folders = append(folders, e)
		}
	}
	for _, e := range slices.Backward(folders) {
		if err := setAttributes(filepath.Join(root, e.Path), e); err != nil {
			return fmt.Errorf("make %.200s: %w", e.Path, err)
		}
	}
	return nil
}

func create(decoder *gob.Decoder, root string, e entry) (err error) {
	path := filepath.Join(root, e.Path)
	switch {
	case e.SameAs != "":
		return os.Link(filepath.Join(root, e.SameAs), path)
	case e.is(unix.S_IFDIR):
		return os.Mkdir(path, 0o700)
	case e.is(unix.S_IFLNK):
		err = os.Symlink(e.Target, path)
	case e.is(unix.S_IFREG):
		err = writeContent(decoder, path, e.Size)
	default:
		err = unix.Mknod(path, e.Mode, int(e.Device))
	}
	if err != nil {
		return err
	}
	return setAttributes(path, e)
}

func writeContent(decoder *gob.Decoder, path string, size int64) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for next := (piece{}); ; {
		next = piece{Data: next.Data[:0]} // The decoder leaves alone a field that was sent empty.
		if err := decoder.Decode(&next); err != nil {
			return err
		}
		if len(next.Data) == 0 {
			return file.Truncate(size)
		}
		if _, err := file.WriteAt(next.Data, next.Offset); err != nil {
			return err
		}
	}
}

// setAttributes sets the owner first, since that clears the setuid bit and file capabilities.
func setAttributes(path string, e entry) error {
	if err := os.Lchown(path, int(e.UID), int(e.GID)); err != nil {
		return err
	}
	for name, value := range e.Attributes {
		if err := unix.Lsetxattr(path, name, value, 0); err != nil {
			return fmt.Errorf("set attribute %q: %w", name, err)
		}
	}
	if !e.is(unix.S_IFLNK) {
		if err := unix.Chmod(path, e.Mode&^unix.S_IFMT); err != nil {
			return err
		}
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{e.Accessed, e.Modified}, unix.AT_SYMLINK_NOFOLLOW)
}
