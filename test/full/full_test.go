//go:build full

// Package full holds the suites that are too heavy for make test.
package full

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/vm/qemu"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

// The image is a host for Carrel: Debian 13's QEMU, and the kernel's modules.
const hostRecipe = `
name: carrel-host
packages: [e2fsprogs, kmod, linux-image-cloud-amd64, qemu-system-x86]
`

// This runs inside an emulated machine whose CPU has AMD's virtualisation, and so a /dev/kvm of its own.
const underKVM = `
sudo modprobe kvm_amd && sudo chmod 666 /dev/kvm
export PATH=$PWD/bin:$PATH CARREL_HOME=$PWD/home
serve() { "$@" carrel serve >>log 2>&1 & server=$!; until carrel ls >/dev/null 2>&1; do test -e /proc/$server; sleep 1; done; }
in_vm() { carrel exec "$1" -- sh -c "$2"; }
trap 'cat log >&2' ERR
echo 'egress: {hosts: {a.test: "127.0.0.1:8000"}}' >home/config.yaml
echo reached >page; python3 -m http.server -b 127.0.0.1 >/dev/null 2>&1 &
serve
carrel new headless --name first --cpus 1 --memory 256 --allow a.test >/dev/null
carrel info first | grep '"accel"'
in_vm first 'cat /sys/devices/system/clocksource/*/available_clocksource | grep -o kvm-clock; echo 1 >/dev/shm/memory; echo 1 >disk; sync'
carrel snapshot first --name one >/dev/null
for n in $(seq 2 9); do in_vm first "echo $n >/dev/shm/memory; echo $n >disk; sync"; carrel snapshot first >/dev/null; done
kill -9 $server; serve
read_both='echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; cat /dev/shm/memory disk | xargs'
in_vm "$(carrel fork first)" "$read_both"
carrel pause first; carrel resume first; in_vm first "$read_both"
carrel restore first one; in_vm first "$read_both"
in_vm first 'curl -sS http://a.test/page'
# As root, each VM also has a user and a cgroup of its own.
kill $server; wait $server
sudo sh -c 'groupadd -f kvm; chgrp kvm /dev/kvm; chmod 660 /dev/kvm'
serve sudo env PATH=$PATH CARREL_HOME=$CARREL_HOME
in_vm first 'curl -sS http://a.test/page'; carrel snapshot first >/dev/null
qemu=$(pgrep -o qemu-system)
echo $(($(stat -c %u /proc/$qemu) >> 28)) $(grep -c /carrel- /proc/$qemu/cgroup)
carrel snapshot ls --json | grep '"method"' | sort -u
! grep failed log
`

func TestAnOrdinaryUserRunsSessionsOnKVMAndDebiansOwnQEMU(t *testing.T) {
	ctx, progress := t.Context(), func(message string) { t.Log(message) }
	binary, err := exec.LookPath(qemu.Binary)
	require.NoError(t, err)
	wrappers := t.TempDir()
	wrapper := "#!/bin/sh\nexec " + binary + ` "$@" -cpu EPYC,+svm,+npt` + "\n"
	require.NoError(t, os.WriteFile(filepath.Join(wrappers, qemu.Binary), []byte(wrapper), 0o755))
	t.Setenv("PATH", wrappers+":"+os.Getenv("PATH"))
	server, err := rig.NewServer(rig.Path("bin", "carrel"), "")
	require.NoError(t, err)
	defer func() { require.NoError(t, server.Close()) }()
	require.NoError(t, server.Start())

	shape := proto.Shape{CPUs: 1, MemoryMB: 3072}
	_, err = server.BuildImage(ctx, proto.BuildImage{Recipe: hostRecipe, Shape: shape}, progress)
	require.NoError(t, err)
	host, err := server.Create(ctx, proto.CreateSession{Image: "carrel-host", Shape: shape})
	require.NoError(t, err)

	// The host has no network, so it is given the kernel and the root that it would otherwise build.
	library := &images.Library{Dir: rig.ImageDir(), Mirror: os.Getenv("DEBIAN_MIRROR")}
	headless, err := library.Get("headless")
	require.NoError(t, err)
	root, err := library.BuildRoot(ctx, headless, progress)
	require.NoError(t, err)
	require.NoError(t, host.Upload(ctx, root, "home/images/roots/"+filepath.Base(root)))
	require.NoError(t, host.Upload(ctx, filepath.Join(library.Dir, "kernels"), "home/images/kernels"))
	require.NoError(t, host.Upload(ctx, rig.Path("bin"), "bin"))

	// An emulated machine that runs guests of its own can miss its timer, and then sleeps until another interrupt comes.
	awake, sleep := context.WithCancel(ctx)
	defer sleep()
	go func() {
		for ; awake.Err() == nil; time.Sleep(2 * time.Second) {
			_, _ = host.Processes(awake)
		}
	}()
	result, err := host.Exec(ctx, proto.Exec{Argv: []string{"bash", "-eEc", underKVM}, TimeoutMS: new(30 * 60 * 1000)})
	require.NoError(t, err)
	require.Equal(t, `"accel": "kvm", kvm-clock 9 9 9 9 1 1 reached reached 7 1 "method": "pages",`, strings.Join(strings.Fields(result.Stdout), " "), result.Stderr)
	require.Zero(t, result.ExitCode, result.Stderr)
}
