package e2b

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/internal/background"
	"github.com/carrel-vm/carrel/proto"
)

const (
	// buildLife is how long a build is known after it was asked for, or ended.
	buildLife = 24 * time.Hour
	// maxBuilds bounds those that are known at once, and maxLogEntries what each has said.
	maxBuilds, maxLogEntries = 10_000, 10_000
	logPage                  = 100
)

// The statuses of a build.
const (
	waiting  = "waiting"
	building = "building"
	ready    = "ready"
	failed   = "error"
)

// build is a template's. The SDKs ask for one, upload its files, start it, and then ask how it goes.
type build struct {
	// owner is the tenant.
	owner string
	// images are the names that it is to have.
	images []string
	shape  proto.Shape

	mu        sync.Mutex
	status    string
	changedAt time.Time
	log       []object
	reason    object
}

func (b *build) isOver() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status != building && time.Since(b.changedAt) > buildLife
}

func (b *build) report(message string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.log) < maxLogEntries {
		b.log = append(b.log, object{"timestamp": time.Now().UTC(), "level": "info", "message": message})
	}
}

func (b *build) begin() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.status != waiting {
		return proto.Errorf(proto.Conflict, "the build has been started already")
	}
	b.status = building
	return nil
}

var failedStep = regexp.MustCompile(`^step (\d+),`)

func (b *build) end(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status, b.changedAt = ready, time.Now()
	if err == nil {
		return
	}
	b.status, b.reason = failed, object{"message": message(err), "logEntries": []object{}}
	// With this the SDKs point at the line of the user's program.
	if step := failedStep.FindStringSubmatch(err.Error()); step != nil {
		b.reason["step"] = step[1]
	}
}

func (d *door) routeBuilds() {
	control(d, d.requestBuild, "POST /v3/templates")
	control(d, d.startBuild, "POST /v2/templates/{template}/builds/{build}")
	control(d, d.describeBuild, "GET /templates/{template}/builds/{build}/status")
}

func (r *request) tenant() string {
	_, makesIn := r.caller.Scope()
	return makesIn
}

type buildRequest struct {
	Name, Alias        string
	Tags               []string
	CPUCount, MemoryMB int
}

func (d *door) requestBuild(ctx context.Context, r *request, in buildRequest) (int, any, error) {
	name, tag, isTagged := strings.Cut(cmp.Or(in.Name, in.Alias), ":")
	if isTagged || len(in.Tags) == 0 {
		in.Tags = slices.Insert(in.Tags, 0, cmp.Or(tag, defaultTag))
	}
	images, tags, err := taggedImages(name, in.Tags)
	if err != nil {
		return 0, nil, err
	}
	b := &build{owner: r.tenant(), images: images, status: waiting, changedAt: time.Now()}
	b.shape = proto.Shape{CPUs: in.CPUCount, MemoryMB: in.MemoryMB}
	for _, image := range images {
		if err := r.caller.CheckMayBuild(ctx, image, b.shape); err != nil {
			return 0, nil, err
		}
	}
	id := uuid.NewString()
	if !d.builds.put(id, b, maxBuilds) {
		return 0, nil, proto.Errorf(proto.NoCapacity, "the server is at its limit of %d builds in a day", maxBuilds)
	}
	names := []string{name}
	made := object{"templateID": images[0], "buildID": id, "public": false, "names": names, "aliases": names, "tags": tags}
	return http.StatusAccepted, made, nil
}

func (d *door) findBuild(ctx context.Context, r *request) (*build, error) {
	b, found := d.builds.get(r.PathValue("build"))
	if !found || b.owner != r.tenant() {
		return nil, proto.Errorf(proto.NotFound, "the build is not known here; a restart of the server ends those under way")
	}
	return b, r.caller.CheckMayBuild(ctx, b.images[0], b.shape)
}

type buildSteps struct {
	FromImage, FromTemplate string
	FromImageRegistry       struct{ Type, Username, Password string }
	Force                   bool
	Steps                   []desktop.Instruction
	StartCmd, ReadyCmd      string
}

func (r *request) instructionsOf(ctx context.Context, in buildSteps) (out desktop.Instructions, err error) {
	out = desktop.Instructions{List: in.Steps, Start: in.StartCmd, Ready: in.ReadyCmd, Allow: r.config.Egress.E2BBuilds}
	if out.Allow == nil && r.config.Egress.E2BInternet {
		out.Allow = []string{allPublic}
	}
	if in.Force && len(in.Steps) > 0 {
		out.List[0].Force = true
	}
	switch registry := in.FromImageRegistry; {
	case in.FromTemplate != "":
		out.Base, err = r.findImage(ctx, in.FromTemplate)
	case in.FromImage == "" || strings.TrimSuffix(in.FromImage, ":latest") == baseImage:
		out.Base, err = r.findImage(ctx, "base")
	case registry.Type != "" && registry.Type != "registry":
		err = notServed("the credentials of AWS or Google for a registry, only a name and a password")
	default:
		out.Pull = desktop.ImageReference{Image: in.FromImage, Username: registry.Username, Password: registry.Password}
	}
	return out, err
}

func (d *door) startBuild(ctx context.Context, r *request, in buildSteps) (int, any, error) {
	b, err := d.findBuild(ctx, r)
	if err != nil {
		return 0, nil, err
	}
	instructions, err := r.instructionsOf(ctx, in)
	if err != nil {
		return 0, nil, err
	}
	if err := b.begin(); err != nil {
		return 0, nil, err
	}
	caller := r.caller
	started := caller.InBackground(func(ctx context.Context) { b.end(b.run(ctx, caller, instructions)) })
	if !started {
		return 0, nil, background.ErrShuttingDown
	}
	return http.StatusAccepted, object{}, nil
}

func (b *build) run(ctx context.Context, caller *desktop.Caller, in desktop.Instructions) error {
	in.Name = b.images[0]
	_, err := caller.BuildInstructions(ctx, in, b.shape, b.report)
	if err != nil && len(in.Allow) == 0 {
		return fmt.Errorf("%w\nA build has no network unless the server sets egress.e2b_builds or egress.e2b_internet", err)
	}
	for i := 1; i < len(b.images) && err == nil; i++ {
		err = caller.CopyImage(ctx, in.Name, b.images[i])
	}
	return err
}

func (d *door) describeBuild(ctx context.Context, r *request, _ none) (int, any, error) {
	b, err := d.findBuild(ctx, r)
	if err != nil {
		return 0, nil, err
	}
	offset, _ := strconv.Atoi(r.URL.Query().Get("logsOffset")) // Without one it is the start.
	b.mu.Lock()
	defer b.mu.Unlock()
	entries := b.log[min(max(0, offset), len(b.log)):]
	info := object{
		"templateID": b.images[0],
		"buildID":    r.PathValue("build"),
		"status":     b.status,
		"logs":       []string{},
		"logEntries": append([]object{}, entries[:min(len(entries), logPage)]...),
	}
	if b.reason != nil {
		info["reason"] = b.reason
	}
	return http.StatusOK, info, nil
}
