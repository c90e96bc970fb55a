//go:build vm

package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

// sshSetUp gives OpenSSH's programs a configuration of the test's own, in $config.
const sshSetUp = `export XDG_CONFIG_HOME=$PWD/.config; carrel ssh --config >ssh_config; config=$PWD/ssh_config
`

func TestOpenSSHReachesASessionThatHasNoSSHD(t *testing.T) {
	t.Parallel()
	b, dir := headless(t), t.TempDir()
	local := func(t *testing.T, script string) string {
		return shell(t, shared, dir, sshSetUp+strings.NewReplacer("HOST", b.ID+".carrel", "ID", b.ID).Replace(script))
	}
	b.sh("! command -v sshd")

	b.run("commands", func(t *testing.T, b *box) {
		require.Equal(t, "user /home/user C.UTF-8", local(t, `LANG=xx_XX carrel ssh ID -o SendEnv=LANG 'echo $USER $PWD $LANG'`))
		require.Equal(t, "root\nuser", local(t, `carrel ssh root@ID -- id -un; ssh -F $config no-such-user@HOST id -un`))
		require.Equal(t, "3 out err", local(t, `carrel ssh ID 'echo out; echo err >&2; exit 3' >out 2>err || echo $? $(cat out err)`))
		local(t, `head -c 3000000 /dev/urandom >noise; carrel ssh ID 'tee noise' <noise | cmp - noise`)
		require.Equal(t, local(t, "md5sum noise"), b.sh("md5sum noise"))
		require.Contains(t, local(t, `printf 'tty; echo $((6*7))$TERM; exit\n' | TERM=vt100 carrel ssh ID -tt`), "42vt100")
		require.Contains(t, local(t, `carrel ssh no-such-session true 2>&1 || true`), "not found")

		local(t, `ssh -F $config HOST 'echo begun; exec sleep 4321' >begun </dev/null &
			until [ -s begun ]; do sleep 0.1; done; kill $!`)
		eventually(t, "", func() string { return b.sh("pgrep -f '^sleep 4321' || true") })
	})

	b.run("scp and sftp", func(t *testing.T, b *box) {
		local(t, `mkdir -p 'sent/a b'; cp noise 'sent/a b/é'; echo 'echo ran' >sent/run; : >sent/empty
			chmod 750 sent/run; touch -d @1000000000 sent/run
			scp -F $config -rp sent HOST:; scp -F $config -r HOST:sent back; diff -r sent back`)
		require.Equal(t, "750 1000000000 user ran", b.sh(`echo $(stat -c '%%a %%Y %%U' sent/run; sent/run)`))
		local(t, `echo short >short; scp -F $config short 'HOST:sent/a b/é'; scp -F $config sent/run HOST:program`)
		require.Equal(t, "short\nran", b.sh("cat 'sent/a b/é'; ./program"))
		require.Contains(t, local(t, `scp -F $config HOST:absent . 2>&1 || true`), "No such file")
		listed := local(t, `printf '%s\n' 'mkdir d' 'rename sent/empty d/moved' 'symlink moved d/link' 'chmod 600 d/moved' 'rm sent/run' 'ls -l d' |
			sftp -F $config -b - HOST`)
		require.Regexp(t, `-rw------- .*moved`, listed)
		require.Equal(t, "moved a b", b.sh("echo $(readlink d/link; ls sent)"))
	})

	b.run("git", func(t *testing.T, b *box) {
		b.sh("git init -q --bare -b main repo.git")
		require.Equal(t, "pushed", local(t, `export GIT_SSH_COMMAND="ssh -F $config"; git init -q -b main work; cd work
			git -c user.name=a -c user.email=a@a.test commit -qm pushed --allow-empty; git push -q HOST:repo.git main
			git clone -q HOST:repo.git again; git -C again log --format=%s`))
		require.Equal(t, "pushed", b.sh("git -C repo.git log --format=%%s"))
	})

	b.run("ports go in, and none out", func(t *testing.T, b *box) {
		must(b.Start(b.ctx, proto.Exec{Command: "python3 -m http.server 8000"}))(t)
		b.sh("curl -fsS --retry 100 --retry-delay 1 --retry-connrefused localhost:8000")
		require.Contains(t, local(t, `printf 'GET /program HTTP/1.0\r\n\r\n' | carrel ssh ID -W localhost:8000`), "echo ran")
		listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
		defer listener.Close()
		back := fmt.Sprintf(`carrel ssh ID -o ExitOnForwardFailure=yes -R 9000:%s true 2>&1 || true`, listener.Addr())
		require.Contains(t, local(t, back), "remote port forwarding failed")
	})

	b.run("the policy and the journal", func(t *testing.T, b *box) {
		require.NoError(t, b.Policy().Set(b.ctx, `rules: [{deny: commands, commands: ["touch *"]}, {deny: files, paths: [/home/user/noise]}]`))
		said := local(t, `carrel ssh ID touch forbidden 2>&1 || echo $?
			scp -F $config short HOST:noise 2>&1 || true; scp -F $config HOST:noise stolen 2>&1 || true; ls`)
		require.Regexp(t, `(?s)policy.*255.*Permission denied`, said)
		require.NotContains(t, said, "\nstolen")
		b.sh("test ! -e forbidden")
		require.Contains(t, fmt.Sprint(must(b.Journal(b.ctx))(t)), "git-receive-pack")
	})
}
