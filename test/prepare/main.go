// Command prepare builds the images and templates of make test, unless they are cached. The argument
// "wide", "slow" or "full" adds those of that suite and of the ones before it.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/rig"
)

func main() {
	flag.Parse()
	if err := prepare(flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

var (
	coreImages = []proto.BuildImage{{Name: "desktop"}, {Name: "headless"}}
	wideImages = []proto.BuildImage{
		{Name: "browser"},
		{Name: "python"},
		{Name: rig.ServicesImage, Recipe: rig.ServicesRecipe},
	}
	slowImages = []proto.BuildImage{
		{Name: "chromium"},
		{Name: rig.SystemdImage, Recipe: rig.SystemdRecipe},
		{Name: rig.GuideImage, Recipe: rig.GuideRecipe},
	}
	fullImages = []proto.BuildImage{
		{Name: "dev"},
		{Name: "builder", Shape: proto.Shape{MemoryMB: 2048}},
		{Name: "office"},
		{Name: "osworld"},
		{Name: rig.ToolkitsImage, Recipe: rig.ToolkitsRecipe},
		{Name: rig.EnginesImage, Recipe: rig.EnginesRecipe},
		{Name: rig.ClientsImage, Recipe: rig.ClientsRecipe},
		{Name: rig.LanguagesImage, Recipe: rig.LanguagesRecipe},
	}
)

var imagesOf = map[string][]proto.BuildImage{
	"":     coreImages,
	"wide": slices.Concat(coreImages, wideImages),
	"slow": slices.Concat(coreImages, wideImages, slowImages),
	"full": slices.Concat(coreImages, wideImages, slowImages, fullImages),
}

func prepare(suite string) error {
	wanted, known := imagesOf[suite]
	if !known {
		return fmt.Errorf("there is no suite %q: give wide, slow, full or nothing", suite)
	}
	mirror, err := rig.Mirror()
	if err != nil {
		return err
	}
	// A mirror may have a private address, which a guest reaches only by such an entry.
	config := fmt.Sprintf("egress: {hosts: {%q: %[1]q}}", mirror.Hostname())
	server, err := rig.NewServer(rig.Path("bin", "carrel"), config+rig.QuickGuests)
	if err != nil {
		return err
	}
	if err := server.Start(); err != nil {
		return errors.Join(err, server.Close())
	}
	var builds errgroup.Group
	if suite == "full" {
		builds.Go(func() error { return graft(server, mirror.Host) })
		builds.Go(func() error {
			_, err := rig.StockDisk()
			return err
		})
		builds.Go(func() error {
			_, err := server.GNOMEImage(context.Background(), logAs("test-gnome"))
			return err
		})
	}
	for _, request := range wanted {
		builds.Go(func() error {
			_, err := server.BuildImage(context.Background(), request, logAs(request.Name))
			return err
		})
	}
	err = builds.Wait()
	return errors.Join(err, server.Close())
}

func logAs(name string) func(string) {
	return func(message string) { log.Printf("%s: %s", name, message) }
}

// graft imports the smallest Debian as a container image, and has the desktop installed in it. Under emulation
// that takes long, once.
func graft(server *rig.Server, mirrorHost string) error {
	path, err := rig.SmallestDebian()
	if err != nil {
		return err
	}
	layer, err := tarball.LayerFromFile(path)
	if err != nil {
		return err
	}
	ctx := context.Background()
	image := container.Of(v1.Config{Env: []string{"FROM=container"}, WorkingDir: "/srv"}, layer)
	archive := bytes.NewReader(container.Saved(image))
	_, err = server.ImportImage(ctx, "test-debian", archive, proto.ImportImage{}, logAs("test-debian"))
	if err != nil {
		return err
	}
	recipe := fmt.Sprintf("{name: %s, base: test-debian, desktop: true, packages: [jq], allow: [%q]}",
		rig.GraftedImage, mirrorHost)
	_, err = server.BuildImage(ctx, proto.BuildImage{Recipe: recipe}, logAs(rig.GraftedImage))
	return err
}
