// Package dockerfile builds a Dockerfile with Buildah, in a session of the image builder, and imports the result.
//
// It runs in the client. Base images are pulled here and sent in, so neither the server nor the guest ever has a
// registry's credentials. Buildah's cache is a snapshot of the builder, one for each image's name, so that one project's
// Dockerfile cannot leave anything for another's.
package dockerfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tools"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

const (
	builderImage  = "builder"
	leastMemoryMB = 2048
	// builderLife ends a builder whose client has died.
	builderLife = 12 * 60 * 60

	workDir        = "/var/tmp/carrel-build"
	contextDir     = workDir + "/context"
	dockerfilePath = workDir + "/Dockerfile"
	argsPath       = workDir + "/args"
	resultName     = "localhost/carrel-result"
)

// Build is a request to build.
type Build struct {
	// Name is the image's, and Shape its template's.
	Name  string
	Shape proto.Shape
	// Dir is the context, and Dockerfile the text of the file that is called FileName.
	Dir, FileName string
	Dockerfile    []byte
	// Ignore is the text of the .dockerignore.
	Ignore []byte
	// Args are each KEY=VALUE.
	Args   []string
	Target string
	// Egress is the network of the RUN steps.
	Egress  proto.Egress
	NoCache bool
	// DiskMB is the builder's, and is optional.
	DiskMB int

	// Pull finds a base image.
	Pull func(ctx context.Context, reference string) (v1.Image, error)
	// Progress gets each line that the build prints.
	Progress func(message string)
}

// builder is a build under way.
type builder struct {
	Build
	session *carrel.Session
	// bases has, for each image that the Dockerfile names, the name that it has been loaded under.
	bases map[string]string
}

// Run builds the image and its template.
func (b Build) Run(ctx context.Context, c *carrel.Client) (_ proto.Image, err error) {
	names, err := listContext(b.Dir, b.Ignore)
	if err != nil {
		return proto.Image{}, err
	}
	caches, err := cachesOf(ctx, c, b.Name)
	if err != nil {
		return proto.Image{}, err
	}
	session, err := b.startBuilder(ctx, c, caches)
	if err != nil {
		return proto.Image{}, err
	}
	result, buildErr := builder{b, session, map[string]string{}}.build(ctx, names)
	if result != nil {
		defer result.remove()
	}
	if err := errors.Join(buildErr, b.keepCache(ctx, c, session, caches)); err != nil {
		return proto.Image{}, err
	}
	return result.importAs(ctx, c, b)
}

func cacheName(image string) string { return "build cache of " + image }

// cachesOf lists an image's, oldest first. Two builds at once leave two.
func cachesOf(ctx context.Context, c *carrel.Client, image string) ([]proto.Snapshot, error) {
	snapshots, err := c.Snapshots(ctx, "")
	isOther := func(s proto.Snapshot) bool { return s.Name != cacheName(image) || s.Image != builderImage }
	return slices.DeleteFunc(snapshots, isOther), err
}

// RemoveCache deletes what builds of an image have kept, and reports whether there was anything.
func RemoveCache(ctx context.Context, c *carrel.Client, image string) (bool, error) {
	caches, err := cachesOf(ctx, c, image)
	if proto.CodeOf(err) == proto.Denied {
		return false, nil // Such a caller cannot have made one.
	}
	return len(caches) > 0, cmp.Or(err, deleteSnapshots(ctx, c, caches))
}

func deleteSnapshots(ctx context.Context, c *carrel.Client, snapshots []proto.Snapshot) error {
	for _, snapshot := range snapshots {
		if err := c.DeleteSnapshot(ctx, snapshot.ID); err != nil && proto.CodeOf(err) != proto.NotFound {
			return fmt.Errorf("delete the build's cache: %w", err)
		}
	}
	return nil
}

func (b Build) startBuilder(ctx context.Context, c *carrel.Client, caches []proto.Snapshot) (*carrel.Session, error) {
	request := proto.CreateSession{
		Shape:    proto.Shape{CPUs: b.Shape.CPUs, MemoryMB: max(b.Shape.MemoryMB, leastMemoryMB)},
		DiskMB:   b.DiskMB,
		Labels:   map[string]string{"builds": b.Name},
		Lifetime: proto.Lifetime{TTLSeconds: builderLife},
		Access:   proto.Access{Egress: &b.Egress},
		Durable:  new(false),
		WaitMS:   30_000,
	}
	for _, cache := range caches {
		if !b.NoCache && cache.Error == nil && cache.MemoryMB == request.MemoryMB && cmp.Or(request.CPUs, cache.CPUs) == cache.CPUs {
			request.Snapshot = cache.ID
		}
	}
	if request.Snapshot == "" {
		request.Image = builderImage
		if _, err := c.BuildImage(ctx, proto.BuildImage{Name: builderImage, Shape: request.Shape}, b.Progress); err != nil {
			return nil, err
		}
	}
	return c.Create(ctx, request)
}

// keepCache deletes the builder, and leaves a snapshot of it in place of the earlier ones. It does so after a failure too,
// which keeps the steps before it.
func (b Build) keepCache(ctx context.Context, c *carrel.Client, session *carrel.Session, earlier []proto.Snapshot) error {
	if ctx.Err() == nil {
		_, err := session.Exec(ctx, proto.Exec{Command: "buildah rm --all; rm -rf " + workDir, User: "root", TimeoutMS: new(0)})
		if err == nil {
			_, err = session.Snapshot(ctx, cacheName(b.Name))
		}
		if err == nil {
			err = deleteSnapshots(ctx, c, earlier)
		}
		if err != nil {
			b.Progress("the steps are not cached for the next build: " + err.Error())
		}
	}
	if err := session.Delete(context.WithoutCancel(ctx)); err != nil && proto.CodeOf(err) != proto.NotFound {
		return fmt.Errorf("delete the builder %s: %w", session.ID, err)
	}
	return nil
}

func (b builder) build(ctx context.Context, names []string) (*result, error) {
	b.Progress(fmt.Sprintf("sending the context: %d files and folders", len(names)))
	if err := b.session.WriteFile(ctx, dockerfilePath, b.Dockerfile); err != nil {
		return nil, err
	}
	// Values may be credentials, and the journal has a command's arguments.
	inFile := slices.DeleteFunc(slices.Clone(b.Args), spansLines)
	if err := b.session.WriteFile(ctx, argsPath, []byte(strings.Join(inFile, "\n"))); err != nil {
		return nil, err
	}
	if err := b.session.UploadListed(ctx, b.Dir, contextDir, names); err != nil {
		return nil, err
	}
	// Only Buildah knows which images a Dockerfile needs. It stops at the first that it lacks, and names it.
	for {
		said := &transcript{progress: b.Progress}
		exit, err := b.stream(ctx, b.arguments(), said, said)
		said.end()
		switch base := said.missingImage(); {
		case err != nil:
			return nil, err
		case exit.ExitCode == 0:
			return b.export(ctx)
		case isDigest(base) && b.bases[base] != "":
			return nil, fmt.Errorf("%s: %s: a name with a digest must be written out where it is used, and not come from an ARG", b.FileName, base)
		case base == "" || b.bases[base] != "":
			return nil, b.explain(ctx, exit, said)
		default:
			if err := b.load(ctx, base); err != nil {
				return nil, fmt.Errorf("%s: %s: %w", placeOf(b.FileName, lineNaming(b.Dockerfile, base)), base, err)
			}
		}
	}
}

func spansLines(text string) bool { return strings.Contains(text, "\n") }

func (b builder) arguments() []string {
	argv := []string{
		"buildah", "build", "--layers", "--pull=never", "--network=host", "--format=docker",
		// The context has been sifted already.
		"--ignorefile=/dev/null", "--file=" + dockerfilePath, "--build-arg-file=" + argsPath, "--tag=" + resultName,
	}
	for _, arg := range b.Args {
		if spansLines(arg) {
			argv = append(argv, "--build-arg="+arg)
		}
	}
	for named, loaded := range b.bases {
		// Buildah leaves the tag out of a name that has a digest too, and wants a context named as it was written.
		if _, digest, hasDigest := strings.Cut(named, "@"); hasDigest {
			for _, written := range regexp.MustCompile(`[^\s=,"']+@`+regexp.QuoteMeta(digest)).FindAll(b.Dockerfile, -1) {
				argv = append(argv, "--build-context="+string(written)+"=container-image://"+loaded)
			}
		}
	}
	if b.Target != "" {
		argv = append(argv, "--target="+b.Target)
	}
	return append(argv, contextDir)
}

func (b builder) stream(ctx context.Context, argv []string, stdout, stderr io.Writer) (proto.Exit, error) {
	output, err := b.session.Stream(ctx, proto.Exec{Argv: argv, User: "root", TimeoutMS: new(0)})
	if err != nil {
		return proto.Exit{}, err
	}
	defer output.Close()
	return output.Copy(stdout, stderr)
}

// shell runs a script of ours, which must succeed.
func (b builder) shell(ctx context.Context, stdout io.Writer, script string, args ...string) error {
	var complaint strings.Builder
	exit, err := b.stream(ctx, append([]string{"sh", "-ec", script, "sh"}, args...), stdout, &complaint)
	if err == nil && exit.ExitCode != 0 {
		return errors.New(strings.TrimSpace(complaint.String()) + adviceOn(exit, complaint.String()))
	}
	return err
}

func adviceOn(exit proto.Exit, said string) string {
	switch {
	case exit.OutOfMemory:
		return "\nThe builder ran out of memory; give it more with --memory."
	case strings.Contains(strings.ToLower(said), "no space left on device"):
		return "\nThe builder's disk is full; empty it with --no-cache, or give it more with --disk."
	}
	return ""
}

// explain words a failure of Buildah's, with its line and the hosts that it was denied.
func (b builder) explain(ctx context.Context, exit proto.Exit, said *transcript) error {
	text := fmt.Sprintf("%s: %s%s", placeOf(b.FileName, said.failedLine(b.Dockerfile)), said.failure(), adviceOn(exit, said.tail()))
	entries, _ := b.session.Denied(ctx) // The failure is told without them.
	var flags []string
	for _, denials := range tools.SumDenials(entries) {
		if flag := "--allow " + denials.Allow; denials.Allow != "" && !slices.Contains(flags, flag) {
			flags = append(flags, flag)
		}
	}
	if flags != nil {
		text += "\nA build's network is closed. To allow what it asked for: " + strings.Join(flags, " ") +
			"\nA preset, such as --allow preset:apt, covers a package manager, and --allow public the internet."
	}
	return errors.New(text)
}
