//go:build vm

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

// requireNoneShared compares two reports, in which each line is a name and then a value.
func requireNoneShared(t *testing.T, first, second string, names ...string) {
	t.Helper()
	for _, name := range names {
		require.Regexp(t, "(?m)^"+name+` \S+`, first)
		require.Regexp(t, "(?m)^"+name+` \S+`, second)
	}
	for _, line := range strings.Split(first, "\n") {
		assert.NotContains(t, strings.Split(second, "\n"), line, "two new sessions share it")
	}
}

// helloListener writes the random part of the first TLS hello that it gets.
const helloListener = `
import socket
server = socket.create_server(("127.0.0.1", 8443))
open("/tmp/listening", "w").write("yes")
hello = server.accept()[0].recv(43, socket.MSG_WAITALL)
open("/tmp/hello", "w").write(f"hello {hello[11:].hex()}\n")
open("/tmp/heard", "w").write("yes")
`

// desktopIdentifiers prints those of the two buses and of Firefox's profile.
const desktopIdentifiers = `
ask() { dbus-send --print-reply=literal "$@" | xargs; }
guid() { python3 -c 'import socket, sys
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1].split(",")[0].split("=")[1])
s.send(b"\0AUTH EXTERNAL 31303030\r\n"); print(s.recv(99).split()[1].decode())' "$1"; }
access=$(ask --dest=org.a11y.Bus /org/a11y/bus org.a11y.Bus.GetAddress)
for bus in "$DBUS_SESSION_BUS_ADDRESS" "$access"; do
  echo bus-id $(ask --bus="$bus" --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetId)
  echo bus-guid $(guid "$bus")
  echo bus-machine $(ask --bus="$bus" --dest=org.freedesktop.DBus / org.freedesktop.DBus.Peer.GetMachineId)
done
echo panel-machine $(ask --dest=org.xfce.Panel / org.freedesktop.DBus.Peer.GetMachineId)
echo announced $(xprop -root AT_SPI_BUS | grep -o 'guid=\w*')
for prefs in $(find ~ -name prefs.js); do
  echo profile $(basename $(dirname $prefs))
  grep -iE 'profileId|clientID|user_id|uuids|impressionId|contextId' $prefs | grep -v c0ffee | sed 's/^/setting /'
done
cat /tmp/hello`

func TestSlowNewBrowsersShareNoRandomStateOrIdentifier(t *testing.T) {
	t.Parallel()
	report := func() string {
		b := create(t, shared, proto.CreateSession{Image: "browser"})
		require.True(t, b.hasWindow("Mozilla Firefox"))
		must(b.Start(b.ctx, proto.Exec{Argv: []string{"python3", "-c", helloListener}}))(t)
		b.awaitFile("/tmp/listening", "yes")
		must(b.Start(b.ctx, proto.Exec{Argv: []string{"firefox-esr", "https://localhost:8443/"}}))(t)
		b.awaitFile("/tmp/heard", "yes")
		said := b.sh("%s", desktopIdentifiers)
		require.NoError(t, b.Delete(b.ctx))
		return said
	}
	requireNoneShared(t, report(), report(),
		"hello", "profile", "bus-id", "bus-guid", "bus-machine", "panel-machine", "announced")
}

func TestNewKernelsShareNoRandomStateOrIdentifier(t *testing.T) {
	t.Parallel()
	const draw = `import gc, multiprocessing, numpy, random, ssl, tempfile
kernel = get_ipython().kernel
print("numpy", numpy.random.rand())
print("tempfile", tempfile.mktemp())
print("ssl", ssl.RAND_bytes(16).hex())
print("authkey", multiprocessing.current_process().authkey.hex())
print("ident", kernel.ident)
print("session", kernel.session.session)
if kernel.session.key: print("key", kernel.session.key.hex())
for o in gc.get_objects():
    if issubclass(type(o), random.Random): print("generator", o.random())`
	report := func() string {
		result := create(t, shared, proto.CreateSession{Image: "python"}).code(draw)
		require.Nil(t, result.Exception)
		return strings.TrimSpace(result.Stdout)
	}
	requireNoneShared(t, report(), report(), "numpy", "tempfile", "ssl", "authkey", "ident", "session", "generator")
}

func TestARecipesServicesAndModulesStartInEachSession(t *testing.T) {
	t.Parallel()
	const recipe = `name: test-drawing
files: [{path: /usr/lib/python3/dist-packages/drawing.py, content: "import os; drawn = os.urandom(8).hex()"}]
services: [[sh, -c, 'echo service $(cat /proc/sys/kernel/random/uuid) >>/tmp/drawn; exec sleep 1d']]
preload: [drawing]`
	must(shared.BuildImage(t.Context(), proto.BuildImage{Recipe: recipe}, nil))(t)
	report := func() string {
		b := create(t, shared, proto.CreateSession{Image: "test-drawing"})
		return b.read("/tmp/drawn") + b.code(`import sys; print("module", sys.modules["drawing"].drawn, end="")`).Stdout
	}
	requireNoneShared(t, report(), report(), "service", "module")
}

func TestAnImageHasABoundedNumberOfTemplates(t *testing.T) {
	t.Parallel()
	server, images := importingServer(t, "")
	withBusybox(t, server)
	templates := func() []string { return must(filepath.Glob(filepath.Join(images, "templates", "*")))(t) }
	build := func(ctx context.Context, memoryMB int) error {
		return errOf(server.BuildImage(ctx, proto.BuildImage{Name: "box", Shape: proto.Shape{MemoryMB: memoryMB}}, nil))
	}
	// The folders of earlier templates, the oldest first, save booting each.
	usual := templates()[0]
	sized := func(memoryMB int) string { return strings.TrimSuffix(usual, "512") + fmt.Sprint(memoryMB) }
	for i := range 6 {
		require.NoError(t, os.Mkdir(sized(300+i), 0o700))
		require.NoError(t, os.Chtimes(sized(300+i), time.Time{}, time.Now().Add(time.Duration(i-10)*time.Hour)))
	}
	require.NoError(t, build(t.Context(), 256))
	require.Equal(t, []string{sized(256), sized(301), sized(302), sized(303), sized(304), sized(305), usual}, templates())

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	results := make(chan error, 4)
	for i := range cap(results) {
		go func() { results <- build(ctx, 400+i) }()
	}
	refused(t, <-results, proto.NoCapacity, "3 other sizes")
	require.NoError(t, build(t.Context(), 512), "the default size is never refused")
}
