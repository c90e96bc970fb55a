// Command prepare builds the images and templates of make test, unless they are cached. With the
// argument "wide" it adds those of make test-wide, and with "full" those of make test-full too.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/rig"
)

func main() {
	if err := prepare(); err != nil {
		log.Fatal(err)
	}
}

func prepare() error {
	wanted := map[string]proto.BuildImage{"desktop": {Name: "desktop"}, "headless": {Name: "headless"}}
	full := slices.Contains(os.Args, "full")
	if full || slices.Contains(os.Args, "wide") {
		wanted["browser"] = proto.BuildImage{Name: "browser"}
		wanted["python"] = proto.BuildImage{Name: "python"}
		wanted[rig.ServicesImage] = proto.BuildImage{Recipe: rig.ServicesRecipe}
		wanted[rig.SystemdImage] = proto.BuildImage{Recipe: rig.SystemdRecipe}
	}
	if full {
		wanted["office"], wanted["osworld"] = proto.BuildImage{Name: "office"}, proto.BuildImage{Name: "osworld"}
		wanted[rig.ToolkitsImage], wanted[rig.EnginesImage] = proto.BuildImage{Recipe: rig.ToolkitsRecipe}, proto.BuildImage{Recipe: rig.EnginesRecipe}
		wanted[rig.ClientsImage] = proto.BuildImage{Recipe: rig.ClientsRecipe}
		wanted[rig.LanguagesImage] = proto.BuildImage{Recipe: rig.LanguagesRecipe}
	}
	mirror, err := rig.Mirror()
	if err != nil {
		return err
	}
	// A mirror may have a private address, which a guest reaches only by such an entry.
	server, err := rig.NewServer(rig.Path("bin", "carrel"), fmt.Sprintf("egress: {hosts: {%q: %[1]q}}", mirror.Hostname()))
	if err != nil {
		return err
	}
	var builds errgroup.Group
	if err = server.Start(); err == nil {
		if full {
			builds.Go(func() error { return graft(server, mirror.Host) })
			builds.Go(func() error { _, err := rig.StockDisk(); return err })
		}
		for name, request := range wanted {
			builds.Go(func() error {
				_, err := server.BuildImage(context.Background(), request, logAs(name))
				return err
			})
		}
	}
	return errors.Join(err, builds.Wait(), server.Close())
}

func logAs(name string) func(string) {
	return func(message string) { log.Printf("%s: %s", name, message) }
}

// graft imports the smallest Debian as a container image, and has the desktop installed in it. Under emulation that takes long, once.
func graft(server *rig.Server, mirrorHost string) error {
	path, err := rig.SmallestDebian()
	if err != nil {
		return err
	}
	layer, err := tarball.LayerFromFile(path)
	if err != nil {
		return err
	}
	saved := container.Saved(container.Of(v1.Config{Env: []string{"FROM=container"}, WorkingDir: "/srv"}, layer))
	if _, err := server.ImportImage(context.Background(), "test-debian", bytes.NewReader(saved), proto.ImportImage{}, logAs("test-debian")); err != nil {
		return err
	}
	recipe := fmt.Sprintf("{name: %s, base: test-debian, desktop: true, packages: [jq], allow: [%q]}", rig.GraftedImage, mirrorHost)
	_, err = server.BuildImage(context.Background(), proto.BuildImage{Recipe: recipe}, logAs(rig.GraftedImage))
	return err
}
