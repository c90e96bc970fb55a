//go:build unix

package tree

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFilesKeepTheirModesAndTimesWhateverTheUmask(t *testing.T) {
	changed := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	var headers []tar.Header
	for i, mode := range []int64{0o644, 0o644, 0o666, 0o666, 0o400, 0o400, 0o777, 0o777} {
		headers = append(headers, tar.Header{Name: fmt.Sprint("sub/", i), Mode: mode, Size: 200_000, ModTime: changed})
	}
	defer syscall.Umask(syscall.Umask(0))
	for _, umask := range []int{0, 0o022, 0o077} {
		syscall.Umask(umask)
		dir := t.TempDir()
		require.NoError(t, Unpack(bytes.NewReader(archiveOf(headers...)), dir, nil))
		for _, header := range headers {
			info, err := os.Stat(filepath.Join(dir, header.Name))
			require.NoError(t, err)
			require.Equal(t, []any{fs.FileMode(header.Mode), header.Size, changed},
				[]any{info.Mode(), info.Size(), info.ModTime().UTC()}, "%s with umask %o", header.Name, umask)
		}
	}
}

func TestAFileReplacesAnEarlierLinkOfItsNameAndNotWhatThatLeadsTo(t *testing.T) {
	for _, kind := range []byte{tar.TypeSymlink, tar.TypeLink} {
		dir := t.TempDir()
		archive := archiveOf(good, tar.Header{Name: "l", Typeflag: kind, Linkname: "good"}, tar.Header{Name: "l", Size: 7})
		require.NoError(t, Unpack(bytes.NewReader(archive), dir, nil))
		for name, size := range map[string]int64{"good": good.Size, "l": 7} {
			info, err := os.Lstat(filepath.Join(dir, name))
			require.NoError(t, err)
			require.Equal(t, size, info.Size(), name)
		}
	}
}

func TestAFileThatCannotBeMadeIsNamed(t *testing.T) {
	archive := archiveOf(tar.Header{Name: "sub/both/", Typeflag: tar.TypeDir}, tar.Header{Name: "sub/both"})
	require.ErrorContains(t, Unpack(bytes.NewReader(archive), t.TempDir(), nil), "sub/both")
}
