//go:build full

package full

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/vm/qemu"
	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
)

// startNestedHost gives an emulated machine whose CPU has AMD's virtualisation, and so a /dev/kvm of its own. config is
// that of the server which runs it.
func startNestedHost(t *testing.T, config, recipe string, request proto.CreateSession) *carrel.Session {
	wrappers := t.TempDir()
	// KVM offers its guests no more than its own kernel knows of, and they need cmpxchg16b.
	wrapper := "#!/bin/bash\nexec " + must(exec.LookPath(qemu.Binary))(t) + ` "${@// clearcpuid=cx16/}" -cpu EPYC,+svm,+npt` + "\n"
	require.NoError(t, os.WriteFile(filepath.Join(wrappers, qemu.Binary), []byte(wrapper), 0o755))
	server := must(rig.NewServer(rig.Path("bin", "carrel"), config))(t)
	server.Env = []string{"PATH=" + wrappers + ":" + os.Getenv("PATH")}
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	require.NoError(t, server.Start())
	build := proto.BuildImage{Recipe: recipe, Shape: request.Shape}
	must(server.BuildImage(t.Context(), build, func(message string) { t.Log(message) }))(t)
	host := must(server.Create(t.Context(), request))(t)
	go keepAwake(t.Context(), host)
	return host
}

// keepAwake is for an emulated machine that runs guests of its own. It can miss its timer, and then sleeps until another
// interrupt comes.
func keepAwake(ctx context.Context, host *carrel.Session) {
	for ; ctx.Err() == nil; time.Sleep(2 * time.Second) {
		_, _ = host.Processes(ctx)
	}
}
