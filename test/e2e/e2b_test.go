//go:build vm

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/probed"
)

// runE2B runs a file of test/e2b with Node.
func runE2B(t *testing.T, server *rig.Server, file string, more ...string) string {
	env := append([]string{
		"E2B_API_URL=" + server.URL + "/e2b",
		"E2B_SANDBOX_URL=" + server.URL + "/e2b",
		"E2B_API_KEY=" + server.Token,
		"CARREL_PROBE=" + rig.Path(".cache", "bin", "probe"),
	}, more...)
	return runClient(t, server, "test/e2b", env, "node", "--test-reporter=spec", "--test-force-exit", file)
}

// namingSite is the address of a web server that answers with the name that it was reached by.
func namingSite(t *testing.T) string {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.Host) }))
	t.Cleanup(site.Close)
	return site.Listener.Addr().String()
}

func TestE2BsOwnPackagesWorkUnchanged(t *testing.T) {
	t.Parallel()
	server := ownServer(t, fmt.Sprintf("egress: {hosts: {'*.test': %q}}", namingSite(t)))
	for _, name := range []string{"sandbox", "code", "desktop"} {
		t.Run(name, func(t *testing.T) { runE2B(t, server, name+".test.js") })
	}
	require.Empty(t, must(server.Sessions(t.Context()))(t))
}

func TestE2BsPortsArePublicOnlyByTheOperatorsSetting(t *testing.T) {
	t.Parallel()
	runE2B(t, ownServer(t, "egress: {e2b_public_ports: true}"), "ports.test.js")
}

func TestSlowE2BsTemplatesAreBuilt(t *testing.T) {
	t.Parallel()
	store := newPrivateRegistry(t)
	files := append(busyboxFiles(t), container.Files("bin/env->busybox home/")...)
	store.push("box:1", container.Image(v1.Config{Env: []string{"PATH=/bin"}}, files))
	config := fmt.Sprintf("egress: {hosts: {a.test: %q}, private: [127.0.0.1], e2b_builds: [a.test, %q]}", namingSite(t), store.host)
	server, _ := importingServer(t, config)
	runE2B(t, server, "template.test.js", "REGISTRY="+store.host, "REGISTRY_USER="+registryUser, "REGISTRY_PASSWORD="+registryPassword)
	require.NotRegexp(t, registryPassword+"|WORD.{1,5}private", shell(t, server, t.TempDir(), "carrel audit export"))
}

func TestE2BsStreamShowsTheDesktopAndYieldsToATakeover(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "")
	id, address, _ := strings.Cut(strings.TrimSpace(runE2B(t, server, "stream.js")), " ")
	b := own(t, server.Session(id))
	probe, p := b.probe(), openChromium(b)
	must(probe.Do(b.ctx, "fill 204080"))(t)
	address = strings.Replace(address, "https:", "http:", 1)

	p.open(strings.Replace(address, "password=", "password=wrong", 1))
	p.says("form p", "Give the stream's password")
	p.open(address)
	eventually(t, "204080", func() string { return roughly(p.picture(), 9, 9) })
	p.do(chromedp.MouseClickXY(700, 400))
	must(probe.Until(func(e probed.Event) bool { return e.Type == "press" }))(t)

	person := b.As(must(b.Link(b.ctx, proto.CreateLink{}))(t))
	require.NoError(t, person.TakeOver(b.ctx))
	p.says("form p", "a person has taken over")
}
