package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
)

// defaultTimeout is E2B's, in seconds.
const defaultTimeout = 300

// templateImages stand in for E2B's own templates, unless the tenant has images of those names.
var templateImages = map[string]string{"base": "headless", "code-interpreter-v1": "python"}

func (d *door) routeSandboxes() {
	control(d, create, "POST /v2/sandboxes", "POST /sandboxes")
	control(d, listSandboxes, "GET /v2/sandboxes", "GET /sandboxes")
	control(d, describe, "GET /sandboxes/{id}")
	control(d, reconnect, "POST /v2/sandboxes/{id}/connect", "POST /sandboxes/{id}/connect", "POST /sandboxes/{id}/resume")
	control(d, pause, "POST /sandboxes/{id}/pause")
	control(d, fork, "POST /sandboxes/{id}/fork")
	control(d, metrics, "GET /sandboxes/{id}/metrics")
	control(d, setNetwork, "PUT /sandboxes/{id}/network")
	control(d, func(ctx context.Context, r *request, _ none) (int, any, error) {
		return http.StatusNoContent, nil, r.session.Delete(ctx)
	}, "DELETE /sandboxes/{id}")
	control(d, func(ctx context.Context, r *request, in timeout) (int, any, error) {
		if in.Timeout == nil {
			return 0, nil, proto.Errorf(proto.Invalid, "timeout is required")
		}
		return http.StatusNoContent, nil, r.session.SetLease(ctx, in.seconds(), leaseEndOf(r.session))
	}, "POST /sandboxes/{id}/timeout")
	d.sandboxRoute("GET /health", func(w http.ResponseWriter, _ *http.Request, h *desktop.Handle) error {
		if !h.Usable() {
			return proto.Errorf(proto.Conflict, "the sandbox is not running")
		}
		w.WriteHeader(http.StatusNoContent)
		return nil
	})
}

type timeout struct{ Timeout *int }

func (t timeout) seconds() int { return *cmp.Or(t.Timeout, new(defaultTimeout)) }

func leaseEndOf(h *desktop.Handle) proto.LeaseEnd {
	return cmp.Or(h.Info().Lease, &proto.Lease{Then: proto.LeaseDelete}).Then
}

func isFalse(given *bool) bool { return given != nil && !*given }

type creation struct {
	timeout
	TemplateID        string
	Metadata, EnvVars map[string]string
	Internet          bool `json:"allow_internet_access"`
	Network           network
	AutoPause         bool
	AutoPauseMemory   *bool
	AutoResume        struct{ Enabled bool }
	MCP, IAM          object
	VolumeMounts      []object
}

func (c creation) check() error {
	switch display := c.EnvVars["DISPLAY"]; {
	case c.TemplateID == "":
		return proto.Errorf(proto.Invalid, "templateID is required")
	case c.MCP != nil:
		return notServed("mcp")
	case c.IAM != nil:
		return notServed("iam")
	case len(c.VolumeMounts) > 0:
		return notServed("volumeMounts")
	case isFalse(c.AutoPauseMemory) && c.AutoResume.Enabled:
		return proto.Errorf(proto.Invalid, "a sandbox that pauses without its memory cannot resume by itself")
	case c.TemplateID == "desktop" && display != "" && display != ownDisplay:
		return notServed("a display other than " + ownDisplay)
	}
	return proto.CheckLease(c.seconds())
}

func (c creation) leaseEnd() proto.LeaseEnd {
	switch {
	case !c.AutoPause:
		return proto.LeaseDelete
	case isFalse(c.AutoPauseMemory):
		return proto.LeaseStop
	case c.AutoResume.Enabled:
		return proto.LeaseSleep
	}
	return proto.LeasePause
}

func create(ctx context.Context, r *request, in creation) (int, any, error) {
	egress, err := in.Network.firstEgress(in.Internet, asksOnPurpose(r.Request) || r.config.Egress.E2BInternet)
	if err = cmp.Or(in.check(), err); err != nil {
		return 0, nil, err
	}
	var h *desktop.Handle
	sources := []proto.CreateSession{
		{Image: imageOf(in.TemplateID)},
		{Image: templateImages[in.TemplateID]},
		{Snapshot: in.TemplateID},
	}
	for _, from := range sources {
		from.Labels = in.Metadata
		from.Env = in.EnvVars
		from.Egress = &egress
		if from.Image+from.Snapshot == "" {
			continue
		}
		if h, err = r.caller.Create(ctx, from); proto.CodeOf(err) != proto.NotFound {
			break
		}
	}
	if proto.CodeOf(err) == proto.NotFound {
		err = proto.Errorf(proto.NotFound,
			"the template %s is neither an image nor a snapshot; carrel image ls lists the images",
			proto.Quote(in.TemplateID))
	}
	if err != nil {
		return 0, nil, err
	}
	made, err := r.handOver(ctx, h, in.seconds(), in.leaseEnd(), in.Network)
	return http.StatusCreated, made, err
}

// handOver gives a new session its lease and opens its ports, or else deletes it, since no one would know of it.
func (r *request) handOver(
	ctx context.Context, h *desktop.Handle, seconds int, then proto.LeaseEnd, ports network,
) (object, error) {
	ctx = context.WithoutCancel(ctx)
	err := h.SetLease(ctx, seconds, then)
	if err == nil {
		err = ports.openPorts(ctx, h)
	}
	if err != nil {
		return nil, errors.Join(err, h.Delete(ctx))
	}
	return r.withTokens(h)
}

func (r *request) withTokens(h *desktop.Handle) (object, error) {
	token, err := r.door.accessTokenFor(h, r.Header.Get(keyHeader))
	sandbox := r.sandboxOf(h.Info())
	sandbox["envdAccessToken"], sandbox["trafficAccessToken"] = token, token
	return sandbox, err
}

// never stands for the end of a session that has none.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// stateOf shows any session that does not run as paused. E2B's SDKs know no other state, and can connect to one in that.
func stateOf(s proto.Session) proto.State {
	if s.State == proto.Running {
		return proto.Running
	}
	return proto.Paused
}

func (r *request) sandboxOf(s proto.Session) object {
	end := *cmp.Or(s.ExpiresAt, &never)
	sandbox := object{
		"sandboxID":   s.ID,
		"templateID":  s.Image,
		"alias":       s.Image,
		"clientID":    "carrel",
		"envdVersion": envdVersion,
		"metadata":    s.Labels,
		"state":       stateOf(s),
		"startedAt":   s.CreatedAt,
		"cpuCount":    s.CPUs,
		"memoryMB":    s.MemoryMB,
		"diskSizeMB":  s.DiskMB,
		"network":     networkOf(s.Egress),
		"domain":      domainOf(r.config.PreviewURL, r.Host),
	}
	if lease := s.Lease; lease != nil {
		onTimeout := "pause"
		if lease.Then == proto.LeaseDelete {
			onTimeout = "kill"
		}
		sandbox["lifecycle"] = object{"onTimeout": onTimeout, "autoResume": lease.Then == proto.LeaseSleep}
		if lease.Until.Before(end) {
			end = lease.Until
		}
	}
	sandbox["endAt"] = end
	return sandbox
}

func describe(ctx context.Context, r *request, _ none) (int, any, error) {
	info, err := r.session.Describe(ctx)
	sandbox := r.sandboxOf(info)
	sandbox["network"].(object)["allowPublicTraffic"] = r.session.IsPublic()
	return http.StatusOK, sandbox, err
}

type withMemory struct {
	timeout
	Memory *bool
}

// reconnect only ever puts off the end of a sandbox that runs, and gives none to a session that has none.
func reconnect(ctx context.Context, r *request, in withMemory) (int, any, error) {
	h := r.session
	before, err := h.Describe(ctx)
	if err = cmp.Or(err, proto.CheckLease(in.seconds())); err != nil {
		return 0, nil, err
	}
	// The lease comes first. The old one could pause the sandbox again once it ran, or be doing so now.
	if lease := before.Lease; lease != nil {
		if before.State != proto.Running || time.Until(lease.Until).Seconds() < float64(in.seconds()) {
			if err := h.SetLease(ctx, in.seconds(), lease.Then); err != nil {
				return 0, nil, err
			}
		}
	}
	status := http.StatusCreated
	switch state := h.Info().State; {
	case state == proto.Running:
		status = http.StatusOK
	case state == proto.Failed || isFalse(in.Memory):
		err = h.Reboot(ctx, proto.Wake{})
	default:
		err = h.Resume(ctx, proto.Wake{})
	}
	if err != nil {
		return 0, nil, err
	}
	sandbox, err := r.withTokens(h)
	return status, sandbox, err
}

func pause(ctx context.Context, r *request, in withMemory) (int, any, error) {
	pause := r.session.Pause
	if isFalse(in.Memory) {
		pause = r.session.PauseWithoutMemory
	}
	already := stateOf(r.session.Info()) == proto.Paused
	// One that has failed has nothing to pause.
	if err := pause(ctx); !already || err != nil && proto.CodeOf(err) != proto.Conflict {
		return http.StatusNoContent, nil, err
	}
	return http.StatusConflict, failure{http.StatusConflict, "the sandbox is paused already"}, nil
}

type forking struct {
	timeout
	Count *int
}

func fork(ctx context.Context, r *request, in forking) (int, any, error) {
	if err := proto.CheckLease(in.seconds()); err != nil {
		return 0, nil, err
	}
	children, err := r.session.Fork(ctx, proto.Fork{Count: in.Count})
	ports := network{AllowPublicTraffic: new(r.session.IsPublic()), MaskRequestHost: r.session.PreviewHost()}
	results := make([]object, len(children))
	for i, child := range children {
		var sandbox object
		h, err := r.caller.Session(ctx, child.ID)
		if err == nil {
			sandbox, err = r.handOver(ctx, h, in.seconds(), leaseEndOf(r.session), ports)
		}
		results[i] = object{"sandbox": sandbox}
		if err != nil {
			results[i] = object{"error": failure{proto.CodeOf(err).Status(), message(err)}}
		}
	}
	return http.StatusCreated, results, err
}
