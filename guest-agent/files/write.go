package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tree"
)

// Owner gets what is made.
type Owner struct{ UID, GID int }

func (o Owner) chown(path string) error { return os.Lchown(path, o.UID, o.GID) }

// Mkdir makes a folder and its parents.
func (o Owner) Mkdir(path string) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && !info.IsDir():
		return proto.Errorf(proto.Conflict, "%q exists and is not a folder", path)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := o.Mkdir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return o.chown(path)
}

// Unpack lays a tar archive over a folder.
func (o Owner) Unpack(path string, r io.Reader) error {
	if err := o.Mkdir(filepath.Dir(path)); err != nil {
		return err
	}
	defer lendSpareProcessor()()
	return tree.Unpack(r, path, (*tree.Owner)(&o))
}

// Move renames a file or folder, making the parents of its new place.
func (o Owner) Move(from, to string, overwrite bool) error {
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	if err := o.Mkdir(filepath.Dir(to)); err != nil {
		return err
	}
	flags := uint(unix.RENAME_NOREPLACE)
	if overwrite {
		flags = 0
	}
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, flags)
	if errors.Is(err, unix.EEXIST) && !overwrite {
		return proto.Errorf(proto.Conflict, "%q exists; set overwrite to replace it", to)
	}
	if err != nil {
		return fmt.Errorf("move %q to %q: %w", from, to, err)
	}
	return nil
}
