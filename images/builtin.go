package images

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/carrel-vm/carrel/proto/yamlfile"
)

const (
	suite          = "trixie"
	xServerPackage = "tigervnc-standalone-server"
)

// Each folder holds recipe.yaml and, under files/, what the recipe adds to the guest.
//
//go:embed all:builtin
var builtinFS embed.FS

// builtinNames has each base before the images that extend it.
var builtinNames = []string{"headless", "desktop", "browser", "chromium", "office", "osworld", "python", "dev", "builder"}

// reservedNames are the built-in images that a recipe cannot replace. Users may have images with the others' names, and
// keep them.
var reservedNames = builtinNames[:3]

var builtins = sync.OnceValue(func() map[string]Image {
	all := map[string]Image{"": {Root: Root{Suite: suite}}}
	for _, name := range builtinNames {
		image, err := loadBuiltin(name, all)
		if err != nil {
			panic(fmt.Sprintf("built-in image %s: %v", name, err))
		}
		all[name] = image
	}
	delete(all, "")
	return all
})

func loadBuiltin(name string, bases map[string]Image) (Image, error) {
	data, err := builtinFS.ReadFile(path.Join("builtin", name, "recipe.yaml"))
	if err != nil {
		return Image{}, err
	}
	var recipe struct {
		Recipe `yaml:",inline"`
		Setup  string `yaml:"setup"`
		// FilesOf names other built-in images whose own files this one has too.
		FilesOf []string `yaml:"files_of"`
	}
	if recipe.source, err = yamlfile.Decode(data, &recipe); err != nil {
		return Image{}, err
	}
	recipe.Name = name
	for _, owner := range append(recipe.FilesOf, name) {
		files, err := builtinFiles(owner)
		if err != nil {
			return Image{}, err
		}
		recipe.Files = append(recipe.Files, files...)
	}
	image, err := extend(bases[recipe.Base], &recipe.Recipe, Image{})
	image.BuiltIn = true
	if recipe.Setup != "" {
		image.Root.Setup = append(slices.Clone(image.Root.Setup), recipe.Setup)
	}
	return image, err
}

func builtinFiles(name string) (files []File, _ error) {
	folder := path.Join("builtin", name, "files")
	err := fs.WalkDir(builtinFS, "builtin", func(at string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasPrefix(at, folder) {
			return err
		}
		content, err := builtinFS.ReadFile(at)
		files = append(files, File{Path: strings.TrimPrefix(at, folder), Content: string(content)})
		return err
	})
	return files, err
}
