package dockerfile

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// load gives the builder a base image, unless it has that very one.
func (b builder) load(ctx context.Context, reference string) error {
	b.Progress("pulling " + reference)
	image, err := b.Pull(ctx, reference)
	if err != nil {
		return err
	}
	id, err := image.ConfigName()
	if err != nil {
		return err
	}
	tag, err := name.NewTag("localhost/carrel-base:"+id.Hex, name.WithDefaultRegistry(""))
	if err != nil {
		return err
	}
	b.bases[reference] = tag.String()
	if b.shell(ctx, io.Discard, `buildah images --quiet "$1"`, tag.String()) != nil {
		if err := b.unpack(ctx, reference, tag, image); err != nil {
			return err
		}
	}
	if isDigest(reference) {
		return nil
	}
	return b.shell(ctx, io.Discard, `buildah tag "$1" "$2"`, tag.String(), reference)
}

// isDigest reports whether a reference is one that no image can be tagged with. It is given as a build context instead.
func isDigest(reference string) bool { return strings.Contains(reference, "@") }

func (b builder) unpack(ctx context.Context, reference string, tag name.Tag, image v1.Image) error {
	const archive = workDir + "/base.tar"
	err := whileWriting(tag, image, func(data io.Reader) error { return b.session.Write(ctx, archive, data) })
	if err != nil {
		return err
	}
	b.Progress("unpacking " + reference)
	return b.shell(ctx, io.Discard, `buildah pull --quiet "docker-archive:$1"; rm "$1"`, archive)
}

// whileWriting gives use an image in the format of docker save.
func whileWriting(tag name.Tag, image v1.Image, use func(io.Reader) error) error {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := tarball.Write(tag, image, writer)
		writer.CloseWithError(err)
		written <- err
	}()
	err := use(reader)
	_ = reader.Close() // It never fails.
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	return err
}

// result is the built image: its settings, and its files as one tar archive on this machine.
type result struct {
	config v1.Config
	path   string
}

func (r *result) remove() { _ = os.Remove(r.path) } // It is among the temporary files.

// export reads the image's files where they are mounted. Buildah's own export would take the checksum of each layer, which
// under emulation is slower than all else.
func (b builder) export(ctx context.Context) (*result, error) {
	b.Progress("reading the image")
	var description bytes.Buffer
	if err := b.shell(ctx, &description, `buildah inspect --type=image "$1"`, resultName); err != nil {
		return nil, err
	}
	var inspected struct{ OCIv1 struct{ Config v1.Config } }
	if err := json.Unmarshal(description.Bytes(), &inspected); err != nil {
		return nil, fmt.Errorf("read the image's settings: %w", err)
	}
	file, err := os.CreateTemp("", "carrel-build-")
	if err != nil {
		return nil, err
	}
	built := &result{inspected.OCIv1.Config, file.Name()}
	const script = `container=$(buildah from --pull=never "$1"); root=$(buildah mount "$container")
		tar --create --directory="$root" --numeric-owner --sort=name --blocking-factor=256 --format=pax \
			--pax-option=delete=atime,delete=ctime --xattrs --xattrs-include='security.*' --xattrs-include='user.*' .`
	return built, errors.Join(b.shell(ctx, file, script, resultName), file.Close())
}

func (r *result) importAs(ctx context.Context, c *carrel.Client, b Build) (imported proto.Image, err error) {
	layer, err := tarball.LayerFromFile(r.path, tarball.WithCompressionLevel(gzip.NoCompression))
	if err != nil {
		return imported, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", Config: r.config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return imported, err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return imported, err
	}
	err = whileWriting(name.MustParseReference("localhost/carrel-result").(name.Tag), image, func(data io.Reader) (err error) {
		imported, err = c.ImportImage(ctx, b.Name, data, proto.ImportImage{Shape: b.Shape}, b.Progress)
		return err
	})
	return imported, err
}
