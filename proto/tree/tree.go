// Package tree says how a folder travels: as a tar archive of its contents, with folders, files and symlinks.
package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/carrel-vm/carrel/proto"
)

// Pack writes the contents of dir. Sockets, pipes and devices are left out.
func Pack(w io.Writer, dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	err = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		name, err := filepath.Rel(dir, path)
		if err != nil {
			return err
		}
		return packOne(archive, path, filepath.ToSlash(name), info)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func packOne(archive *tar.Writer, path, name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatGNU}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	default:
		return nil
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if header.Typeflag != tar.TypeReg {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyN(archive, file, header.Size)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was being read", path)
	}
	return err
}

// Unpack lays an archive's contents over dir, which it makes if need be. Nothing appears in dir until
// the whole archive has arrived, and nothing is written outside dir, whatever the archive holds.
// If own is not nil, it is called on each new path.
func Unpack(r io.Reader, dir string, own func(path string) error) (err error) {
	err = os.Mkdir(dir, 0o755)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if isNew := err == nil; isNew {
		defer removeIfFailed(dir, &err)
		if own != nil {
			if err := own(dir); err != nil {
				return err
			}
		}
	}
	stage, err := os.MkdirTemp(dir, ".carrel-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	if err := extract(r, stage); err != nil {
		return err
	}
	if own != nil {
		ownEach := func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, own(path)) }
		if err := filepath.WalkDir(stage, ownEach); err != nil {
			return err
		}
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

func extract(r io.Reader, stage string) error {
	root, err := os.OpenRoot(stage)
	if err != nil {
		return err
	}
	defer root.Close()
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// An archive cut between two entries looks whole to tar. Reading r to its end finds the cut.
			_, err = io.Copy(io.Discard, r)
			return err
		}
		if err != nil {
			return explainTar(err)
		}
		if err := extractOne(root, header, archive); err != nil {
			return explainTar(err)
		}
	}
}

// explainTar words the errors that a malformed archive causes, and returns any other as it is.
func explainTar(err error) error {
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) {
		return proto.Errorf(proto.Invalid, "the data is not a whole, uncompressed tar archive: %v", err)
	}
	return err
}

func extractOne(root *os.Root, header *tar.Header, content io.Reader) error {
	name := filepath.Clean(filepath.FromSlash(header.Name))
	if !filepath.IsLocal(name) {
		return proto.Errorf(proto.Invalid, "the archive's entry %s lies outside the folder", proto.Quote(header.Name))
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return proto.Errorf(proto.Invalid, "the archive's entry %s: %v", proto.Quote(header.Name), err)
	}
	mode := fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeDir:
		// The owner keeps the right to write, or the folder could not be filled.
		return errors.Join(root.MkdirAll(name, 0o700), root.Chmod(name, mode|0o700))
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(filepath.FromSlash(header.Linkname), name)
	case tar.TypeReg, tar.TypeGNUSparse:
		file, err := root.Create(name)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Chmod(mode), file.Close(), root.Chtimes(name, header.ModTime, header.ModTime))
	}
	return proto.Errorf(proto.Invalid, "the archive's entry %s is not a file, folder or link", proto.Quote(header.Name))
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

// PackListed is Pack for only some of a folder's entries. Their names are from the folder, with slashes, and a folder
// comes before what is in it.
func PackListed(w io.Writer, dir string, names []string) error {
	archive := tar.NewWriter(w)
	for _, name := range names {
		path := filepath.Join(dir, filepath.FromSlash(name))
		info, err := os.Lstat(path)
		if err != nil {
			return err
		}
		if err := packOne(archive, path, name, info); err != nil {
			return err
		}
	}
	return archive.Close()
}
