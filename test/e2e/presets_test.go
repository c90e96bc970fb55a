//go:build vm

package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/mock"
)

// registries is a session whose presets lead to one mock host.
type registries struct {
	*box
	host   *mock.Host
	server *rig.Server
}

func newRegistries(t *testing.T, request proto.CreateSession) registries {
	authority := mock.NewAuthority(t)
	host := mock.NewHost(t, authority.Valid())
	server := ownServer(t, fmt.Sprintf(`egress: {ca_file: %q, hosts: {"*.org": %q, "*.com": %[2]q, "*.io": %[2]q}}`,
		authority.File, host.Address))
	b := create(t, server, request)
	b.ctx = t.Context() // Each command has a limit of its own.
	return registries{b, host, server}
}

// serve takes patterns with a method and a host.
func (r registries) serve(files map[string]string) {
	for pattern, content := range files {
		r.host.Mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", map[bool]string{true: "application/json", false: "text/html"}[content[0] == '{'])
			fmt.Fprint(w, content)
		})
	}
}

// use runs a client under one preset, and checks that nothing of it was denied.
func (r registries) use(preset, script, want string) {
	r.run(preset, func(t *testing.T, b *box) {
		b.allow(`"preset:` + preset + `"`)
		before := len(must(b.Denied(b.ctx))(t))
		require.Contains(t, b.sh("set -e; mkdir %s; cd %[1]s; %s", preset, script), want)
		require.Empty(t, must(b.Denied(b.ctx))(t)[before:])
	})
}

// refuses runs a client that tries to publish.
func (r registries) refuses(script string) {
	r.host.Take()
	require.Contains(r.t, r.sh("! { %s; } 2>&1", script), "403")
	isWrite := func(got mock.Request) bool { return got.Method != "GET" }
	require.False(r.t, slices.ContainsFunc(r.host.Take(), isWrite), "the registry was written to")
}

func zipped(t *testing.T, files map[string]string) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for name, content := range files {
		must(must(archive.Create(name))(t).Write([]byte(content)))(t)
	}
	require.NoError(t, archive.Close())
	return out.String()
}

func tarred(t *testing.T, files map[string]string) string {
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressor)
	for name, content := range files {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		must(archive.Write([]byte(content)))(t)
	}
	require.NoError(t, archive.Close())
	require.NoError(t, compressor.Close())
	return out.String()
}

func TestPipAndGitFetchUnderTheirPresets(t *testing.T) {
	t.Parallel()
	r := newRegistries(t, proto.CreateSession{Image: "headless"})
	r.serve(map[string]string{
		"GET pypi.org/simple/made-up/": `<a href="https://files.pythonhosted.org/packages/made_up-1-py3-none-any.whl">made_up-1-py3-none-any.whl</a>`,
		"GET files.pythonhosted.org/packages/": zipped(t, map[string]string{
			"made_up.py":                           "def main(): print('installed')",
			"made_up-1.dist-info/METADATA":         "Metadata-Version: 2.1\nName: made-up\nVersion: 1\n",
			"made_up-1.dist-info/WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"made_up-1.dist-info/entry_points.txt": "[console_scripts]\nmade-up = made_up:main\n",
			"made_up-1.dist-info/RECORD":           "",
		}),
	})
	r.use(
		"pypi",
		"pip install -q made-up; python3 -c 'import ensurepip'; python3 -m venv --without-pip v; v/bin/python -c pass; made-up",
		"installed")

	root, git := t.TempDir(), must(exec.LookPath("git"))(t)
	const commit = "git init -q org/repo; cd org/repo; echo cloned >file; git add file; git -c user.name=test -c user.email=test@example.com commit -qm first"
	shell(t, shared, root, commit)
	r.host.Mux.Handle("github.com/org/", &cgi.Handler{
		Path: git,
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=test"},
	})
	r.use("github", "git clone -q https://github.com/org/repo .; cat file", "cloned")
	r.refuses("git -C github push origin HEAD:refs/heads/new")
}
