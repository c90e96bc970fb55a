package carrel

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tree"
)

// sizedReader lets the server refuse a file that cannot fit before it is sent.
type sizedReader struct {
	io.Reader
	size int64
}

func at(path string) url.Values { return url.Values{"path": {path}} }

// Open streams a file. A download that breaks off is a read error, never a short file.
func (s *Session) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	return s.client.send(ctx, http.MethodGet, s.path("/files"), at(path), nil)
}

// ReadFile returns a file's content.
func (s *Session) ReadFile(ctx context.Context, path string) ([]byte, error) {
	return s.client.exchange(ctx, http.MethodGet, s.path("/files"), at(path), nil)
}

// Write puts all of r at path, making its parent folders, or leaves path as it was.
func (s *Session) Write(ctx context.Context, path string, r io.Reader) error {
	return s.client.do(ctx, http.MethodPut, s.path("/files"), at(path), r)
}

// WriteFile is Write for data in memory.
func (s *Session) WriteFile(ctx context.Context, path string, data []byte) error {
	return s.Write(ctx, path, bytes.NewReader(data))
}

// Upload copies a local file, or the contents of a local folder, to a path in the guest.
func (s *Session) Upload(ctx context.Context, local, remote string) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	query := at(remote)
	if !info.IsDir() {
		query.Set("mode", strconv.FormatUint(uint64(info.Mode().Perm()), 8))
		return s.client.do(ctx, http.MethodPut, s.path("/files"), query, sizedReader{file, info.Size()})
	}
	return s.uploadArchive(ctx, remote, func(w io.Writer) error { return tree.Pack(w, local) })
}

// UploadListed is Upload for only some of a folder's entries. Their names are from the folder, with slashes, and a folder
// comes before what is in it.
func (s *Session) UploadListed(ctx context.Context, local, remote string, names []string) error {
	return s.uploadArchive(ctx, remote, func(w io.Writer) error { return tree.PackListed(w, local, names) })
}

func (s *Session) uploadArchive(ctx context.Context, remote string, pack func(io.Writer) error) error {
	archive, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		// Each write is a chunk on the wire and a call into the guest, and tar makes three for a small file.
		buffered := bufio.NewWriterSize(writer, 128<<10)
		err := pack(buffered)
		if err == nil {
			err = buffered.Flush()
		}
		writer.CloseWithError(err)
		packed <- err
	}()
	err := s.client.do(ctx, http.MethodPut, s.path("/files/archive"), at(remote), archive)
	archive.CloseWithError(io.ErrClosedPipe)
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

// Download copies a guest's file, or the contents of a guest's folder, to a local path. It writes
// nothing outside that path, whatever the guest sends, and nothing at all unless everything arrives.
func (s *Session) Download(ctx context.Context, remote, local string) error {
	info, err := s.Stat(ctx, remote)
	if err != nil {
		return err
	}
	if s.IsFolder(ctx, remote) {
		archive, err := s.client.send(ctx, http.MethodGet, s.path("/files/archive"), at(remote), nil)
		if err != nil {
			return err
		}
		defer archive.Close()
		return tree.Unpack(archive, local, nil)
	}
	content, err := s.Open(ctx, remote)
	if err != nil {
		return err
	}
	defer content.Close()
	mode, err := strconv.ParseUint(info.Mode, 8, 12)
	if err != nil || info.Type != proto.TypeFile {
		mode = 0o644
	}
	return SaveWhole(local, content, fs.FileMode(mode).Perm())
}

// SaveWhole writes all of some content to a local file, or leaves the file as it was.
func SaveWhole(path string, content io.Reader, mode fs.FileMode) error {
	// A device or a pipe, such as /dev/stdout, is written to and not replaced.
	flags := os.O_CREATE | os.O_EXCL
	target := filepath.Join(filepath.Dir(path), ".carrel-"+rand.Text())
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		flags, target = os.O_CREATE|os.O_TRUNC, path
	}
	file, err := os.OpenFile(target, os.O_WRONLY|flags, mode)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	_, err = io.Copy(file, content)
	err = errors.Join(err, file.Close())
	if target == path {
		return err
	}
	if err == nil {
		err = os.Rename(target, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(target))
	}
	return nil
}

// Stat describes a path. It does not follow a final symlink.
func (s *Session) Stat(ctx context.Context, path string) (proto.File, error) {
	return call[proto.File](ctx, s.client, http.MethodGet, s.path("/files/stat"), at(path), nil)
}

// IsFolder reports whether a path is a folder, or a symlink to one.
func (s *Session) IsFolder(ctx context.Context, path string) bool {
	query := url.Values{"path": {path}, "limit": {"1"}}
	return s.client.do(ctx, http.MethodGet, s.path("/files/list"), query, nil) == nil
}

// List returns a folder's entries, sorted by name.
func (s *Session) List(ctx context.Context, path string) ([]proto.File, error) {
	open := func(p proto.FileList) ([]proto.File, string) { return p.Files, p.Next }
	return all(ctx, s.client, s.path("/files/list"), at(path), open)
}

// Mkdir makes a folder and its parents.
func (s *Session) Mkdir(ctx context.Context, path string) error {
	return s.client.do(ctx, http.MethodPost, s.path("/files/mkdir"), at(path), nil)
}

// Move renames a file or folder.
func (s *Session) Move(ctx context.Context, move proto.MoveFile) error {
	return s.client.do(ctx, http.MethodPost, s.path("/files/move"), nil, move)
}

// Remove deletes a path; a folder that is not empty only if recursive.
func (s *Session) Remove(ctx context.Context, path string, recursive bool) error {
	query := url.Values{"path": {path}, "recursive": {strconv.FormatBool(recursive)}}
	return s.client.do(ctx, http.MethodDelete, s.path("/files"), query, nil)
}

// Watch follows changes to a file, or in a folder. It returns once the watch is in place.
func (s *Session) Watch(ctx context.Context, path string, recursive bool) (*Stream[proto.FileEvent], error) {
	query := url.Values{"path": {path}, "recursive": {strconv.FormatBool(recursive)}}
	body, err := s.client.send(ctx, http.MethodGet, s.path("/files/watch"), query, nil)
	events, err := openStream(body, err, func(e proto.FileEvent) *proto.Error { return e.Error })
	if err != nil {
		return nil, err
	}
	if _, err := events.Next(); err != nil {
		return nil, errors.Join(err, events.Close())
	}
	return events, nil
}
