//go:build vm

package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/container"
	"github.com/carrel-vm/carrel/test/rig"
)

// callTool gives the answer of an MCP tool on the shared server, as JSON.
func (b *box) callTool(name, arguments string) string {
	b.t.Helper()
	request := fmt.Sprintf(`{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": {"session": %q, %s}}}`,
		name, b.ID, arguments)
	_, _, body := raw(b.t, shared, "POST", "/mcp", request,
		"Content-Type", "application/json", "Accept", "application/json, text/event-stream")
	return body
}

func (b *box) asRoot(command string) string {
	b.t.Helper()
	result := b.exec(proto.Exec{Command: command, User: "root", TimeoutMS: new(int(timeLimit.Milliseconds()))})
	require.Zero(b.t, result.ExitCode, "%s%s", result.Stdout, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

// checkOrdinary needs only what BusyBox has. The session has the variable GIVEN.
// Debian's BusyBox runs its own commands in preference to those on the path, unless they are named by theirs.
func checkOrdinary(b *box) {
	b.run("limits", func(t *testing.T, b *box) {
		require.Equal(t, "1024\n65536", b.sh("ulimit -n; ulimit -n 65536; ulimit -n"))
		require.Equal(t, "1048576\n524288", b.sh("cat /proc/sys/vm/max_map_count /proc/sys/fs/inotify/max_user_watches"))
	})
	b.run("swap in a file", func(t *testing.T, b *box) {
		const makeSwap = "dd if=/dev/zero of=/swapfile bs=1M count=16 2>/dev/null; chmod 600 /swapfile; mkswap /swapfile >/dev/null; "
		require.Regexp(t, `\n/swapfile\s+file\s+16380`,
			b.asRoot("set -e; "+makeSwap+"$(which swapon) /swapfile; cat /proc/swaps"))
		require.Equal(t, "1", b.asRoot("set -e; $(which swapoff) /swapfile; rm /swapfile; wc -l </proc/swaps"))
		b.asRoot(makeSwap + "echo '/swapfile none swap sw 0 0' >>/etc/fstab")
	})
	b.run("modules and devices", func(t *testing.T, b *box) {
		b.asRoot("set -e; $(which modprobe) -a overlay br_netfilter fuse; test -e /proc/sys/net/bridge; test -d /dev/mqueue; ! $(which modprobe) made_up")
		require.Equal(t, "/dev/loop0", b.asRoot("losetup -f"))
		require.Equal(t, "1", b.sh("unshare -Urpf --mount-proc sh -c 'echo $$'"), "as bubblewrap and rootless containers do")
	})
	b.run("a login shell has what a command has", func(t *testing.T, b *box) {
		require.Equal(t, "it's given", b.sh(`env -i sh -lc 'echo "$GIVEN"'`))
		require.Equal(t, "own", b.sh(`GIVEN=own sh -lc 'echo "$GIVEN"'`))
	})
	b.run("writing a file", func(t *testing.T, b *box) {
		b.asRoot("cd /tmp; ln -s ../tmp/target link; touch under over; mount --bind under over")
		for path, lands := range map[string]string{
			"/tmp/link":               "/tmp/target",
			"/tmp/over":               "/tmp/under",
			"/proc/sys/vm/swappiness": "/proc/sys/vm/swappiness",
		} {
			b.write(path, "7\n")
			require.Equal(t, "7", b.sh("cat %s", lands), path)
		}
	})
	b.run("its name is found, and can be changed for good", func(t *testing.T, b *box) {
		names := func(b *box) string { return b.sh("echo $(hostname) $(cat /etc/hostname)") }
		child := own(t, must(b.Fork(b.ctx, proto.Fork{}))(t)[0])
		name := "carrel-" + child.ID[:8]
		require.Equal(t, name+" "+name, names(child))
		require.Equal(t, "127.0.1.1 "+name, child.sh("grep carrel /etc/hosts"))

		b.asRoot("set -e; sed -i s/carrel/edited/ /etc/hostname; cp /etc/machine-id /tmp/id; mv /tmp/id /etc/machine-id")
		b.write("/etc/hostname", "chosen\n")
		require.NoError(t, b.Reboot(b.ctx, proto.Wake{}))
		require.Equal(t, "chosen chosen", names(b))
		require.Equal(t, "chosen chosen", names(own(t, must(b.Fork(b.ctx, proto.Fork{}))(t)[0])))
	})
	b.run("a reboot keeps the swap and the variables", func(t *testing.T, b *box) {
		require.Contains(t, b.sh("cat /proc/swaps"), "/swapfile")
		require.Equal(t, "it's given", b.sh(`env -i sh -lc 'echo "$GIVEN"'`))
	})
}

var given = map[string]string{"GIVEN": "it's given"}

// runCode calls machine code, given in hexadecimal, with arguments in Python, and gives the number that it returns.
func (b *box) runCode(code, arguments string) string {
	return b.python(`import ctypes, mmap
page = mmap.mmap(-1, 4096, prot=7); page.write(bytes.fromhex("` + code + `"))
print(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))(` + arguments + `))`)
}

func TestAnOperatorCanHaveX8664V3OnAnyQEMU(t *testing.T) {
	t.Parallel()
	// Its templates differ from the other tests'.
	images := t.TempDir()
	require.NoError(t, rig.SeedImages(t.Context(), images))
	b := create(t, ownServer(t, "emulate_avx2: true\nimage_dir: "+images), proto.CreateSession{Image: "headless"})
	require.Contains(t, b.sh("ld.so --help"), "x86-64-v3 (supported")
	// vpcmpeqd ymm0, ymm0, ymm0; vpmovmskb eax, ymm0; ret.
	require.Equal(t, "-1", b.runCode("c5fd76c0c5fdd7c0c3", ""))
}

func TestCoreAddressesAreRandomUnlessTheOperatorFixesThem(t *testing.T) {
	t.Parallel()
	places := func(b *box) string {
		return b.sh("for run in 1 2 3; do grep -m1 libc /proc/self/maps; done | sort -u | wc -l")
	}
	plain := prepareServerWithOnly(t, "")
	require.NoError(t, plain.Start())
	require.Equal(t, "3", places(create(t, plain, proto.CreateSession{Image: "headless"})))

	b := create(t, ownServer(t, ""), proto.CreateSession{Image: "headless"})
	require.Equal(t, "1", places(b))
	require.NoError(t, b.Reboot(b.ctx, proto.Wake{}))
	require.Equal(t, "1", places(b))
}

func TestABuiltInImageIsAnOrdinaryMachine(t *testing.T) {
	t.Parallel()
	b := create(t, shared, proto.CreateSession{Image: "headless", Env: given})
	b.run("the CPU has x86-64-v3, but for an AVX2 that would be wrong", func(t *testing.T, b *box) {
		flags := strings.Fields(b.sh("grep -m1 ^flags /proc/cpuinfo"))
		require.Subset(t, flags, strings.Fields("abm avx bmi1 bmi2 f16c fma movbe xsave"))
		if slices.Contains(flags, "avx2") {
			// vpcmpeqd xmm1, xmm1, xmm1; vmovd xmm4, esi; vpgatherdd xmm0, [rdi+xmm4*4], xmm1; vmovd eax, xmm0; ret.
			require.Equal(t, "13", b.runCode("c5f176c9c5f96ee6c4e2719004a7c5f97ec0c3", "(ctypes.c_int * 4)(10, 11, 12, 13), 3"))
		}
	})
	b.run("a file keeps its attributes and its folder's group", func(t *testing.T, b *box) {
		b.sh(`touch noted; python3 -c 'import os; os.setxattr("noted", "user.note", b"kept")'; sudo install -d -g staff -m 2775 team`)
		b.write("noted", "new")
		b.write("team/file", "new")
		require.Equal(t, "b'kept'\nstaff",
			b.sh(`python3 -c 'import os; print(os.getxattr("noted", "user.note"))'; stat -c %%G team/file`))
	})
	b.run("sudo", func(t *testing.T, b *box) {
		require.Equal(t, "65536", b.sh("sudo sh -c 'ulimit -n 65536; ulimit -n'"))
		require.Equal(t, "it's given", b.sh(`echo 'echo "$GIVEN"' | sudo -i`))
	})
	checkOrdinary(b)
}

func TestAnImportedImageIsAnOrdinaryMachine(t *testing.T) {
	t.Parallel()
	server, _ := importingServer(t, "")
	files := []container.File{
		program(t, "bin/busybox", "/bin/busybox"),
		{
			Header:  tar.Header{Name: "etc/profile", Mode: 0o644},
			Content: []byte("PATH=/bin; for f in /etc/profile.d/*.sh; do . $f; done\n"),
		},
		{Header: tar.Header{Name: "etc/profile.d/", Typeflag: tar.TypeDir, Mode: 0o755}},
	}
	for name := range strings.FieldsSeq("sh cat swapon swapoff") {
		link := tar.Header{Name: "bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "busybox"}
		files = append(files, container.File{Header: link})
	}
	saved := container.Saved(container.Image(v1.Config{Env: []string{"PATH=/opt/tool/bin:/usr/local/sbin:/bin"}}, files))
	must(server.ImportImage(t.Context(), "small", bytes.NewReader(saved), proto.ImportImage{}, nil))(t)
	b := create(t, server, proto.CreateSession{Image: "small", Env: given})
	require.Regexp(t, "^/opt/tool/bin:", b.sh(`sh -lc 'echo $PATH'`), "a login shell keeps the image's path")
	b.sh("/bin/busybox --install -s /bin")
	checkOrdinary(b)
}

func TestRunningOutOfMemoryIsSaidAtEveryDoor(t *testing.T) {
	t.Parallel()
	b := headless(t)
	// The kernel would refuse it all at once.
	const hoard = "x = [bytes(range(256)) * 40000 for _ in range(100)]"
	const hog = "python3 -c '" + hoard + "'"
	bystander := must(b.Start(b.ctx, proto.Exec{Command: "sleep 600"}))(t)
	require.Equal(t, proto.Exit{ExitCode: 137, OutOfMemory: true}, b.exec(proto.Exec{Command: hog}).Exit)
	require.NoError(t, bystander.Signal(b.ctx, "KILL"))
	ended := must(must(bystander.Attach(b.ctx, 0))(t).Copy(new(bytes.Buffer), new(bytes.Buffer)))(t)
	require.Equal(t, proto.Exit{ExitCode: 137}, ended)

	piped := fmt.Sprintf("carrel exec %s -- sh -c %q", b.ID, hog+" | cat")
	require.Contains(t, shell(t, shared, t.TempDir(), piped), "raise its memory_mb", "though the pipe's status is 0")
	require.Contains(t, b.callTool("run_command", fmt.Sprintf(`"command": %q`, hog)), "larger memory_mb")

	died := must(b.RunCode(b.ctx, proto.RunCode{Code: hoard, TimeoutMS: new(int(timeLimit.Milliseconds()))}))(t)
	require.True(t, died.OutOfMemory)
	require.Regexp(t, "ran out of memory.*larger memory_mb", died.Exception.Value)
}

func TestSlowARecipeBootsSystemd(t *testing.T) {
	t.Parallel()
	b := create(t, shared, proto.CreateSession{Image: rig.SystemdImage})
	query := func(b *box, sql string) string { return b.sh("cd /; sudo -u postgres psql -Atc %q", sql) }
	require.Equal(t, "running systemd", b.sh("echo $(systemctl is-system-running) $(cat /proc/1/comm)"))
	b.sh("set -e; ! pgrep postgres; sudo systemctl enable --now postgresql; sudo timedatectl set-timezone Asia/Tokyo")
	query(b, "create unlogged table kept as select 42")
	require.Equal(t, "JST", b.sh("date +%%Z"))

	b.run("commands are inside, and the agent out of reach", func(t *testing.T, b *box) {
		sleeper := must(b.Start(b.ctx, proto.Exec{Argv: []string{"sleep", "600"}}))(t)
		listed := must(b.Processes(b.ctx))(t)
		require.Equal(t, "sleep", b.sh("cat /proc/%d/comm", listed[len(listed)-1].PID))
		require.NoError(t, sleeper.Signal(b.ctx, "TERM"))
		require.True(t, b.exec(proto.Exec{Command: "setsid sleep 601 & wait", TimeoutMS: new(2000)}).TimedOut)
		eventually(t, "", func() string { return b.sh("pgrep -x sleep || true") })
	})
	b.run("a fork has its services and its journal, and outlives the worst", func(t *testing.T, b *box) {
		child := own(t, must(b.Fork(b.ctx, proto.Fork{}))(t)[0])
		require.Equal(t, "42", query(child, "table kept"))
		child.sh("logger forked")
		eventually(t, true, func() bool { return strings.Contains(child.sh("sudo journalctl -b -o cat"), "forked") })
		hog := child.exec(proto.Exec{Command: "python3 -c 'x = [bytes(range(256)) * 40000 for _ in range(100)]'"})
		require.True(t, hog.OutOfMemory)
		child.exec(proto.Exec{Command: "kill -KILL 1 -1", User: "root"})
		require.Equal(t, "systemd", child.sh("cat /proc/1/comm"))
	})
	// An unlogged table is emptied by any stop but an orderly one.
	b.run("a reboot stops services in order, and starts them again", func(t *testing.T, b *box) {
		require.NoError(t, b.Reboot(b.ctx, proto.Wake{}))
		require.Equal(t, "42", query(b, "table kept"))
	})
	b.run("systemctl poweroff", func(_ *testing.T, b *box) {
		_, _ = b.Exec(b.ctx, proto.Exec{Command: "sudo systemctl poweroff"}) // Its answer races the shutdown.
		b.awaitState(proto.Stopped)
	})
}
