package images

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Image is a recipe with its bases folded in.
type Image struct {
	Name        string            `json:"name"`
	Description string            `json:"description,omitempty"`
	BuiltIn     bool              `json:"-"`
	Root        Root              `json:"root"`
	Env         map[string]string `json:"env,omitempty"`
	Files       []File            `json:"files,omitempty"`
	// Screen is nil for a headless image.
	Screen *Screen `json:"screen,omitempty"`
	// Init is systemd, if each session is to boot that.
	Init string `json:"init,omitempty"`
	// Services are kept running.
	Services [][]string `json:"services,omitempty"`
	// Warm programs are opened and closed in the template, so that sessions share their cached files.
	Warm [][]string `json:"warm,omitempty"`
	// Open programs are opened in each session as it is created.
	Open [][]string `json:"open,omitempty"`
	// Preload lists Python modules. With any, a session starts with a running kernel that has loaded them.
	Preload []string `json:"preload,omitempty"`
	// User and Entrypoint are an imported image's.
	User       *guest.User `json:"user,omitempty"`
	Entrypoint []string    `json:"entrypoint,omitempty"`
	// EntrypointAs runs the entry point, if that is not User.
	EntrypointAs string `json:"entrypoint_as,omitempty"`
	// EntrypointEnv is for the entry point and Ready alone.
	EntrypointEnv map[string]string `json:"entrypoint_env,omitempty"`
	// Ready is optional. Each new session then starts the entry point, and is ready once this has ended well.
	Ready []string `json:"ready,omitempty"`
	// Disk has the keys of the layers that a session's disk starts as, lowest first, and DiskMB is its size. Without
	// them it starts empty.
	Disk   []string `json:"disk,omitempty"`
	DiskMB int      `json:"disk_mb,omitempty"`
	// RootStamp is of the root that the disk was written over, if another could be built in its place.
	RootStamp string `json:"root_stamp,omitempty"`
	// Firmware is set for a stock guest, which boots from its disk and has no root.
	Firmware string `json:"firmware,omitempty"`
	// Virtio and Hooks are a stock guest's. Shape is optional, and is the size of sessions that ask for no other.
	Virtio bool             `json:"virtio,omitempty"`
	Hooks  proto.StockHooks `json:"hooks,omitzero"`
	Shape  proto.Shape      `json:"shape,omitzero"`
	// Source is set for an image that was saved from a session of this server or fleet, or is built on one that was.
	Source *Source `json:"source,omitempty"`
	// Steps are yet to be run.
	Steps []Step `json:"-"`
}

// Root is all that decides a root file system. Images with equal roots share one file.
type Root struct {
	Suite    string   `json:"suite"`
	Packages []string `json:"packages"`
	// Setup scripts run in a chroot on the host, so only built-in recipes have them.
	Setup []string `json:"setup"`
	// Imported is the id of a container image, or the digest of a file. Such a root has none of the above, and cannot
	// be built again.
	Imported     string `json:"imported,omitempty"`
	ImportRecipe int    `json:"import_recipe,omitempty"`
}

// Key names the root's content.
func (r Root) Key() string { return Digest(r) }

// Key names the image's content, whatever the image is called.
func (i Image) Key() string {
	i.Name, i.Description, i.Source = "", "", nil
	return Digest(i)
}

// Digest is a short hash of the values' JSON form.
func Digest(values ...any) string {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(values); err != nil {
		panic(err) // Only a channel or a function cannot be encoded.
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// extend lays a recipe over its base. desktop is the built-in image, for a recipe that asks for it.
func extend(base Image, r *Recipe, desktop Image) (Image, error) {
	if base.Firmware != "" {
		err := fmt.Errorf(
			"%q is a stock guest, with no agent to follow a recipe; set a session up by hand, and save that", base.Name)
		return Image{}, r.source.At(err, "base")
	}
	image := base
	image.Name = r.Name
	image.Description = r.Description
	image.BuiltIn = false
	image.Env = map[string]string{}
	maps.Copy(image.Env, base.Env)
	maps.Copy(image.Env, r.Env)
	if err := proto.CheckEnv(image.Env); err != nil {
		return Image{}, r.source.At(fmt.Errorf("with that of its base: %w", err), "env")
	}
	if r.Desktop && base.Screen == nil {
		if base.Root.Imported == "" {
			return Image{}, r.source.At(errors.New("desktop is for an imported base; use base desktop"), "desktop")
		}
		graftDesktop(&image, r, desktop)
	}
	addPackages(&image, r)
	image.Files = slices.Concat(image.Files, r.Files)
	image.Services = slices.Concat(image.Services, r.Services)
	image.Preload = slices.Concat(image.Preload, r.Preload)
	image.Warm = slices.Concat(image.Warm, r.Warm)
	image.Open = slices.Concat(image.Open, r.Open)
	if err := addCopies(&image, r); err != nil {
		return Image{}, err
	}
	addCommands(&image, r)
	if r.Screen != nil {
		if image.Screen == nil && !slices.Contains(slices.Concat(image.Root.Packages, r.Packages), xServerPackage) {
			err := fmt.Errorf("a screen needs an X server: use base desktop or desktop: true, or add the package %s",
				xServerPackage)
			return Image{}, r.source.At(err, "screen")
		}
		image.Screen = r.Screen
	}
	for key, programs := range r.programs() {
		if len(programs) > 0 && image.Screen == nil && key != "services" {
			err := fmt.Errorf("%s needs a display, and base %q has none; use base desktop", key, base.Name)
			return Image{}, r.source.At(err, key)
		}
	}
	return image, nil
}
