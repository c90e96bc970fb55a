package tree

import (
	"archive/tar"
	"io"
	"os"
	"path/filepath"
)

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
