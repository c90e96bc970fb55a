//go:build full

package full

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

const kvmHostRecipe = "name: kvm-host\npackages: [e2fsprogs, kmod, linux-image-cloud-amd64, qemu-system-x86]"

const conformOnKVM = `
sudo modprobe kvm_amd && sudo chmod 666 /dev/kvm
CARREL_TEST_IMAGES=$PWD/images ./suite -test.run '^TestTheDriverConforms$' -test.v
`

func TestTheQEMUDriverConformsOnKVM(t *testing.T) {
	ctx, files := t.Context(), t.TempDir()
	compile := exec.Command("go", "test", "-c", "-tags=vm", "-o", filepath.Join(files, "suite"), rig.Path("desktop", "vm", "qemu"))
	compile.Env = append(os.Environ(), "CGO_ENABLED=0")
	output(t, compile)
	// The host has no network, so it is given the kernel and the root that the suite would otherwise build.
	require.NoError(t, rig.SeedImages(ctx, filepath.Join(files, "images")))
	request := proto.CreateSession{Image: "kvm-host", Shape: proto.Shape{CPUs: 1, MemoryMB: 3072}}
	host := startNestedHost(t, "", kvmHostRecipe, request)
	require.NoError(t, host.Upload(ctx, files, "."))
	// The suite looks for the agent in the checkout that it was compiled in.
	agent := rig.Path("bin", "carrel-guest")
	require.NoError(t, host.Upload(ctx, agent, agent))

	result := must(host.Exec(ctx, proto.Exec{Argv: []string{"bash", "-ec", conformOnKVM}, TimeoutMS: new(60 * 60 * 1000)}))(t)
	require.Zero(t, result.ExitCode, "%s%s", result.Stdout, result.Stderr)
	require.Equal(t, 3, strings.Count(result.Stdout, "the accelerator is kvm"), result.Stdout)
	require.Equal(t, 3, strings.Count(result.Stdout, "--- PASS: TestTheDriverConforms/"), result.Stdout)
}
