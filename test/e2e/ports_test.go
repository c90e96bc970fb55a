//go:build vm

package e2e

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestLocalPortsTakeOnlyTheSameUsersConnections(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("NOT RUN: only root can connect as another user; package sameuser tests the check itself")
	}
	b := headless(t)
	b.write("site/index.html", "from the guest")
	must(b.Start(b.ctx, proto.Exec{Command: "python3 -m http.server -b 127.0.0.1 -d site 8080"}))(t)
	b.sh("until curl -s 127.0.0.1:8080; do sleep 0.2; done")
	serve := func(args ...string) string {
		return background(t, true, func(ctx context.Context) *exec.Cmd { return shared.Command(ctx, args...) })
	}
	nobody := &syscall.Credential{Uid: 65534, Gid: 65534}
	get := func(user *syscall.Credential, url string) string {
		curl := exec.CommandContext(b.ctx, "curl", "-qsS", "--noproxy", "*", url)
		curl.Dir, curl.SysProcAttr = "/", &syscall.SysProcAttr{Credential: user}
		said, _ := curl.CombinedOutput() // A refusal is in what it says.
		return string(said)
	}

	forward := serve("forward", b.ID, "0:8080")
	require.Equal(t, "from the guest", get(nil, forward))
	require.Regexp(t, `^curl: \((52|55|56)\)`, get(nobody, forward))
	require.Equal(t, "from the guest", get(nobody, serve("forward", "--any-user", b.ID, "0:8080")))

	// It prints 127.0.0.1:SERVER:BROWSER:0:PLAYER.
	ports := strings.Split(serve("osworld", b.ID), ":")
	require.Equal(t, "Linux", get(nil, "127.0.0.1:"+ports[1]+"/platform"))
	require.Equal(t, "from the guest", get(nil, "127.0.0.1:"+ports[4]))
	for _, port := range []string{ports[1] + "/platform", ports[2], ports[4]} {
		require.Contains(t, get(nobody, "127.0.0.1:"+port), "denied: the connection is from user 65534")
	}
	ports = strings.Split(serve("osworld", "--any-user", b.ID), ":")
	require.Equal(t, "Linux", get(nobody, "127.0.0.1:"+ports[1]+"/platform"))
}
