package main

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// imageSource writes an image's archive, and suggests a name for it.
type imageSource struct {
	name  string
	write func(io.Writer) error
	// size is 0 if it is not known.
	size uint64
}

var archiveSuffix = regexp.MustCompile(`(?i)(\.tar|\.qcow2|\.raw|\.img)?(\.gz|\.tgz|\.zst)?$`)

func findImage(ctx context.Context, what string) (imageSource, error) {
	info, err := os.Stat(what)
	local := archiveSuffix.ReplaceAllString(filepath.Base(what), "")
	writeAsItIs := func(to io.Writer) error { return copyFile(to, what) }
	switch {
	case what == "-":
		return imageSource{write: writeAsItIs}, nil
	case err == nil && !info.IsDir():
		return imageSource{name: local, write: writeAsItIs, size: uint64(info.Size())}, nil
	case err == nil:
		return openLayout(what, local)
	case local != filepath.Base(what) || filepath.IsAbs(what) || strings.HasPrefix(what, "."):
		// A file's name, mistyped, must not be looked for on Docker Hub.
		return imageSource{}, err
	}
	return pull(ctx, what)
}

// openLayout makes a source of a folder that is an OCI layout.
func openLayout(dir, called string) (imageSource, error) {
	if _, err := os.Stat(filepath.Join(dir, "index.json")); err != nil {
		return imageSource{}, errors.New("the folder has no index.json, so it is not an OCI layout; " +
			"to pull an image of this name, add its tag")
	}
	write := func(to io.Writer) error {
		archive := tar.NewWriter(to)
		addErr := archive.AddFS(os.DirFS(dir))
		closeErr := archive.Close()
		return cmp.Or(addErr, closeErr)
	}
	return imageSource{name: called, write: write}, nil
}

func copyFile(to io.Writer, path string) error {
	file, err := openInput(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}

// pullImage runs here and not in the server, which then holds no one's credentials.
func pullImage(ctx context.Context, reference string) (v1.Image, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, err
	}
	return remote.Image(ref,
		remote.WithContext(ctx),
		remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: "amd64"}),
	)
}

func pull(ctx context.Context, what string) (imageSource, error) {
	ref, err := name.ParseReference(what)
	if err != nil {
		return imageSource{}, errors.New("it is neither a file nor the name of an image in a registry")
	}
	image, err := pullImage(ctx, what)
	if err != nil {
		return imageSource{}, err
	}
	write := func(to io.Writer) error { return tarball.Write(ref, image, to) }
	return imageSource{name: path.Base(ref.Context().RepositoryStr()), write: write}, nil
}

// unlikeBuiltIns changes a name that no one has chosen, if a built-in image has it.
func unlikeBuiltIns(ctx context.Context, c *carrel.Client, name string) string {
	known, _ := c.Images(ctx) // Whatever stops this will stop what follows, or does not matter to it.
	if slices.ContainsFunc(known, func(image proto.Image) bool { return image.BuiltIn && image.Name == name }) {
		return name + "-imported"
	}
	return name
}

// send gives use what the source writes, and shows how far that has got. The source's own error comes first.
func (s imageSource) send(doing string, use func(io.Reader) error) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	failed := make(chan error, 1)
	go func() {
		err := s.write(io.MultiWriter(writer, newMeter(doing, s.size)))
		if err != nil && !errors.Is(err, io.ErrClosedPipe) {
			failed <- err
		}
		writer.CloseWithError(err)
	}()
	err := use(reader)
	select {
	case err = <-failed:
	default:
	}
	return err
}

func importImage(ctx context.Context, c *carrel.Client, what, called string, request proto.ImportImage) error {
	source, err := findImage(ctx, what)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	called = cmp.Or(called, unlikeBuiltIns(ctx, c, source.name))
	if err := proto.CheckName("image name", called); err != nil {
		return fmt.Errorf("%w; give one with --name", err)
	}
	var image proto.Image
	err = source.send("sending the image", func(archive io.Reader) (err error) {
		image, err = c.ImportImage(ctx, called, archive, request, showProgress)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	fmt.Println(image.Name)
	return nil
}
