//go:build vm

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/mock"
)

// withBusybox imports a small image named box.
func withBusybox(t *testing.T, server *rig.Server) {
	files := append(busyboxFiles(t), container.Files("srv/base=base srv/doomed=1")...)
	saved := container.Saved(container.Image(v1.Config{WorkingDir: "/srv"}, files))
	must(server.ImportImage(t.Context(), "box", strings.NewReader(string(saved)), proto.ImportImage{}, nil))(t)
}

func TestARecipesCommandsRunOnceEachInAVMUnderItsRules(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var asked []string
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		asked = append(asked, r.Host+r.URL.Path)
		_, _ = fmt.Fprintln(w, r.URL.Path)
	}))
	defer site.Close()
	fetched := func() (all []string) {
		mu.Lock()
		defer mu.Unlock()
		all, asked = asked, nil
		return all
	}
	server, images := importingServer(t, fmt.Sprintf("egress: {hosts: {'*.test': %q}}", site.Listener.Addr()))
	withBusybox(t, server)
	build := func(last string) error {
		return errOf(server.BuildImage(t.Context(), proto.BuildImage{Recipe: `name: made
base: box
allow: [a.test]
env: {WORD: said}
files: [{path: /srv/note, content: "written "}]
services: [[sh, -c, 'echo served >/tmp/service; sleep 1d']]
run:
  - wget -qO first http://a.test/first; echo $WORD >>note; rm doomed
  - ` + last}, nil))
	}

	err := build("echo the last words; wget -qO- http://b.test/")
	refused(t,
		err,
		proto.Invalid,
		`line 9: step 2 of 2, "echo the last words; wget -qO- http://b.test/": it exited with code 1; its last output was:`+"\n")
	require.Contains(t, err.Error(), "\nthe last words")
	require.Equal(t, []string{"a.test/first"}, fetched())
	refused(t, errOf(server.Create(t.Context(), proto.CreateSession{Image: "made"})), proto.NotFound, "made")
	require.Contains(t, shell(t, server, t.TempDir(), "carrel audit export"), `"b.test"`,
		"a step's connections are in the journal")

	const second = "{command: 'wget -qO /tmp/second http://a.test/second', user: app}"
	require.NoError(t, build(second))
	require.Equal(t, []string{"a.test/second"}, fetched())
	require.NoError(t, server.Stop(syscall.SIGTERM))
	require.NoError(t, server.Start())
	require.NoError(t, build(second))
	require.Empty(t, fetched())

	b := create(t, server, proto.CreateSession{Image: "made"})
	b.awaitFile("/tmp/service", "served\n")
	require.Equal(t, "base first note /first /second written said 70",
		b.sh("echo $(ls; cat first /tmp/second note; stat -c %%u /tmp/second)"))
	b.sh("! wget -qO- http://a.test/session; test ! -e /etc/ssl/certs/ca-certificates.crt")
	tooSmall := proto.CreateSession{Image: "made", DiskMB: 512}
	refused(t, errOf(server.Create(t.Context(), tooSmall)), proto.Invalid, "10240 to")

	// The tenant's policy is a ceiling on a build as on a session.
	shell(t, server, t.TempDir(), `echo 'rules: [{deny: egress}]' >policy.yaml; carrel policy set --tenant default policy.yaml`)
	refused(t, build("wget -qO- http://a.test/forbidden"), proto.Invalid, "step 2 of 2")
	require.Empty(t, fetched())
	require.NoError(t, server.RemoveImage(t.Context(), "made"))
	require.Empty(t, must(filepath.Glob(filepath.Join(images, "disks", "*.qcow2")))(t))
	require.Equal(t, "/first", b.sh("cat first"))
}

func TestARecipeCopiesWhatIsBesideIt(t *testing.T) {
	t.Parallel()
	server, _ := importingServer(t, "")
	withBusybox(t, server)
	dir := t.TempDir()
	shell(t, server, dir, `mkdir -p in/src/deep; cd in; echo 'echo ran' >'src/deep/é b'; chmod +x src/deep/*; ln -s deep src/link
		touch src/.env src/a.log unused; printf 'base: box\r\ncopy:\r\n  - {from: ./src/, to: /srv/app}\r\n' >made.yaml`)
	require.Contains(t, shell(t, server, dir, "carrel image build in/made.yaml --exclude '*.log' 2>&1"), "may be credentials: src/.env")
	b := create(t, server, proto.CreateSession{Image: "made"})
	require.Equal(t, ".env deep link ran", b.sh("echo $(ls -A app; app/link/*)"))

	again := shell(t, server, dir, "touch in/src/deep/*; echo 1 >in/unused; carrel image build in/made.yaml --exclude '*.log' 2>&1")
	require.Contains(t, again, `line 3: copying "./src/" (cached)`)
	require.Contains(t, shell(t, server, dir, "rm -r in/src; carrel image build in/made.yaml 2>&1 || true"), `line 3: there is no "src" beside`)
}

func TestASavedSessionGoesThroughARegistryToAnotherServer(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(mock.Registry())
	defer site.Close()
	ref, dir := site.Listener.Addr().String()+"/team/desk:1", t.TempDir()
	server, _ := importingServer(t, "")
	withBusybox(t, server)
	b := create(t, server, proto.CreateSession{
		Image:  "box",
		Name:   "by-hand",
		Env:    map[string]string{"WORD": "kept"},
		DiskMB: 700,
	})
	b.sh("echo old >changed; rm doomed")
	must(b.Snapshot(b.ctx, ""))(t)
	b.sh("echo unsynced >changed")
	require.Equal(t, "desk", shell(t, server, dir, "carrel image save --env by-hand desk 2>/dev/null"))
	b.sh("echo later >changed")
	const misuse = "! carrel image save by-hand headless; ! carrel image push desk desk"
	require.Contains(t, shell(t, server, dir, misuse), "cannot be replaced\ncarrel: \"desk\" must be REGISTRY/")
	require.NoError(t, b.Delete(b.ctx))
	require.NoError(t, server.RemoveImage(t.Context(), "box"))
	push := "export DOCKER_CONFIG=$PWD; carrel image export desk desk.tar; carrel image push desk " + ref + " 2>/dev/null"
	pushed := shell(t, server, dir, push)
	require.NoError(t, validate.Image(must(remote.Image(must(name.ParseReference(pushed))(t)))(t)))

	other, _ := importingServer(t, "")
	const recipe = "base: desk\nrun: [echo more >>changed]"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "more.yaml"), []byte(recipe), 0o600))
	pull := "export DOCKER_CONFIG=$PWD; carrel image pull " + ref + "; carrel image build more.yaml; carrel image import desk.tar"
	shell(t, other, dir, pull)
	for image, want := range map[string]string{"desk": "unsynced", "more": "unsynced more"} {
		b := create(t, other, proto.CreateSession{Image: image})
		require.Equal(t, "kept base changed "+want+" 10",
			b.sh("echo $WORD $(ls; cat changed) $(($(cat /sys/block/vdb/size) >> 21))"))
	}
}

func TestADiskIsRefusedWithItsReason(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	said := shell(t, shared, dir, `qemu-img create -qf qcow2 plain.qcow2 1M; qemu-img create -qf vmdk other.vmdk 1M; echo text >text
		qemu-img create -qf qcow2 -F qcow2 -b plain.qcow2 layer.qcow2
		for refused in layer.qcow2 other.vmdk 'text --firmware uefi' 'plain.qcow2 --firmware efi'; do
			if carrel image import $refused 2>said; then echo imported; else tail -n 1 said; fi
		done`)
	for i, want := range []string{
		"names a backing file",
		"format vmdk; convert it",
		"firmware is for a disk",
		`bios or uefi, not "efi"`,
	} {
		require.Contains(t, strings.Split(said, "\n")[i], want)
	}
}
