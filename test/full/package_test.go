//go:build full

// Package full holds the suites that are too heavy for CI.
package full

import (
	"archive/zip"
	"bytes"
	"debug/macho"
	"debug/pe"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

// The package is all that makes this image a host for Carrel, with what it says it depends on. The rest is for the
// test: KVM's module, systemd and man.
const hostRecipe = "name: carrel-host\npackages: [%s, kmod, linux-image-cloud-amd64, man-db, systemd]"

const install = `
sudo dpkg --path-include='/usr/share/man/*' --path-include='/usr/share/doc/*' --install carrel.deb >/dev/null
man carrel | grep -o 'carrel image save ID NAME'
head -1 /usr/share/doc/carrel/docs/start/tutorial.md
grep -c '^__start_carrel' /usr/share/bash-completion/completions/carrel
carrel __complete image pu 2>/dev/null | head -1 | cut -f1
`

// systemd runs in a namespace of its own, since the agent is the guest's init. The unit's sandbox must leave doctor
// content, and so let images be built.
const asService = `
sudo pkill -x carrel; while pgrep -x carrel >/dev/null; do sleep 1; done
sudo install -d -o carrel -g carrel -m 700 /var/lib/carrel /etc/systemd/system/carrel.service.d
sudo mv home/images /var/lib/carrel/; sudo chown -R carrel: /var/lib/carrel
printf '[Unit]\nDefaultDependencies=no\n[Service]\nExecStartPre=/usr/bin/carrel doctor\nStandardOutput=append:/var/log/carrel\n' | sudo tee /etc/systemd/system/carrel.service.d/test.conf >/dev/null
trap 'sudo cat /var/log/carrel systemd.log >&2' ERR
sudo mkdir /sys/fs/cgroup/systemd
sudo sh -c 'echo $$ >/sys/fs/cgroup/systemd/cgroup.procs; exec unshare --cgroup --pid --fork --mount-proc sh -c "umount /sys/fs/cgroup; container=test exec /usr/lib/systemd/systemd --unit=carrel.service"' >systemd.log 2>&1 &
client() { sudo -u carrel CARREL_HOME=/var/lib/carrel carrel "$@"; }
await() { for _ in $(seq 100); do client ls >/dev/null 2>&1 && return; sleep 2; done; false; }
system() { sudo nsenter --all --target "$(pgrep -ox systemd)" systemctl "$@"; }
await
client new headless --name kept --cpus 1 --memory 256 >/dev/null
client exec kept -- sh -c 'echo remembered >/dev/shm/memory'
client info kept | grep '"accel"'
ps -o user= -C carrel,qemu-system-x86_64 | sort -u
system kill --kill-whom=main --signal=KILL carrel; sleep 1; await
client exec kept -- cat /dev/shm/memory
system restart carrel; await
client exec kept -- cat /dev/shm/memory
`

const withServer = `
export CARREL_HOME=$PWD/home
serve() { "$@" carrel serve >>log 2>&1 & server=$!; until carrel ls >/dev/null 2>&1; do test -e /proc/$server; sleep 1; done; }
in_vm() { carrel exec "$1" -- sh -c "$2"; }
trap 'cat log >&2' ERR
`

// This runs inside an emulated machine whose CPU has AMD's virtualisation, and so a /dev/kvm of its own.
const underKVM = withServer + `
sudo modprobe kvm_amd && sudo chmod 666 /dev/kvm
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

// A user who has lost the right to use KVM still gets a server. The other way about would need emulation inside
// emulation, and is in the driver's conformance suite.
const losingKVM = withServer + `
sudo pkill -x carrel; while pgrep -x carrel >/dev/null; do sleep 1; done
sudo chown -R "$USER:" home; sudo chmod 666 /dev/kvm
serve
carrel new headless --name headless --cpus 1 --memory 256 >/dev/null
kill $server; wait $server; sudo chmod 600 /dev/kvm
carrel serve --open headless >opened 2>>log & server=$!
until grep -qs 'is running' opened; do test -e /proc/$server; sleep 1; done
grep -o 'saved under KVM' opened
carrel rm headless >/dev/null
`

// The host writes back nothing by itself, so all that outlasts its power was synced on purpose.
const beforePowerCut = withServer + `
sudo pkill -x carrel; while pgrep -x carrel >/dev/null; do sleep 1; done
sudo chown -R "$USER:" home; sudo chmod 666 /dev/kvm; sync
echo 0 | sudo tee /proc/sys/vm/dirty_writeback_centisecs >/dev/null
echo 90 | sudo tee /proc/sys/vm/dirty_background_ratio /proc/sys/vm/dirty_ratio >/dev/null
serve
carrel new headless --name quick --cpus 1 --memory 256 --durable=false >/dev/null
carrel new headless --name lasting --cpus 1 --memory 256 >/dev/null
in_vm quick 'echo beneath >disk; sync'; carrel snapshot quick --durable=false >/dev/null
in_vm quick 'echo memory >/dev/shm/memory'; carrel snapshot quick --name acknowledged >/dev/null
in_vm lasting 'echo first >one'; carrel snapshot lasting --durable=false >/dev/null
in_vm lasting 'echo second >two; sync'
echo cached >only-cached
`

const afterPowerCut = withServer + `
sudo modprobe kvm_amd && sudo chmod 666 /dev/kvm
test -s only-cached || echo cut
serve
carrel info lasting | grep '"state"'
carrel reboot lasting 2>/dev/null; in_vm lasting 'cat one two'
in_vm "$(carrel new --snapshot acknowledged)" 'cat disk /dev/shm/memory'
`

// The packages are made in a clone, and so of what has been committed.
func TestWhatIsInstalledRunsSessions(t *testing.T) {
	clone := cloneCheckout(t)
	output(t, exec.Command("make", "-C", clone, "dist"))
	made := func(pattern string) string {
		return filepath.Join(clone, "dist", fmt.Sprintf(pattern, proto.Version))
	}
	check := exec.Command("sha256sum", "--check", "SHA256SUMS")
	check.Dir = filepath.Join(clone, "dist")
	require.Equal(t, 7, strings.Count(output(t, check), ": OK"))
	require.FileExists(t, made("carrel-%s-py3-none-any.whl"))
	require.FileExists(t, made("carrel-%s.tgz"))
	checkClients(t, made)

	for name, install := range map[string]func(*testing.T, *ordinary) string{
		"from the clone": func(_ *testing.T, u *ordinary) string { return u.give(filepath.Join(clone, "bin"), "bin") },
		"from the tarball": func(t *testing.T, u *ordinary) string {
			archive := u.give(made("carrel-%s-linux-amd64.tar.gz"), "carrel.tar.gz")
			output(t, u.command("tar", "-xf", archive, "--strip-components=1"))
			return u.path("bin")
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := newOrdinary(t)
			server := u.serve(install(t, u), "")
			require.Equal(t, "user", output(t, server.Command(t.Context(), "run", "headless", "--", "whoami")))
			page := output(t, exec.Command("curl", "-sf", server.URL+"/"))
			require.Contains(t, page, "main.js", "the app is built in")
		})
	}
	t.Run("from the container image, with no privileges", func(t *testing.T) {
		checkImage(t, buildImage(t, filepath.Join(clone, "dist")))
	})
	t.Run("from the deb, on KVM", func(t *testing.T) { checkDeb(t, made("carrel_%s_amd64.deb")) })
}

// No test runs the clients, so this is only that each is a program for its system.
func checkClients(t *testing.T, made func(string) string) {
	for target, cpu := range map[string]macho.Cpu{"amd64": macho.CpuAmd64, "arm64": macho.CpuArm64} {
		archive := made("carrel-%s-darwin-" + target + ".tar.gz")
		program := must(exec.Command("tar", "-xOf", archive, "--wildcards", "*/carrel").Output())(t)
		require.Equal(t, cpu, must(macho.NewFile(bytes.NewReader(program)))(t).Cpu)
	}
	archive := must(zip.OpenReader(made("carrel-%s-windows-amd64.zip")))(t)
	defer archive.Close()
	program := must(fs.ReadFile(archive, "carrel-"+proto.Version+"-windows-amd64/carrel.exe"))(t)
	require.EqualValues(t, pe.IMAGE_FILE_MACHINE_AMD64, must(pe.NewFile(bytes.NewReader(program)))(t).Machine)
}

func checkDeb(t *testing.T, deb string) {
	ctx := t.Context()
	withVersions := output(t, exec.Command("dpkg-deb", "--field", deb, "Depends"))
	depends := regexp.MustCompile(` \(.*?\)`).ReplaceAllString(withVersions, "")
	request := proto.CreateSession{Image: "carrel-host", Shape: proto.Shape{CPUs: 1, MemoryMB: 3072}}
	host := startNestedHost(t, "", fmt.Sprintf(hostRecipe, depends), request)

	// The host has no network, so it is given the kernel and the root that it would otherwise build.
	seed := t.TempDir()
	require.NoError(t, rig.SeedImages(ctx, seed))
	require.NoError(t, host.Upload(ctx, seed, "home/images"))
	require.NoError(t, host.Upload(ctx, deb, "carrel.deb"))

	prints := func(script, want string) {
		request := proto.Exec{Argv: []string{"bash", "-eEc", script}, TimeoutMS: new(30 * 60 * 1000)}
		result, err := host.Exec(ctx, request)
		require.NoError(t, err)
		require.Equal(t, want, strings.Join(strings.Fields(result.Stdout), " "), result.Stderr)
		require.Zero(t, result.ExitCode, result.Stderr)
	}
	prints(install, "carrel image save ID NAME # Tutorial 1 push")
	prints(underKVM, `"accel": "kvm", kvm-clock 9 9 9 9 1 1 reached reached 7 1 "method": "pages",`)
	prints(losingKVM, "saved under KVM")
	prints(beforePowerCut, "")
	require.NoError(t, host.PowerCycle(ctx, proto.Wake{}))
	prints(afterPowerCut, `cut "state": "failed", first second beneath memory`)
	prints(asService, `"accel": "kvm", carrel remembered remembered`)
}
