//go:build full

package fleet

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

func settingsOf(t *testing.T, role string) config.Config {
	member := map[string]*cluster.Member{"node": a, "gateway": left}[role]
	return must(config.Load(t.TempDir(), filepath.Join(member.Dir, "config.yaml")))(t)
}

func TestTheAPIServerAcceptsTheChartWithEachOption(t *testing.T) {
	chart := must(os.ReadFile(rig.Path("deploy", "chart", "Chart.yaml")))(t)
	require.Contains(t, string(chart), "appVersion: "+proto.Version+"\n")
	must(parts.Kubectl("create", "namespace", "options"))(t)
	for values, has := range map[string]string{
		"gateway.plaintext=false": "kind: DaemonSet",
		"node.autoscaling.enabled=true,node.kvm.group=36,node.priorityClassName=desks,node.seccomp.install=true,node.resources.limits.memory=8Gi,bucket.credentialsSecret=s3": "kind: HorizontalPodAutoscaler",
		"node.kvm.resource=,node.webrtcPort=0,existingSecret=mine,gateway.plaintext=false,gateway.tlsSecret=front":                                                            "privileged: true",
		"node.buildRoots=true,node.filesSecret=hooks,config.pool.desktop=2,config.limits.disk_mb=2000000,networkPolicy.clients[0].ipBlock.cidr=10.0.0.0/8":                    "SETUID",
	} {
		rendered := must(parts.Helm("template", "--dry-run=server", "--namespace=options", "--set", values))(t)
		path := filepath.Join(t.TempDir(), "all.yaml")
		require.Contains(t, rendered, has)
		require.NoError(t, os.WriteFile(path, []byte(rendered), 0o600))
		must(parts.Kubectl("create", "--namespace=options", "--dry-run=server", "--validate=strict", "--filename", path))(t)
		for _, role := range []string{"node", "gateway"} {
			settings := must(parts.Kubectl("create", "--namespace=options", "--dry-run=client",
				"--filename", path, `--output=jsonpath={.data.`+role+`\.yaml}`))(t)
			require.NoError(t, os.WriteFile(path+role, []byte(settings), 0o600))
			require.Equal(t, "options", must(config.Load(t.TempDir(), path+role))(t).Fleet.Namespace)
		}
	}
	require.ErrorContains(t, errOf(parts.Helm("template", "--set", "bucket.name=,existingSecret=mine")), "bucket.name is required")
}

func TestARenderingThatCannotSeeTheClusterNeverReplacesTheKeys(t *testing.T) {
	require.ErrorContains(t, errOf(parts.Helm("template")), "set existingSecret=carrel-keys")
	require.NotContains(t, must(parts.Helm("template", "--set", "existingSecret=carrel-keys"))(t), "kind: Secret")

	must(parts.Kubectl("create", "namespace", "offline"))(t)
	apply := func() error {
		keys := must(parts.Helm("template", "--namespace=offline", "--set", "newKeys=true", "--show-only", "templates/keys.yaml"))(t)
		path := filepath.Join(t.TempDir(), "keys.yaml")
		require.NoError(t, os.WriteFile(path, []byte(keys), 0o600))
		return errOf(parts.Kubectl("apply", "--namespace=offline", "--filename", path))
	}
	require.NoError(t, apply())
	require.ErrorContains(t, apply(), "immutable")
}

func TestAnUpgradeKeepsTheKeys(t *testing.T) {
	keys := func() string {
		return must(parts.Kubectl("get", "secret", "carrel-keys", "--output=jsonpath={.data}"))(t)
	}
	before := keys()
	must(parts.Helm("upgrade", "--set", "gateway.replicas=3"))(t)
	require.Equal(t, before, keys())
}

func TestEachRoleMayDoNoMoreThanItNeeds(t *testing.T) {
	for role, calls := range map[string][]string{
		"gateway": {"update sessions", "delete sessions", "get records", "update leases", "get secrets"},
		"node":    {"get secrets", "create pods", "delete leases", "list sessions --namespace=default"},
	} {
		for _, call := range calls {
			account := "--as=system:serviceaccount:" + cluster.Namespace + ":carrel-" + role
			said, _ := parts.Kubectl(append([]string{"auth", "can-i", account}, strings.Fields(call)...)...)
			require.Equal(t, "no", said, "%s: %s", role, call)
		}
	}
}

func TestAStateFolderIsEitherAFleetsOrNot(t *testing.T) {
	alone := must(rig.NewServer(rig.Path("bin", "carrel"), ""))(t)
	defer alone.Close()
	require.NoError(t, alone.Start())
	require.NoError(t, alone.Stop(syscall.SIGTERM))
	joining := must(parts.AddNode(rig.Path("bin", "carrel"), "c", false, ""))(t)
	joining.Home = alone.Home
	require.ErrorContains(t, joining.Start(), "has run alone, and cannot join a fleet")
	require.NoError(t, os.WriteFile(filepath.Join(alone.Home, "fleet-member"), []byte("id"), 0o600))
	require.ErrorContains(t, alone.Start(), "state folder of a fleet's node")
}
