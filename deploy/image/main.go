// Command image writes Carrel's container image, in the format of docker save, with no daemon and no root. It has
// the .deb on a minimal Debian, and the kernel and some root file systems ready built, since a pod may not have the
// privileges to build them.
package main

import (
	"archive/tar"
	"context"
	_ "embed" // For the script.
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

// user is the one that deploy/chart runs it as.
const user = "10001"

//go:embed add-images
var addImages []byte

func main() {
	library := &images.Library{}
	flag.StringVar(&library.Dir, "cache", ".cache/images", "the folder in which root file systems are built and kept")
	flag.StringVar(&library.Mirror, "mirror", "", "the Debian mirror (default mmdebstrap's own)")
	included := flag.String("images", "headless desktop browser", "the built-in images whose root file systems it has")
	dist := flag.String("dist", "dist", "the folder that has the .deb, and gets the image")
	flag.Parse()
	if err := build(context.Background(), library, strings.Fields(*included), *dist); err != nil {
		log.Fatal(err)
	}
}

func build(ctx context.Context, library *images.Library, included []string, dist string) (err error) {
	if library.Dir, err = filepath.Abs(library.Dir); err != nil {
		return err
	}
	work, err := library.Scratch()
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	system := filepath.Join(work, "system.tar")
	guests := filepath.Join(work, "guests.tar")
	if err := writeSystem(ctx, system, filepath.Join(dist, "carrel_"+proto.Version+"_amd64.deb"), library); err != nil {
		return err
	}
	if err := writeGuests(ctx, guests, library, included); err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: "amd64",
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       user + ":" + user,
			Entrypoint: []string{"/usr/bin/carrel"},
			Cmd:        []string{"serve"},
			Env:        []string{"PATH=/usr/sbin:/usr/bin", "CARREL_HOME=/var/lib/carrel"},
		},
	})
	if err != nil {
		return err
	}
	for _, file := range []string{guests, system} {
		layer, err := tarball.LayerFromFile(file)
		if err != nil {
			return err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return err
		}
	}
	target := filepath.Join(dist, "carrel-"+proto.Version+"-image.tar")
	if err := tarball.WriteToFile(target, name.MustParseReference("carrel:"+proto.Version), image); err != nil {
		return err
	}
	fmt.Println(target)
	return nil
}

func writeSystem(ctx context.Context, target, deb string, library *images.Library) error {
	depends, err := exec.CommandContext(ctx, "dpkg-deb", "--field", deb, "Depends").Output()
	if err != nil {
		return fmt.Errorf("read %s, which make deb writes: %w", deb, err)
	}
	headless, err := library.Get("headless")
	if err != nil {
		return err
	}
	args := []string{
		"--quiet", "--mode=unshare", "--keyring=" + images.Keyring, "--variant=minbase", "--format=tar",
		"--include=" + packageNames(string(depends)),
		`--customize-hook=chroot "$1" useradd --uid ` + user +
			` --user-group --home-dir /var/lib/carrel --create-home carrel`,
		"--customize-hook=upload /dev/fd/3 /tmp/carrel.deb",
		`--customize-hook=chroot "$1" sh -c 'dpkg --install /tmp/carrel.deb >/dev/null && rm /tmp/carrel.deb /etc/apt/sources.list'`,
		headless.Root.Suite, target,
	}
	if library.Mirror != "" {
		args = append(args, library.Mirror)
	}
	// Inside its namespace, mmdebstrap could not open the file by its name.
	file, err := os.Open(deb)
	if err != nil {
		return err
	}
	defer file.Close()
	log.Print("installing the package on Debian ", headless.Root.Suite)
	cmd := exec.CommandContext(ctx, "mmdebstrap", args...)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{file}, os.Stderr
	return cmd.Run()
}

// packageNames reduces a .deb's Depends field to names and commas, by dropping versions and white space.
func packageNames(depends string) string {
	return regexp.MustCompile(`\(.*?\)|\s`).ReplaceAllString(depends, "")
}

func writeGuests(ctx context.Context, target string, library *images.Library, included []string) error {
	progress := func(message string) { log.Print(message) }
	kernel, err := library.BuildKernel(ctx, progress)
	if err != nil {
		return err
	}
	sources := map[string]bool{kernel.Path: true, kernel.ModulesPath: true}
	for _, name := range included {
		image, err := library.Get(name)
		if err != nil {
			return err
		}
		root, err := library.BuildRoot(ctx, image, progress)
		sources[root] = true
		if err != nil {
			return err
		}
	}
	return writeArchive(target, library.Dir, sources)
}

// writeArchive writes a layer with the add-images script, the seccomp profile and the sources, which keep their paths
// under cacheDir.
func writeArchive(target, cacheDir string, sources map[string]bool) error {
	profile, err := seccompProfile()
	if err != nil {
		return err
	}
	file, err := os.Create(target)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	err = errors.Join(
		addContent(archive, "usr/lib/carrel/add-images", 0o755, addImages),
		addContent(archive, "usr/share/carrel/seccomp.json", 0o644, profile),
	)
	for source := range sources {
		inImage := path.Join("usr/share/carrel/images", strings.TrimPrefix(source, cacheDir))
		err = errors.Join(err, addFile(archive, inImage, source))
	}
	return errors.Join(err, archive.Close(), file.Close())
}

func addContent(archive *tar.Writer, name string, mode int64, content []byte) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := archive.Write(content)
	return err
}

func addFile(archive *tar.Writer, name, from string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o444, Size: info.Size()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}
