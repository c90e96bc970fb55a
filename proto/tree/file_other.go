//go:build !unix

package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

// writeFile makes or replaces a file in the current folder.
func (x *extractor) writeFile(base string, mode fs.FileMode, changed time.Time, content io.Reader) error {
	file, err := x.folder.OpenFile(base, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Close(), x.folder.Chtimes(base, changed, changed))
}
