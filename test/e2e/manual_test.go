//go:build vm

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/manual"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/mock"
)

const madeUpToken = "a-made-up-token"

// pageSetUps has what a page takes its reader to have, beyond a server, carrel and the Python SDK.
var pageSetUps = map[string]func(*reader){
	"docs/guides/mcp.md":        haveClaudeCode,
	"docs/guides/typescript.md": haveTypeScript,
	"docs/guides/playwright.md": haveTypeScript,
	"docs/guides/secrets.md":    func(r *reader) { r.set("GITHUB_TOKEN", madeUpToken) },
	"docs/guides/handover.md":   func(r *reader) { r.during = map[string]func(func() string){"import carrel": r.bePerson} },
}

// slowPages start a browser, or many desktops.
var slowPages = []string{"docs/guides/playwright.md", "docs/guides/training.md"}

func TestTheManualWorksAsWritten(t *testing.T) {
	t.Parallel()
	t.Run("tutorial", func(t *testing.T) {
		t.Parallel()
		r := newReader(t, "")
		r.write("Makefile", fmt.Sprintf("run:\n\texec $(MAKE) -C %q run\n", rig.Path()))
		r.follow("docs/start/tutorial.md")
	})

	pages := slices.DeleteFunc(must(manual.Names())(t), func(page string) bool {
		hasOwnTest := slices.Contains([]string{"images.md", "osworld.md", "official-disk.md"}, path.Base(page))
		return path.Dir(page) != "docs/guides" || hasOwnTest || slices.Contains(slowPages, page)
	})
	for _, name := range []string{"policy", "monitoring", "erasure"} {
		pages = append(pages, "docs/operate/"+name+".md")
	}
	followEach(t, pages)
}

func TestSlowTheManualsOtherGuidesWorkAsWritten(t *testing.T) {
	t.Parallel()
	followEach(t, slowPages)
}

func followEach(t *testing.T, pages []string) {
	for _, page := range pages {
		t.Run(strings.TrimSuffix(path.Base(page), ".md"), func(t *testing.T) {
			t.Parallel()
			r := afterTheTutorial(t)
			if setUp := pageSetUps[page]; setUp != nil {
				setUp(r)
			}
			r.follow(page)
		})
	}
}

func TestSlowTheManualsGuideToImagesWorksAsWritten(t *testing.T) {
	// Not parallel: servers that share an image folder prune each other's unnamed work.
	r := afterTheTutorial(t)
	haveRegistries(r)
	r.follow("docs/guides/images.md")
}

func TestTheManualsBackupWorksAsWritten(t *testing.T) {
	t.Parallel()
	// Other servers make hard links to the shared images, which tar would take for a change to its files.
	images := t.TempDir()
	require.NoError(t, rig.SeedImages(t.Context(), images))
	r := newReader(t, "image_dir: "+images)
	r.prepend("PATH", rig.Path("bin"))
	r.before = map[string]func(){"tar --create": r.stopServer}
	r.follow("docs/operate/backup.md")
}

// afterTheTutorial is a reader who has carrel and the Python SDK, and whose sessions see mocks of the manual's hosts.
func afterTheTutorial(t *testing.T) *reader {
	authority := mock.NewAuthority(t)
	host := mock.NewHost(t, authority.Valid())
	registries{host: host}.serve(map[string]string{
		"GET example.com/":         "<title>Example Domain</title>",
		"GET pypi.org/simple/six/": `<a href="https://files.pythonhosted.org/packages/six-1-py3-none-any.whl">six</a>`,
		"GET files.pythonhosted.org/packages/": zipped(t, map[string]string{
			"six.py":                   "",
			"six-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: six\nVersion: 1\n",
			"six-1.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"six-1.dist-info/RECORD":   "",
		}),
	})
	host.Mux.HandleFunc("GET api.github.com/user", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+madeUpToken {
			fmt.Fprintln(w, `{"login": "test"}`)
		}
	})
	const config = `egress: {ca_file: %q, hosts: {"*.org": %q, "*.com": %[2]q}}`
	r := newReader(t, fmt.Sprintf(config, authority.File, host.Address))
	r.prepend("PATH", rig.Path("bin"))
	r.prepend("PYTHONPATH", rig.Path("sdk", "python", "src"))
	return r
}

// haveClaudeCode gives the reader a claude command that starts the server it is told to add, and makes a session there.
func haveClaudeCode(r *reader) {
	dir := r.t.TempDir()
	require.NoError(r.t, os.Symlink(rig.Path("test", "mcp", "claude.js"), filepath.Join(dir, "claude")))
	r.prepend("PATH", dir)
}

// haveTypeScript gives the reader a project with the SDK, in place of the packages that the other pages use.
func haveTypeScript(r *reader) {
	require.NoError(r.t, os.Remove(filepath.Join(r.dir, "node_modules")))
	installPacked(r.t, r.dir)
	r.prepend("PATH", rig.Path(".cache", "node", "bin"))
	r.set("npm_config_offline", "true")
	r.set("npm_config_update_notifier", "false")
}

// bePerson takes the four numbered steps of the guide to handing over.
func (r *reader) bePerson(output func() string) {
	t, link := r.t, regexp.MustCompile(`http://\S+#\S+\n`)
	eventually(t, true, func() bool { return link.MatchString(output()) })
	p := openChromium(own(t, r.server.Session("helpdesk")))
	p.open(strings.TrimSpace(link.FindString(output())))
	p.says("#banner", "Type your name")
	p.takeOver()
	p.do(chromedp.MouseClickXY(p.onCanvas(300, 300)))
	p.do(chromedp.KeyEvent("Ada"))
	p.chord("s")
	p.press("Hand back")
	eventually(t, true, func() bool { return strings.Contains(output(), "The person wrote: Ada") })
}

// haveRegistries leads the reader's HTTPS to one registry on loopback, whatever the host. It has a stand-in for Node.
func haveRegistries(r *reader) {
	t := r.t
	store := mock.Registry()
	plain := httptest.NewServer(store)
	defer plain.Close()
	files := append(container.Files("bin/sh->busybox bin/cat->busybox"), program(t, "bin/busybox", "/bin/busybox"))
	node := program(t, "bin/node", "/dev/null")
	node.Content = []byte("#!/bin/sh\necho v24.0.0\n")
	image := container.Image(v1.Config{Env: []string{"PATH=/bin"}}, append(files, node))
	reference := must(name.ParseReference(plain.Listener.Addr().String() + "/library/node:24-slim"))(t)
	require.NoError(t, remote.Write(reference, image))

	authority := mock.NewAuthority(t)
	host := mock.NewHost(t, authority.Valid())
	host.Mux.Handle("/v2/", store)
	r.set("SSL_CERT_FILE", authority.File)
	r.set("HTTPS_PROXY", tunnelTo(t, host.Address))
}

// tunnelTo is the URL of a proxy that answers every CONNECT with a connection to one address.
func tunnelTo(t *testing.T, address string) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		far, err := new(net.Dialer).DialContext(r.Context(), "tcp", address)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}
