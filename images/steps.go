package images

import (
	"context"
	_ "embed" // For the scripts.
	"fmt"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// stepRecipe is raised when the same step would give another disk.
const stepRecipe = 1

// Command is an item of a recipe's run. One that has no user may be written as its text alone.
type Command struct {
	Command string `yaml:"command"`
	User    string `yaml:"user"`
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (c *Command) UnmarshalYAML(node *yaml.Node) error {
	type plain Command
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&c.Command)
	}
	return node.Decode((*plain)(c))
}

// Step is a change to an image's disk, made in a VM. Its JSON is all that decides the result.
type Step struct {
	// Title says which step it is.
	Title string `json:"-"`
	// Files are written first, and Archive is unpacked. Then Argv, if any, runs as As. Its program is bash, or in its
	// absence sh.
	Files   []File
	Archive *Archive `json:",omitempty"`
	Argv    []string
	As      string
	Env     map[string]string
	// User is the image's at this step.
	User *guest.User
	// Allow are the egress rules.
	Allow []string
	// Init is booted first.
	Init string `json:",omitempty"`
	// Salt makes it differ from a step that is cached.
	Salt string `json:",omitempty"`
}

// StepRunner runs steps.
type StepRunner interface {
	// RunStep boots the image's root and disk, grown to diskMB, and runs the step. At target it writes a layer to go on
	// top of that disk.
	RunStep(ctx context.Context, on Image, step Step, diskMB int, target string) error
}

var (
	//go:embed scripts/install.sh
	installScript string
	//go:embed scripts/graft.sh
	graftScript string
	//go:embed scripts/systemd.sh
	systemdScript string
)

// aptStep installs packages. Those that end in a question mark are left out if the system has none of that name.
func aptStep(title string, packages []string, r *Recipe, image Image) Step {
	return Step{
		Title: title, Argv: slices.Concat([]string{"bash", "-euc", installScript, "install"}, packages), As: "root",
		User: image.User, Allow: append([]string{"preset:apt"}, r.Allow...),
	}
}

var systemdPackages = []string{"dbus", "systemd", "systemd-sysv"}

// addPackages puts the recipe's packages and its init in the root, if that can be built again, and otherwise in steps.
func addPackages(image *Image, r *Recipe) {
	var forInit []string
	if r.Init != "" && image.Init == "" {
		image.Init, forInit = r.Init, systemdPackages
	}
	if image.Root.Imported == "" && len(image.Disk) == 0 {
		packages := slices.Concat(image.Root.Packages, forInit, r.Packages)
		slices.Sort(packages)
		image.Root.Packages = slices.Compact(packages)
		return
	}
	if forInit != nil {
		step := aptStep(fmt.Sprintf("line %d: installing systemd", r.source.Line("init")), forInit, r, *image)
		step.Argv[2] = systemdScript + installScript
		image.Steps = append(image.Steps, step)
	}
	if len(r.Packages) > 0 {
		title := fmt.Sprintf("line %d: installing packages", r.source.Line("packages"))
		image.Steps = append(image.Steps, aptStep(title, r.Packages, r, *image))
	}
}

// graftDesktop gives an image what the built-in desktop has, from the image's own distribution.
func graftDesktop(image *Image, r *Recipe, desktop Image) {
	var packages []string
	for _, name := range desktop.Root.Packages {
		if name == xServerPackage || strings.HasPrefix(name, "xf") {
			packages = append(packages, name)
		} else if !strings.HasPrefix(name, "python3-") && name != "git" { // They are large, and no part of a desktop.
			packages = append(packages, name+"?")
		}
	}
	setUp := Step{
		Title: "setting up the desktop",
		Argv:  []string{"bash", "-euc", graftScript, "graft", desktop.Root.Setup[len(desktop.Root.Setup)-1]},
		As:    "root",
		User:  image.User,
	}
	image.Steps = append(image.Steps, aptStep("installing the desktop", packages, r, *image), setUp)
	user := guest.User{Name: "user", Home: "/home/user"}
	if image.User != nil && image.User.Dir != "/" {
		user.Dir = image.User.Dir
	}
	if image.User != nil {
		image.EntrypointAs = image.User.Name
	}
	image.User, image.Screen = &user, desktop.Screen
	// The image may have a Python of its own there.
	isPython := func(file File) bool { return file.Path == "/usr/local/bin/python" }
	image.Files = slices.Concat(slices.DeleteFunc(slices.Clone(desktop.Files), isPython), image.Files)
	image.Services = slices.Concat(desktop.Services, image.Services)
	image.Warm = slices.Concat(desktop.Warm, image.Warm)
	for name, value := range desktop.Env {
		if _, set := image.Env[name]; !set {
			image.Env[name] = value
		}
	}
}

// addStep has the first step write the image's files, which the template then leaves as the steps have left them.
func (i *Image) addStep(step Step) {
	step.Files, step.User = i.Files, i.User
	i.Steps, i.Files = append(i.Steps, step), nil
}

func addCommands(image *Image, r *Recipe) {
	for i, command := range r.Run {
		first, _, _ := strings.Cut(strings.TrimSpace(command.Command), "\n")
		line := r.source.Line("run", i)
		image.addStep(Step{
			Title: fmt.Sprintf("line %d: step %d of %d, %s", line, i+1, len(r.Run), proto.Quote(first)),
			Argv:  []string{"bash", "-ec", command.Command},
			As:    command.User,
			Env:   image.Env,
			Allow: r.Allow,
			Init:  image.Init,
		})
	}
}

// RunSteps does the image's steps, or finds them done, and gives the image that results. If one fails, those before it
// stay cached.
func (l *Library) RunSteps(
	ctx context.Context, image Image, runner StepRunner, diskMB int, progress Progress,
) (Image, error) {
	steps := image.Steps
	image.Steps = nil
	if len(steps) == 0 {
		return image, nil
	}
	root, err := l.BuildRoot(ctx, image, progress)
	if err != nil {
		return image, err
	}
	if image.RootStamp, err = stamp(root); err != nil {
		return image, err
	}
	diskMB = max(diskMB, image.DiskMB)
	for _, step := range steps {
		if err := l.putDraft(image); err != nil {
			return image, err
		}
		// What a step fetched may be what only its tenant can reach.
		key := Digest(stepRecipe, l.tenant+l.Builder, image.Root.Key(), image.RootStamp, image.Disk, diskMB, step)
		ran := false
		err := once(ctx, l.DiskPath(key), func(partial string) error {
			progress(step.Title)
			ran = true
			_ = os.Remove(partial) // A server that died may have left it.
			return runner.RunStep(ctx, image, step, diskMB, partial)
		})
		if err != nil {
			return image, fmt.Errorf("%s: %w", step.Title, err)
		}
		if !ran {
			progress(step.Title + " (cached)")
		}
		image.Disk, image.DiskMB = append(slices.Clone(image.Disk), key), diskMB
	}
	return image, l.putDraft(image)
}
