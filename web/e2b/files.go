package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"net/http"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/incoming"
	"github.com/carrel-vm/carrel/web/reply"
)

func (d *door) routeFiles() {
	d.sandboxRoute("GET /files", download)
	d.sandboxRoute("POST /files", receiveFiles)
}

func download(w http.ResponseWriter, r *http.Request, h *desktop.Handle) error {
	f, err := asUser(h, r.URL.Query().Get("username"))
	if err != nil {
		return err
	}
	return reply.Download(w, "application/octet-stream", func(out io.Writer) error {
		return f.ReadFile(r.Context(), f.resolve(r.URL.Query().Get("path")), out)
	})
}

func receiveFiles(w http.ResponseWriter, r *http.Request, h *desktop.Handle) error {
	f, err := asUser(h, r.URL.Query().Get("username"))
	if err != nil {
		return err
	}
	metadata, err := metadataIn(r.Header)
	if err != nil {
		return err
	}
	written := []object{}
	err = eachUpload(r, func(path string, data io.Reader) error {
		if path == "" {
			return errNoPath
		}
		file, err := f.WriteFile(r.Context(), f.resolve(path), incoming.Upload(data))
		if err != nil {
			return err
		}
		file, err = f.replaceMetadata(r.Context(), file, metadata)
		written = append(written, withMetadata(object{"name": file.Name, "type": "file", "path": file.Path}, file))
		return err
	})
	if err == nil {
		reply.JSON(w, http.StatusOK, written)
	}
	return err
}

// eachUpload reads a body that is one file, or a form of them.
func eachUpload(r *http.Request, write func(path string, data io.Reader) error) (err error) {
	path := r.URL.Query().Get("path")
	if r.Header.Get("Content-Encoding") == "gzip" {
		if r.Body, err = gzip.NewReader(r.Body); err != nil {
			return proto.Errorf(proto.Invalid, "the body is not gzip: %v", err)
		}
	}
	form, err := r.MultipartReader()
	if errors.Is(err, http.ErrNotMultipart) {
		return write(path, r.Body)
	}
	for err == nil {
		part, partErr := form.NextPart()
		if err = partErr; err != nil || part.FormName() != "file" {
			continue
		}
		// FileName would leave out the folders.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err := write(cmp.Or(path, disposition["filename"]), part); err != nil {
			return err
		}
	}
	// A form that is cut short gives an error that wraps EOF, and a whole one EOF itself.
	if err == io.EOF { //nolint:errorlint // See above.
		return nil
	}
	return proto.Errorf(proto.Invalid, "the form cannot be read: %.200s", err)
}
