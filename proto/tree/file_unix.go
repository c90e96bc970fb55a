//go:build unix

package tree

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// writeFile makes or replaces a file in the current folder. It uses a bare descriptor: os.File and os.Root would double
// the system calls, which are most of a small file's time.
func (x *extractor) writeFile(base string, mode fs.FileMode, changed time.Time, content io.Reader) (err error) {
	failed := func(err error) error {
		if errno, isSystems := err.(unix.Errno); isSystems { //nolint:errorlint // What is wrapped is the archive's.
			return &fs.PathError{Op: "write", Path: filepath.Join(x.folderName, base), Err: errno}
		}
		return err
	}
	folder := int(x.folderFile.Fd())
	file, err := createAt(folder, base, mode)
	if err != nil {
		return failed(err)
	}
	err = x.fill(file, mode, content)
	if err = errors.Join(failed(err), failed(unix.Close(int(file)))); err != nil {
		return err
	}
	at := unix.Timespec{Sec: changed.Unix(), Nsec: int64(changed.Nanosecond())}
	return failed(unix.UtimesNanoAt(folder, base, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW))
}

// createAt takes the place of an earlier entry of that name, as tar does, and so never writes through a link.
func createAt(folder int, base string, mode fs.FileMode) (descriptor, error) {
	for {
		file, err := unix.Openat(folder, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(mode))
		switch {
		case errors.Is(err, unix.EEXIST):
			if err := unix.Unlinkat(folder, base, 0); err != nil {
				return 0, err
			}
		case !errors.Is(err, unix.EINTR):
			return descriptor(file), err
		}
	}
}

// fill gives a new file its content and its exact mode.
func (x *extractor) fill(file descriptor, mode fs.FileMode, content io.Reader) error {
	if _, err := io.CopyBuffer(file, struct{ io.Reader }{content}, x.buffer); err != nil {
		return err
	}
	if x.givenAsAsked[mode] {
		return nil
	}
	var made unix.Stat_t
	if err := unix.Fstat(int(file), &made); err != nil {
		return err
	}
	x.givenAsAsked[mode] = fs.FileMode(made.Mode).Perm() == mode
	return unix.Fchmod(int(file), uint32(mode))
}

type descriptor int

func (d descriptor) Write(p []byte) (written int, _ error) {
	for written < len(p) {
		n, err := unix.Write(int(d), p[written:])
		if err != nil && !errors.Is(err, unix.EINTR) {
			return written, err
		}
		written += max(n, 0)
	}
	return written, nil
}
