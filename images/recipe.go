// Package images turns recipes into what a VM boots: a read-only root file system, a kernel and an initramfs.
package images

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/carrel-vm/carrel/images/recipefile"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
	"github.com/carrel-vm/carrel/proto/yamlfile"
)

// Recipe is an image as its author writes it: a base, and what to add.
type Recipe struct {
	Name        string            `yaml:"name"`
	Description string            `yaml:"description"`
	Base        string            `yaml:"base"`
	Desktop     bool              `yaml:"desktop"`
	Init        string            `yaml:"init"`
	Packages    []string          `yaml:"packages"`
	Env         map[string]string `yaml:"env"`
	Files       []File            `yaml:"files"`
	Copy        []recipefile.Copy `yaml:"copy"`
	Run         []Command         `yaml:"run"`
	Allow       []string          `yaml:"allow"`
	Screen      *Screen           `yaml:"screen"`
	Services    [][]string        `yaml:"services"`
	Warm        [][]string        `yaml:"warm"`
	Open        [][]string        `yaml:"open"`
	Preload     []string          `yaml:"preload"`

	source yamlfile.Document
	// folder has what is beside the recipe, if that was sent with it.
	folder *Folder
}

// File is written into the guest before a recipe's commands, or without any when a template boots.
type File struct {
	Path    string `yaml:"path" json:"path"`
	Content string `yaml:"content" json:"content"`
	Mode    string `yaml:"mode" json:"mode,omitempty"`
}

// Screen is the size of a desktop unless a session asks for another.
type Screen struct {
	Width  int `yaml:"width" json:"width"`
	Height int `yaml:"height" json:"height"`
}

// Debian's rule for package names. It also keeps apt's options and patterns out.
var packagePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+]$`)

var modulePattern = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`)

// ParseRecipe reads and checks a recipe. Its errors name the line.
func ParseRecipe(data []byte, limits proto.Limits) (*Recipe, error) {
	var r Recipe
	var err error
	if r.source, err = yamlfile.Decode(data, &r); err != nil {
		return nil, err
	}
	if r.source == (yamlfile.Document{}) {
		return nil, proto.Errorf(proto.Invalid, "the recipe is empty")
	}
	// The decoder drops an item with no value, and the steps after it would have the wrong lines.
	return &r, cmp.Or(r.source.Within("run").RefuseBlanks(), r.check(limits))
}

func (r *Recipe) check(limits proto.Limits) error {
	if r.Name != "" {
		if err := proto.CheckName("image name", r.Name); err != nil {
			return r.source.At(err, "name")
		}
	}
	if r.Init != "" && r.Init != guest.Systemd {
		err := fmt.Errorf("init must be %s, or left out; it is %s", guest.Systemd, proto.Quote(r.Init))
		return r.source.At(err, "init")
	}
	for i, name := range r.Packages {
		if !packagePattern.MatchString(name) {
			return r.source.At(fmt.Errorf("%s is not a Debian package name", proto.Quote(name)), "packages", i)
		}
	}
	for i, command := range r.Run {
		if strings.TrimSpace(command.Command) == "" || strings.ContainsRune(command.Command+command.User, 0) {
			return r.source.At(errors.New("a step must have a command, with no NUL character"), "run", i)
		}
	}
	for i, name := range r.Preload {
		if !modulePattern.MatchString(name) {
			return r.source.At(fmt.Errorf("%s is not the name of a Python module", proto.Quote(name)), "preload", i)
		}
	}
	if err := proto.CheckEnv(r.Env); err != nil {
		return r.source.At(err, "env")
	}
	for i, file := range r.Files {
		if !path.IsAbs(file.Path) || strings.HasSuffix(file.Path, "/") || strings.ContainsRune(file.Path, 0) {
			err := fmt.Errorf("path %s must be the absolute path of a file", proto.Quote(file.Path))
			return r.source.At(err, "files", i, "path")
		}
		if _, err := file.Permissions(); err != nil {
			return r.source.At(err, "files", i, "mode")
		}
	}
	for i, item := range r.Copy {
		if err := item.Check(); err != nil {
			return r.source.At(err, "copy", i)
		}
	}
	if r.Screen != nil {
		if err := limits.CheckScreen(r.Screen.Width, r.Screen.Height); err != nil {
			return r.source.At(err, "screen")
		}
	}
	for key, programs := range r.programs() {
		for i, argv := range programs {
			if err := proto.CheckArgv(argv); err != nil {
				return r.source.At(err, key, i)
			}
		}
	}
	return nil
}

// CheckAllow names the line of the first egress rule that check refuses.
func (r *Recipe) CheckAllow(check func(rule string) error) error {
	for i, rule := range r.Allow {
		if err := check(rule); err != nil {
			return r.source.At(err, "allow", i)
		}
	}
	return nil
}

func (r *Recipe) programs() map[string][][]string {
	return map[string][][]string{"services": r.Services, "warm": r.Warm, "open": r.Open}
}

// Permissions reads Mode, which is octal and 644 when empty.
func (f File) Permissions() (uint32, error) {
	if f.Mode == "" {
		return 0o644, nil
	}
	mode, err := strconv.ParseUint(strings.TrimPrefix(f.Mode, "0o"), 8, 9)
	if err != nil {
		return 0, fmt.Errorf("mode %s must be permissions in octal, such as 644 or 755", proto.Quote(f.Mode))
	}
	return uint32(mode), nil
}
