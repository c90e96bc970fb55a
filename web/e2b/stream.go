package e2b

import (
	"context"
	"crypto/subtle"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/tunnel"
	"github.com/carrel-vm/carrel/web/live/vnc"
	"github.com/carrel-vm/carrel/web/previewurl"
	"github.com/carrel-vm/carrel/web/reply"
)

// The desktop SDK starts a stream with these commands. Its viewers get Carrel's own VNC, under the sandbox's access
// token, so the policy, the journal and a takeover hold for them as for the agent.
var (
	storePassword = regexp.MustCompile(`^x11vnc -storepasswd (\w{8,128}) ~/\.vnc/passwd$`)
	startVNC      = regexp.MustCompile(`^x11vnc -bg -display :0 -forever .*(-nopw|-usepw) 2>\S+( -id \S+)?$`)
	startProxy    = regexp.MustCompile(`^cd /opt/noVNC/utils && \./novnc_proxy --vnc \S+ --listen (\d{1,5}) `)
	awaitPort     = regexp.MustCompile(`^netstat -tuln \| grep ":(\d{1,5}) "$`)
)

const (
	findVNC = "pgrep -x x11vnc"
	stopVNC = "pkill x11vnc"
	// proxyPort is the SDK's usual one.
	proxyPort = 6080
)

// stream is a sandbox's, from when it has a password or is started.
type stream struct {
	session *desktop.Handle
	// password is empty for a public one.
	password string

	// These are set once it has started.
	token string
	port  int
	life  context.Context
	stop  context.CancelFunc
}

func (s stream) isOver() bool { return !s.session.Exists() }

// streamCommand does what one of those commands is for, and gives the line to run in its place. It gives any other as it is.
func (d *door) streamCommand(c call, line string) (string, error) {
	id := c.Info().ID
	s, _ := d.streams.get(id)
	isStarted := s.life != nil
	if match := storePassword.FindStringSubmatch(line); match != nil && !isStarted {
		d.streams.put(id, stream{session: c.Handle, password: match[1]}, math.MaxInt)
		return "true", nil
	}
	if match := startVNC.FindStringSubmatch(line); match != nil && !isStarted {
		return "true", d.startStream(c, s.password, match[1] == "-usepw", match[2] != "")
	}
	switch proxy, awaited := startProxy.FindStringSubmatch(line), awaitPort.FindStringSubmatch(line); {
	case !isStarted:
	case proxy != nil:
		s.port, _ = strconv.Atoi(proxy[1]) // The pattern has only digits.
		d.streams.put(id, s, math.MaxInt)
		return "exec sleep infinity", nil // The SDK kills it.
	case awaited != nil && awaited[1] == strconv.Itoa(s.port), line == findVNC:
		return "echo 1", nil
	case line == stopVNC:
		s.stop()
		d.streams.remove(id)
		return "true", nil
	}
	return line, nil
}

func (d *door) startStream(c call, password string, usesPassword, ofWindow bool) error {
	switch {
	case ofWindow:
		return notServed("the stream of one window")
	case usesPassword && password == "":
		return proto.Errorf(proto.Invalid, "the stream's password has not been stored")
	case !usesPassword && !c.IsPublic():
		return proto.Errorf(proto.Denied,
			"anyone could use this stream; start it with requireAuth, or have the server set egress.e2b_public_ports")
	case !usesPassword:
		password = ""
	}
	s := stream{session: c.Handle, password: password, token: accessTokenIn(c.header), port: proxyPort}
	s.life, s.stop = context.WithCancel(context.Background())
	d.streams.put(c.Info().ID, s, math.MaxInt)
	return nil
}

// streamsBefore serves the requests whose Host is a stream's or a killed sandbox's, and gives the rest to next. page is the viewer.
func (d *door) streamsBefore(page, next http.Handler) http.Handler {
	domain := previewurl.NewDomain(d.svc.Config.PreviewURL)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		site, isPreview := domain.SiteOf(r.Host)
		if !isPreview {
			next.ServeHTTP(w, r)
			return
		}
		switch s, found := d.streams.get(site.Session); {
		case d.svc.IsKnownGone(site.Session):
			answer(w, http.StatusBadGateway,
				object{"code": http.StatusBadGateway, "message": "The sandbox was not found", "sandboxId": site.Session})
		case !found || s.life == nil || s.port != site.Port:
			next.ServeHTTP(w, r)
		case strings.TrimPrefix(r.URL.Path, "/") != "websockify":
			page.ServeHTTP(w, r)
		default:
			fail(w, r, d.serveStream(w, r, s))
		}
	})
}

func (d *door) serveStream(w http.ResponseWriter, r *http.Request, s stream) error {
	h, err := d.svc.AuthenticateConfined(r.Context(), auth.DoorE2B, s.session.Info().ID, s.token)
	if err != nil {
		return err
	}
	hasPassword := subtle.ConstantTimeCompare([]byte(r.URL.Query().Get("password")), []byte(s.password)) == 1
	if s.password != "" && !hasPassword || s.password == "" && !h.IsPublic() {
		return proto.Errorf(proto.Unauthorized, "the stream's password is missing or wrong")
	}
	reply.Upgrade(w, r, h.Identity(), func(ctx context.Context, socket *reply.Socket, stop func(error)) {
		defer context.AfterFunc(s.life, func() { stop(proto.Errorf(proto.Cancelled, "the stream was stopped")) })()
		input := h.InputClient()
		defer input.Release(context.WithoutCancel(ctx))
		stop(h.Watch(ctx, "vnc", func(ctx context.Context, screen desktop.Screen) error {
			return vnc.Serve(ctx, tunnel.New(socket.Conn), vnc.Options{
				Name:   fmt.Sprintf("Carrel %s, operated by an AI agent", h.Info().ID),
				Screen: screen.Feed,
				// RFB has no way to say that input was refused.
				Act: func(action proto.Action) { _, _ = input.Act(ctx, []proto.Action{action}) },
			})
		}))
	})
	return nil
}
