package images

import (
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/carrel-vm/carrel/proto"
)

// An upload is a tar archive that a client has sent ahead of a build, under a name of its own choosing. It is its
// tenant's, and is kept for a day after its last use.

func (l *Library) uploadsDir() string { return filepath.Join(l.Dir, "uploads") }

func (l *Library) uploadPath(name string) string {
	return filepath.Join(l.uploadsDir(), Digest(l.tenant, name)+".tar")
}

// KeepUpload reports whether there is an upload, and counts as a use of it.
func (l *Library) KeepUpload(name string) bool {
	return os.Chtimes(l.uploadPath(name), time.Now(), time.Now()) == nil
}

// PutUpload stores an upload, in place of any of that name.
func (l *Library) PutUpload(name string, archive io.Reader, limits proto.Limits) error {
	if err := os.MkdirAll(l.uploadsDir(), 0o700); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(l.uploadPath(name), renameio.WithTempDir(l.uploadsDir()))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // Pruning removes what is left.
	if err := copyBounded(file, archive, limits); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func (l *Library) openUpload(name string) (*Folder, error) {
	if !l.KeepUpload(name) {
		return nil, proto.Errorf(proto.Invalid, "its files have not been uploaded")
	}
	file, err := os.Open(l.uploadPath(name))
	return &Folder{file: file}, err
}
