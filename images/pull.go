package images

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/carrel-vm/carrel/proto"
)

// Reference says where a container image is. The credentials are optional.
type Reference struct{ Image, Username, Password string }

// Pull is Import from a registry. It makes its requests only through transport, and uses none of the host's credentials.
func (l *Library) Pull(
	ctx context.Context, from Reference, transport http.RoundTripper, limits proto.Limits, progress Progress,
) (Image, error) {
	ref, err := name.ParseReference(from.Image)
	if err != nil {
		return Image{}, proto.Errorf(proto.Invalid, "%s is not the name of an image in a registry", proto.Quote(from.Image))
	}
	credentials := authn.Anonymous
	if from.Username+from.Password != "" {
		credentials = &authn.Basic{Username: from.Username, Password: from.Password}
	}
	progress("pulling " + ref.Name())
	image, err := remote.Image(ref,
		remote.WithContext(ctx),
		remote.WithTransport(transport),
		remote.WithAuth(credentials),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: "amd64"}),
	)
	if err != nil {
		return Image{}, proto.Errorf(proto.Invalid, "pull %s: %.1000s", ref.Name(), err)
	}
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := tarball.Write(ref, image, writer)
		writer.CloseWithError(err)
		written <- err
	}()
	pulled, err := l.Import(ctx, "", reader, limits, progress)
	_ = reader.Close() // It never fails.
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return Image{}, cmp.Or(ctx.Err(), proto.Errorf(proto.Invalid, "pull %s: %.1000s", ref.Name(), cause))
	}
	return pulled, err
}
