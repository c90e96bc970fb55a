package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/carrel-vm/carrel/cmd/carrel/dockerfile"
	"github.com/carrel-vm/carrel/images/recipefile"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tree"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// buildFlags say what to build.
type buildFlags struct {
	request proto.BuildImage
	// copied is for a recipe, and the rest for a Dockerfile.
	copied selection
	build  dockerfile.Build
	file   string
	allow  []string
}

var dockerfileFlags = []string{"file", "build-arg", "target", "allow", "no-cache", "disk"}

func imageBuildCommand() *cobra.Command {
	var f buildFlags
	var cmd *cobra.Command
	run := func(ctx context.Context, c *carrel.Client, args []string) error {
		image, err := f.run(ctx, c, args[0], slices.ContainsFunc(dockerfileFlags, cmd.Flags().Changed))
		if err == nil {
			fmt.Println(image.Name)
		}
		return err
	}
	cmd = anyServerCommand("build NAME|RECIPE|DIR",
		"Build an image and its template, by name, from a recipe or from a folder's Dockerfile, and print its name", 1, 1, run)
	flags := cmd.Flags()
	flags.StringVarP(&f.request.Name, "name", "t", "", "its name, unless its recipe has one (default: the file's or the folder's)")
	addShapeFlags(cmd, &f.request.Shape)
	f.copied.on(cmd, "of what a recipe copies")
	flags.StringVarP(&f.file, "file", "f", "", "the Dockerfile (default: DIR/Dockerfile)")
	flags.StringArrayVar(&f.build.Args, "build-arg", nil, "KEY=VALUE for a Dockerfile's ARG, or KEY to pass on a variable")
	flags.StringVar(&f.build.Target, "target", "", "the stage of a Dockerfile to build")
	flags.StringArrayVar(&f.allow, "allow", nil, "an egress rule for a Dockerfile's commands, such as preset:apt")
	flags.BoolVar(&f.build.NoCache, "no-cache", false, "run all of a Dockerfile's steps again")
	flags.IntVar(&f.build.DiskMB, "disk", 0, "the disk in MiB of the VM that builds a Dockerfile (default 10240)")
	return cmd
}

func (f *buildFlags) run(ctx context.Context, c *carrel.Client, what string, hasDockerfileFlag bool) (proto.Image, error) {
	info, err := os.Stat(what)
	isFolder := err == nil && info.IsDir()
	isYAML := slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(what)))
	// A bare word is an image's name, although there may be a folder of that name too.
	isPath := filepath.Base(what) != what || strings.HasPrefix(what, ".")
	switch {
	case isFolder && (isPath || hasDockerfileFlag || f.request.Name != ""):
		return f.buildDockerfile(ctx, c, what)
	case hasDockerfileFlag, strings.Contains(filepath.Base(what), "Dockerfile") && err == nil && !isYAML:
		return proto.Image{}, fmt.Errorf("%s is not a folder; for a Dockerfile, give its folder, and -f if it has another name", what)
	case isYAML || isPath:
		image, err := f.buildRecipe(ctx, c, what)
		if err != nil {
			return image, fmt.Errorf("%s: %w", what, err)
		}
		return image, nil
	}
	if _, err := os.Stat(filepath.Join(what, "Dockerfile")); err == nil {
		fmt.Fprintf(os.Stderr, "carrel: taking %s for an image's name; write ./%[1]s to build its Dockerfile\n", what)
	}
	f.request.Name = what
	return c.BuildImage(ctx, f.request, showProgress)
}

func readText(path string) ([]byte, error) {
	data, err := proto.ReadDocument(path)
	if err != nil {
		return nil, err
	}
	return asUTF8(data)
}

func (f *buildFlags) buildDockerfile(ctx context.Context, c *carrel.Client, dir string) (proto.Image, error) {
	b := f.build
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return proto.Image{}, err
	}
	b.Dir, b.Name, b.Shape = dir, cmp.Or(f.request.Name, unlikeBuiltIns(ctx, c, filepath.Base(absolute))), f.request.Shape
	if err := proto.CheckName("image name", b.Name); err != nil {
		return proto.Image{}, fmt.Errorf("%w; give one with --name", err)
	}
	b.FileName = cmp.Or(f.file, filepath.Join(dir, "Dockerfile"))
	if b.Dockerfile, err = readText(b.FileName); err != nil {
		return proto.Image{}, fmt.Errorf("%s: %w", b.FileName, err)
	}
	b.Dockerfile = bytes.ReplaceAll(b.Dockerfile, []byte("\r\n"), []byte("\n"))
	for _, path := range []string{b.FileName + ".dockerignore", filepath.Join(dir, ".dockerignore")} {
		if b.Ignore, err = readText(path); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return proto.Image{}, fmt.Errorf(".dockerignore: %w", err)
	}
	if b.Egress.Allow, err = parseRules(f.allow); err != nil {
		return proto.Image{}, err
	}
	b.Args, b.Pull, b.Progress = withValues(b.Args), pullImage, showProgress
	// The builder is deleted even so.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	return b.Run(ctx, c)
}

// withValues gives an argument that has no value this process's variable, and leaves it out if there is none.
func withValues(args []string) (given []string) {
	for _, arg := range args {
		if strings.Contains(arg, "=") {
			given = append(given, arg)
		} else if value, isSet := os.LookupEnv(arg); isSet {
			given = append(given, arg+"="+value)
		}
	}
	return given
}

func (f *buildFlags) buildRecipe(ctx context.Context, c *carrel.Client, file string) (proto.Image, error) {
	text, err := readText(file)
	if err != nil {
		return proto.Image{}, err
	}
	request, name, dir := f.request, filepath.Base(file), filepath.Dir(file)
	request.Name = cmp.Or(request.Name, strings.TrimSuffix(name, filepath.Ext(name)))
	var recipe struct {
		Copy []recipefile.Copy `yaml:"copy"`
	}
	// Whatever is wrong with it is for the server to say.
	if err := yaml.Unmarshal(text, &recipe); err != nil || len(recipe.Copy) == 0 {
		// An empty recipe must not be taken for none.
		request.Recipe = cmp.Or(string(text), "\n")
		return c.BuildImage(ctx, request, showProgress)
	}
	names, err := f.listCopied(dir, recipe.Copy)
	if err != nil {
		return proto.Image{}, err
	}
	names = slices.DeleteFunc(names, func(other string) bool { return other == name })
	warnOfCredentials(credentialsAmong(dir, names))
	var image proto.Image
	source := imageSource{write: func(to io.Writer) error {
		// An archive that has not been closed can be carried on by another writer.
		first := tar.NewWriter(to)
		if err := first.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}); err != nil {
			return err
		}
		if _, err := first.Write(text); err != nil {
			return err
		}
		return errors.Join(first.Flush(), tree.PackListed(to, dir, names))
	}}
	err = source.send("sending the files", func(archive io.Reader) (err error) {
		image, err = c.BuildImageWithFolder(ctx, request, archive, name, showProgress)
		return err
	})
	return image, err
}

// listCopied names what a recipe copies from its folder. It passes over an item that is wrong, whose line the server gives.
func (f *buildFlags) listCopied(dir string, items []recipefile.Copy) (names []string, _ error) {
	sources := []string{}
	for _, item := range items {
		if item.Check() != nil {
			continue
		}
		sources = append(sources, item.Source())
		for part := item.Source(); part != "."; part = path.Dir(part) {
			if info, err := os.Lstat(filepath.Join(dir, part)); err == nil && info.Mode()&fs.ModeSymlink != 0 {
				return nil, fmt.Errorf("%s is a symlink; copy what it leads to", part)
			}
		}
	}
	chosen := f.copied
	chosen.only = sources
	return chosen.list(dir)
}
