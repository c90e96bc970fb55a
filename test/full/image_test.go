//go:build full

package full

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

// asPod confines a script as the chart does a node's container, but for the runtime's seccomp filter: a read-only root,
// no capabilities and no way to gain any, and no network. It has no /dev/kvm, so its guests are emulated.
const asPod = `
cd "$1"; mount --bind . .; cd "$1"; ip link set lo up
for device in null zero urandom; do rm -f dev/$device; touch dev/$device; mount --bind /dev/$device dev/$device; done
mount -t proc proc proc; mount -t tmpfs tmpfs tmp; mount -t tmpfs tmpfs var/tmp
mount --bind "$2" var/lib/carrel; chroot . chown "$3" /var/lib/carrel
mount -o remount,bind,ro .
exec env -i $4 chroot . setpriv --reuid "${3%:*}" --regid "${3#*:}" --clear-groups --no-new-privs --bounding-set -all sh -ec "$5"
`

const inPod = `
/usr/lib/carrel/add-images; /usr/lib/carrel/add-images
carrel serve >/tmp/log 2>&1 &
trap 'cat /tmp/log >&2' EXIT
until carrel ls >/dev/null 2>&1; do kill -0 $!; sleep 1; done
carrel new headless --name first >/dev/null
carrel exec first -- sh -c 'echo remembered >/dev/shm/memory'
carrel snapshot first >/dev/null; carrel snapshot ls --json | grep '"method"'
carrel pause first; carrel resume first; carrel exec first -- cat /dev/shm/memory
id -un; grep CapBnd /proc/self/status
`

// buildImage builds the container image of the .deb in a folder.
func buildImage(t *testing.T, dist string) v1.Image {
	build := exec.Command("go", "run", "./deploy/image",
		"-dist", dist, "-cache", rig.ImageDir(), "-images", "headless", "-mirror", os.Getenv("DEBIAN_MIRROR"))
	build.Dir = rig.Path()
	image := must(tarball.ImageFromPath(output(t, build), nil))(t)
	require.FileExists(t, filepath.Join(dist, fmt.Sprintf("carrel-%s-image.tar", proto.Version)))
	return image
}

func checkImage(t *testing.T, image v1.Image) {
	root, state := t.TempDir(), t.TempDir()
	config := must(image.ConfigFile())(t).Config
	require.Equal(t, []string{"/usr/bin/carrel"}, config.Entrypoint)
	unpack := exec.Command("tar", "-xC", root)
	unpack.Stdin = mutate.Extract(image)
	output(t, unpack)
	require.NoError(t, os.Chmod(root, 0o755))
	pod := exec.Command("unshare", "--mount", "--net", "--pid", "--fork", "--kill-child",
		"sh", "-ec", asPod, "pod", root, state, config.User, strings.Join(config.Env, " "), inPod)
	said := strings.Join(strings.Fields(output(t, pod)), " ")
	require.Equal(t, `"method": "pages", remembered carrel CapBnd: 0000000000000000`, said)
}
