package images

import (
	"cmp"
	"crypto/rand"
	_ "embed" // For the scripts.
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Instructions describe an image as E2B's templates do.
type Instructions struct {
	Name string
	// Base names an image of the library's. Without it, Pull says where the base is.
	Base string
	Pull Reference
	List []Instruction
	// Start is optional, and runs in each new session. The session is ready once Ready, which is optional too, succeeds.
	Start, Ready string
	// Allow are the egress rules of the commands, and of the pull.
	Allow []string
}

// Instruction is one of a Dockerfile's: RUN, COPY, ENV, WORKDIR or USER.
type Instruction struct {
	Type string
	Args []string
	// FilesHash names the upload of a COPY.
	FilesHash string
	// Force has it and all that follow run again, although they are cached.
	Force bool
}

var (
	//go:embed scripts/adduser.sh
	addUserScript string
	//go:embed scripts/copy.sh
	copyScript string
)

const (
	stagingDir  = "/var/tmp/carrel-copy"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// follower turns instructions into an image's steps.
type follower struct {
	library *Library
	image   Image
	allow   []string
	// env is the build's. Sessions do not get it, since it may hold credentials.
	env map[string]string
	// salt is for the next step.
	salt    string
	folders []*Folder
}

// Follow lays instructions over a base. Call done once the image's steps have run, even after an error.
func (l *Library) Follow(in Instructions, base Image) (_ Image, done func(), _ error) {
	f := &follower{library: l, allow: in.Allow, env: map[string]string{}}
	done = func() {
		for _, folder := range f.folders {
			_ = folder.Close() // It was only read.
		}
	}
	var err error
	if f.image, err = extend(base, &Recipe{Name: in.Name, Description: "an E2B template"}, Image{}); err != nil {
		return Image{}, done, err
	}
	if in.Base == "" {
		f.image.addStep(Step{Title: "adding the user", Argv: []string{"bash", "-euc", addUserScript}, As: "root"})
		f.image.User = &guest.User{Name: "user", Home: "/home/user"}
	}
	for i, instruction := range in.List {
		title := fmt.Sprintf("step %d, %s %s", i+1, instruction.Type, proto.Quote(strings.Join(instruction.Args, " ")))
		if instruction.Type == "ENV" {
			title = fmt.Sprintf("step %d, ENV", i+1)
		}
		if err := f.follow(instruction, title); err != nil {
			return Image{}, done, fmt.Errorf("%s: %w", title, err)
		}
	}
	if in.Start+in.Ready != "" {
		f.image.EntrypointAs, f.image.EntrypointEnv = "", f.env
		f.image.Entrypoint = inShell(cmp.Or(in.Start, "true"))
		f.image.Ready = inShell(fmt.Sprintf("until {\n%s\n}; do sleep 0.2; done", cmp.Or(in.Ready, "true")))
	}
	return f.image, done, cmp.Or(proto.CheckEnv(f.env), proto.CheckArgv([]string{"sh", in.Start, in.Ready}))
}

func inShell(command string) []string {
	return []string{"sh", "-c", `exec "$(command -v bash || echo sh)" -c -- "$0"`, command}
}

func (f *follower) user() guest.User { return *cmp.Or(f.image.User, &guest.User{Name: "user"}) }

func (f *follower) add(step Step) {
	step.Salt, f.salt = f.salt, ""
	f.image.addStep(step)
}

func (f *follower) follow(in Instruction, title string) error {
	if len(in.Args) == 0 || in.Type == "COPY" && len(in.Args) < 2 {
		return proto.Errorf(proto.Invalid, "it lacks an argument")
	}
	if err := proto.CheckArgv(append([]string{in.Type}, in.Args...)); err != nil {
		return err
	}
	if in.Force {
		f.salt = rand.Text()
	}
	const mostArgs = 4
	args, user := append(slices.Clone(in.Args), make([]string, mostArgs)...), f.user()
	switch in.Type {
	case "RUN":
		env := proto.Merge(f.image.Env, f.env)
		f.add(Step{Title: title, Argv: []string{"bash", "-c", "--", args[0]}, As: args[1], Env: env, Allow: f.allow, Init: f.image.Init})
	case "ENV":
		for i := 0; i < len(in.Args); i += 2 {
			known := proto.Merge(proto.Merge(map[string]string{"PATH": defaultPath}, f.image.Env), f.env)
			f.env[args[i]] = os.Expand(args[i+1], func(name string) string { return known[name] })
		}
	case "USER":
		name, _, _ := strings.Cut(args[0], ":")
		user.Name, user.Home = args[0], "/home/"+name
		if name == "root" || name == "0" {
			user.Home = "/root"
		}
		f.image.User = &user
	case "WORKDIR":
		user.Dir = user.Resolve(args[0])
		const script = `[ -d "$1" ] || { mkdir -p "$1" && chown "$2" "$1"; }`
		f.add(Step{Title: title, Argv: []string{"bash", "-ec", script, "workdir", user.Dir, user.Name}, As: "root"})
		f.image.User = &user
	case "COPY":
		return f.copy(title, in.FilesHash, args[0], args[1], cmp.Or(args[2], user.Name), args[3])
	default:
		return proto.Errorf(proto.Invalid, "an instruction must be RUN, COPY, ENV, WORKDIR or USER")
	}
	return nil
}

// copy unpacks an upload, whose names are from the client's folder, and moves what source names to its place.
func (f *follower) copy(title, upload, source, to, owner, mode string) error {
	folder, err := f.library.openUpload(upload)
	if err != nil {
		return err
	}
	f.folders = append(f.folders, folder)
	archive, err := folder.part(".", stagingDir)
	if err != nil {
		return err
	}
	// The upload has only what a pattern matched, so it is enough to know the folder that the pattern is in.
	if at := strings.IndexAny(source, "*?[{"); at >= 0 {
		source = path.Dir(source[:at] + "x")
	}
	target := f.user().Resolve(to)
	if strings.HasSuffix(to, "/") {
		target += "/"
	}
	argv := []string{"bash", "-euc", copyScript, "copy", stagingDir, path.Join(stagingDir, path.Clean("/"+source)), target, owner, mode}
	f.add(Step{Title: title, Archive: archive, Argv: argv, As: "root"})
	return nil
}
