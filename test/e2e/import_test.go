//go:build vm

package e2e

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/mock"
)

// importingServer has an image folder of its own, so that its images meet no other test's.
func importingServer(t *testing.T, config string) (_ *rig.Server, imageDir string) {
	dir := t.TempDir()
	require.NoError(t, os.Symlink(filepath.Join(rig.ImageDir(), "kernels"), filepath.Join(dir, "kernels")))
	return ownServer(t, fmt.Sprintf("%s\nimage_dir: %q", config, dir)), dir
}

func program(t *testing.T, name, from string) container.File {
	return container.File{Header: tar.Header{Name: name, Mode: 0o755}, Content: must(os.ReadFile(from))(t)}
}

// muslFiles has /report, which is linked to musl and says who and where it is, and what attribute its argument has.
func muslFiles(t *testing.T) []container.File {
	built := filepath.Join(t.TempDir(), "report")
	compile := exec.CommandContext(t.Context(), "musl-gcc", "-x", "c", "-o", built, "-")
	compile.Stdin = strings.NewReader(`#include <stdio.h>
		#include <sys/xattr.h>
		#include <unistd.h>
		int main(int argc, char **argv) {
			char dir[99], note[99] = "";
			getxattr(argv[argc - 1], "user.note", note, 98);
			printf("%d:%d %s %s", getuid(), getgid(), getcwd(dir, 99), note);
		}`)
	output, err := compile.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return []container.File{program(t, "report", built), program(t, "lib/ld-musl-x86_64.so.1", "/lib/ld-musl-x86_64.so.1")}
}

func TestAnImageFromARegistryRunsAsItsAuthorMeant(t *testing.T) {
	t.Parallel()
	server, _ := importingServer(t, "")
	dir := t.TempDir()
	store := mock.Registry()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "reader" || password != "made-up" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	defer site.Close()
	host := site.Listener.Addr().String()

	lower := slices.Concat(muslFiles(t), []container.File{
		program(t, "bin/busybox", "/bin/busybox"),
		{Header: tar.Header{Name: "srv/", Typeflag: tar.TypeDir, Mode: 0o750, Uid: 70, Gid: 80}},
		{
			Header: tar.Header{
				Name:       "srv/data",
				Mode:       0o4640,
				Uid:        70,
				Gid:        3_000_000,
				PAXRecords: map[string]string{"SCHILY.xattr.user.note": "kept"},
			},
			Content: []byte("data"),
		},
	}, container.Files("bin/sh->busybox bin/cat=>bin/busybox bin/ls->busybox bin/stat->busybox "+
		"bin/mount->busybox srv/gone=1 srv/cache/old=1 out->"+dir+
		" etc/passwd=root:x:0:0::/root:/bin/sh\napp:x:70:80::/home/app:/bin/sh\n home/app/key=1"))
	upper := container.Files("srv/.wh.gone= srv/cache/.wh..wh..opq= srv/cache/new=2 srv/twin=>srv/data out/escaped=1")
	image := container.Of(v1.Config{
		User:       "app",
		WorkingDir: "/srv",
		Env:        []string{"PATH=/bin", "GREETING=hello"},
		Entrypoint: []string{"sh", "-c"},
		Cmd:        []string{"echo $GREETING $WHOM >started"},
	}, container.Layer(lower), container.Layer(upper, tarball.WithCompression(compression.ZStd)))
	reader := remote.WithAuth(&authn.Basic{Username: "reader", Password: "made-up"})
	require.NoError(t, remote.Write(must(name.ParseReference(host+"/team/app:1"))(t), image, reader))

	sh := func(script string) string {
		t.Helper()
		return shell(t, server, dir, "export HOME=$PWD DOCKER_CONFIG=$PWD; "+script)
	}
	require.Contains(t, sh("! carrel image import "+host+"/team/app:1"), "401")
	basic := base64.StdEncoding.EncodeToString([]byte("reader:made-up"))
	login := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, basic)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(login), 0o600))
	require.Equal(t, "app", sh("carrel image import "+host+"/team/app:1 2>/dev/null"))
	require.NoFileExists(t, filepath.Join(dir, "escaped"))

	b := create(t, server, proto.CreateSession{
		Image:      "app",
		Entrypoint: true,
		Env:        map[string]string{"WHOM": "you"},
		Access:     proto.Access{Policy: "rules: [{deny: files, paths: [/srv/data, ~/key]}]"},
	})
	b.awaitFile("started", "hello you\n")
	require.Equal(t, "70:80 /srv kept", b.sh("/report twin"))
	require.Equal(t, "/home/app cache data started twin new 1",
		b.sh("echo $HOME $(ls) $(ls cache) $(cat %s/escaped)", dir))
	b.write("upload", "mine")
	require.Equal(t, "4640 70 3000000 2\n644 70 80 1", b.sh("stat -c '%%a %%u %%g %%h' data /srv/upload"))
	require.Equal(t, "0:0 /srv ", b.exec(proto.Exec{Argv: []string{"/report"}, User: "root"}).Stdout)
	for _, path := range []string{"data", "/home/app/key", "~/key"} {
		refused(t, errOf(b.ReadFile(b.ctx, path)), proto.Denied, "line 1")
	}
	require.NoError(t, b.Reboot(b.ctx, proto.Wake{}))
	require.Equal(t, "70:80 /srv", b.sh("/report"))
	require.Equal(t, "cache data twin", sh("echo $(carrel run app -- ls)"), "the entry point runs only when asked")

	// An image that fails leaves the one that has its name.
	saved := container.Saved(container.Image(v1.Config{User: "0:staff"}, lower))
	_, err := server.ImportImage(t.Context(), "app", bytes.NewReader(saved), proto.ImportImage{}, nil)
	refused(t, err, proto.Invalid, `no group "staff"`)
	require.Equal(t, "hello", sh("carrel run app -- sh -c 'echo $GREETING'"))
	noEntrypoint := proto.CreateSession{Image: "headless", Entrypoint: true}
	refused(t, errOf(server.Create(t.Context(), noEntrypoint)), proto.Invalid, "ENTRYPOINT")
	forbidden := proto.CreateSession{
		Image:      "app",
		Entrypoint: true,
		Access:     proto.Access{Policy: "rules: [{deny: commands}]"},
	}
	refused(t, errOf(server.Create(t.Context(), forbidden)), proto.Denied, "the session's policy")
}

func TestAnImageWithNoShellAndNoUsersRuns(t *testing.T) {
	t.Parallel()
	server, _ := importingServer(t, "")
	dir := t.TempDir()
	image := container.Image(v1.Config{User: "65532:65532"}, muslFiles(t))
	require.NoError(t, must(layout.Write(filepath.Join(dir, "bare"), empty.Index))(t).AppendImage(image))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "python.tar"), container.Saved(image), 0o600))
	const recipe = "base: bare\nfiles: [{path: /etc/more, content: more}]"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "more.yaml"), []byte(recipe), 0o600))
	const script = "exec 2>/dev/null; gzip python.tar; carrel image import bare; carrel image import python.tar.gz; carrel image build more.yaml"
	require.Equal(t, "bare\npython-imported\nmore", shell(t, server, dir, script))
	require.Contains(t, shell(t, server, dir, "! carrel image import missing.tar"), "no such file")

	for _, name := range []string{"python-imported", "more"} {
		b := create(t, server, proto.CreateSession{Image: name})
		require.Equal(t, "65532:65532 / ", b.exec(proto.Exec{Argv: []string{"/report"}}).Stdout)
		result := b.exec(proto.Exec{Command: "true"})
		require.Equal(t, 127, result.ExitCode)
		require.Contains(t, result.Stderr, "neither bash nor sh")
		b.write("/tmp/file", name)
		require.Equal(t, name, own(t, must(b.Fork(b.ctx, proto.Fork{}))(t)[0]).read("tmp/file"))
	}
}
