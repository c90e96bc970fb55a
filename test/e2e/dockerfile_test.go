//go:build vm && full

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/rig/mock"
)

// testDockerfile is as an editor on Windows saves it, once its line ends are changed.
const testDockerfile = "\ufeff" + `# syntax=docker/dockerfile:1
ARG BASE=box:1
FROM REGISTRY/${BASE} AS first
ARG WORD=unset
RUN wget -qO /fetched http://a.test/early && \
    echo "$WORD" >/word

FROM REGISTRY/box:1@DIGEST AS second
WORKDIR /srv
COPY --from=first /fetched /word ./
COPY --from=REGISTRY/tools:1 /tool /tool
COPY --chown=app . project
RUN <<END
wget -qO late http://a.test/late
env >env; ls -a project >listing
END
ENV BUILT=yes
USER app
CMD ["sh", "-c", "echo started >/tmp/started"]
`

func TestFullADockerfileIsBuiltInAVMAndCachedByStep(t *testing.T) {
	site, dir := mock.NewHost(t, nil), t.TempDir()
	server := ownServer(t, fmt.Sprintf("egress: {hosts: {'*.test': %q}}", site.Address))
	store := newPrivateRegistry(t)
	base := container.Image(v1.Config{Env: []string{"PATH=/bin"}}, busyboxFiles(t))
	store.push("box:1", base)
	store.push("tools:1", container.Image(v1.Config{}, container.Files("tool=borrowed")))
	text := strings.NewReplacer("REGISTRY", store.host, "DIGEST", must(base.Digest())(t).String(), "\n", "\r\n").Replace(testDockerfile)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "app"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "app", "Dockerfile"), []byte(text), 0o600))
	local := func(script string) string { return shell(t, server, dir, store.logIn()+script) }
	t.Cleanup(func() { _ = server.Command(t.Context(), "image", "rm", "test-built").Run() })
	fetched := func() (paths []string) {
		for _, request := range site.Take() {
			paths = append(paths, request.Target)
		}
		return paths
	}
	const build = "WORD=said carrel image build app --name test-built --build-arg WORD "
	local(`printf '.env\r\n*.log\r\n!kept.log\r\nDockerfile\r\n' >app/.dockerignore; cd app; echo one | tee .env a.log kept.log source`)

	said := local(build + "2>&1 || true")
	require.Contains(t, said, `carrel: app/Dockerfile: line 5: building at STEP "RUN wget`)
	require.Contains(t, said, "--allow a.test")
	require.Empty(t, fetched())

	local(build + "--allow a.test")
	require.Equal(t, []string{"/early", "/late"}, fetched())
	b := create(t, server, proto.CreateSession{Image: "test-built", Entrypoint: true})
	require.Equal(t, "70 /srv yes said borrowed 70", b.sh("echo $(id -u; pwd; echo $BUILT; cat word /tool; echo; stat -c %%u project/source)"))
	require.Equal(t, ". .. .dockerignore kept.log source", b.sh("echo $(cat listing)"))
	b.awaitFile("/tmp/started", "started\n")

	// The builder's cache has all that the build ever had.
	caches := must(server.Snapshots(t.Context(), ""))(t)
	require.Len(t, caches, 1)
	builder := create(t, server, proto.CreateSession{Snapshot: caches[0].ID})
	builder.sh("! sudo grep -rsF -e %q -e %q /root /home /run/containers /etc /var/tmp /var/lib/containers", registryPassword[:8], store.auth)
	require.NoError(t, builder.Delete(b.ctx))

	local("echo two >app/source;" + build + "--allow a.test")
	require.Equal(t, []string{"/late"}, fetched(), "only the steps after the COPY ran")
	local(build + "--target first")
	require.Empty(t, fetched())
	require.Equal(t, "said", shell(t, server, dir, "carrel run test-built -- sh -c 'test ! -e /tool && cat /word'"))

	require.Regexp(t, `carrel: other: line 2: .*absent:1: .*NAME_UNKNOWN`,
		local(`printf '\nFROM `+store.host+`/absent:1' >other;`+build+"-f other 2>&1 || true"))
	require.Len(t, must(server.Sessions(t.Context()))(t), 1, "no builder is left")
	local("carrel image rm test-built")
	require.Empty(t, must(server.Snapshots(t.Context(), ""))(t))
}
