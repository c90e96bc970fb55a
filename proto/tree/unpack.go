package tree

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// Owner gets what is unpacked.
type Owner struct{ UID, GID int }

// Unpack lays an archive's contents over dir, which it makes if need be. Nothing appears in dir until
// the whole archive has arrived, and nothing is written outside dir, whatever the archive holds.
// owner is optional, and needs root on Linux.
func Unpack(r io.Reader, dir string, owner *Owner) (err error) {
	err = os.Mkdir(dir, 0o755)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if isNew := err == nil; isNew {
		defer removeIfFailed(dir, &err)
		if owner != nil {
			if err := os.Lchown(dir, owner.UID, owner.GID); err != nil {
				return err
			}
		}
	}
	stage, err := os.MkdirTemp(dir, ".carrel-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	if err := extract(r, stage, owner); err != nil {
		return err
	}
	// The first pass finds clashes while nothing has moved yet.
	if err := merge(stage, dir, func(string, string) error { return nil }); err != nil {
		return err
	}
	return merge(stage, dir, os.Rename)
}

func removeIfFailed(dir string, err *error) {
	if *err != nil {
		_ = os.Remove(dir)
	}
}

// extractor writes an archive's entries. A system call is dear under emulation, so it keeps the last folder open.
type extractor struct {
	root  *os.Root
	owner *Owner
	// folder is the last entry's, folderFile the same for the system's own calls, and folderName its name in root.
	folder     *os.Root
	folderFile *os.File
	folderName string
	buffer     []byte
	// givenAsAsked has the modes that a new file has been seen to get whole, whatever the umask and the default ACL.
	givenAsAsked [fs.ModePerm + 1]bool
}

// turn is how long extraction goes on before it yields. After 10 ms, Go's monitor thread would preempt it and then poll
// every 20 µs for a while. In an emulated guest, those switches of thread are a fifth of the time.
const turn = 6 * time.Millisecond

func extract(r io.Reader, stage string, owner *Owner) error {
	const bufferBytes = 128 << 10
	root, err := os.OpenRoot(stage)
	if err != nil {
		return err
	}
	defer root.Close()
	if owner != nil {
		// A folder with the setgid bit would pass on its own group.
		if err := errors.Join(root.Lchown(".", owner.UID, owner.GID), root.Chmod(".", 0o700)); err != nil {
			return err
		}
	}
	x := extractor{root: root, owner: owner, buffer: make([]byte, bufferBytes)}
	defer x.leaveFolder()
	r = bufio.NewReaderSize(r, bufferBytes)
	archive := tar.NewReader(r)
	for isDone := false; !isDone; runtime.Gosched() {
		if isDone, err = x.takeTurn(archive); err != nil {
			return explainTar(err)
		}
	}
	// An archive cut between two entries looks whole to tar. Reading r to its end finds the cut.
	_, err = io.Copy(io.Discard, r)
	return err
}

// takeTurn extracts entries for one turn.
func (x *extractor) takeTurn(archive *tar.Reader) (isDone bool, _ error) {
	if x.owner != nil {
		defer makeFilesAs(*x.owner)()
	}
	for began := time.Now(); time.Since(began) < turn; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
		if err := x.extract(header, archive); err != nil {
			return false, err
		}
	}
	return false, nil
}

// explainTar words the errors that a malformed archive causes, and returns any other as it is.
func explainTar(err error) error {
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) {
		return proto.Errorf(proto.Invalid, "the data is not a whole, uncompressed tar archive: %v", err)
	}
	return err
}

func (x *extractor) extract(header *tar.Header, content io.Reader) error {
	name := filepath.Clean(filepath.FromSlash(header.Name))
	if !filepath.IsLocal(name) {
		return proto.Errorf(proto.Invalid, "the archive's entry %s lies outside the folder", proto.Quote(header.Name))
	}
	if err := x.enterFolder(filepath.Dir(name)); err != nil {
		return proto.Errorf(proto.Invalid, "the archive's entry %s: %v", proto.Quote(header.Name), err)
	}
	base, mode := filepath.Base(name), fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeDir:
		// The owner keeps the right to write, or the folder could not be filled.
		return errors.Join(x.folder.MkdirAll(base, 0o700), x.folder.Chmod(base, mode|0o700))
	case tar.TypeSymlink:
		return x.folder.Symlink(header.Linkname, base)
	case tar.TypeLink:
		return x.root.Link(filepath.FromSlash(header.Linkname), name)
	case tar.TypeReg, tar.TypeGNUSparse:
		return x.writeFile(base, mode, header.ModTime, content)
	}
	return proto.Errorf(proto.Invalid, "the archive's entry %s is not a file, folder or link", proto.Quote(header.Name))
}

// enterFolder makes a folder that the archive has not listed.
func (x *extractor) enterFolder(name string) error {
	if x.folder != nil && name == x.folderName {
		return nil
	}
	folder, err := x.root.OpenRoot(name)
	if errors.Is(err, fs.ErrNotExist) {
		if err := x.enterFolder(filepath.Dir(name)); err != nil {
			return err
		}
		if err := x.root.Mkdir(name, 0o755); err != nil {
			return err
		}
		folder, err = x.root.OpenRoot(name)
	}
	if err != nil {
		return err
	}
	x.leaveFolder()
	x.folder, x.folderName = folder, name
	x.folderFile, err = folder.Open(".")
	return err
}

func (x *extractor) leaveFolder() {
	if x.folder != nil {
		_, _ = x.folder.Close(), x.folderFile.Close() // Nothing was written through them.
	}
}

// merge moves what is in from into to. It follows no symlink on either side.
func merge(from, to string, move func(from, to string) error) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		source := filepath.Join(from, entry.Name())
		target := filepath.Join(to, entry.Name())
		existing, statErr := os.Lstat(target)
		switch {
		case statErr == nil && existing.IsDir() && entry.IsDir():
			err = merge(source, target, move)
		case statErr == nil && existing.IsDir() != entry.IsDir():
			err = proto.Errorf(proto.Conflict, "%q exists, and a file cannot replace a folder nor a folder a file",
				target)
		default:
			err = move(source, target)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
