//go:build full

package full

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

const nodePods = "--selector=app.kubernetes.io/component=node"

// prints waits until what kubectl prints has some text.
func (c kubeletCluster) prints(t *testing.T, want string, args ...string) {
	t.Helper()
	began := time.Now()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		said, err := c.Kubectl(args...)
		require.Contains(t, said, want, err)
	}, 20*time.Minute, 10*time.Second)
	t.Logf("%q after %v", want, time.Since(began).Round(time.Second))
}

// release installs or upgrades the chart, and waits until the new pods have passed their probes.
func (c kubeletCluster) release(t *testing.T, values string) {
	t.Helper()
	must(c.Helm("upgrade", "--install", "--disable-openapi-validation", "--set", values))(t)
	c.awaitPods(t)
}

func (c kubeletCluster) awaitPods(t *testing.T) {
	t.Helper()
	for _, workload := range []string{"daemonset/carrel-node", "deployment/carrel-gateway"} {
		c.prints(t, "successfully rolled out", "rollout", "status", "--watch=false", workload)
	}
}

// client goes through the Service, as the chart's notes say.
func (c kubeletCluster) client(t *testing.T, port int) *carrel.Client {
	key := func(name string) []byte {
		encoded := must(c.Kubectl("get", "secret", "carrel-keys", "--output=jsonpath={.data."+name+"}"))(t)
		return must(base64.StdEncoding.DecodeString(encoded))(t)
	}
	service := must(c.Kubectl("get", "service", "carrel", "--output=jsonpath={.spec.clusterIP}"))(t)
	c.asRoot(t, fmt.Sprintf("setsid socat TCP-LISTEN:%d,fork TCP:%s:7700 >/dev/null 2>&1 &", port, service))
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(key(`ca\.crt`)))
	return &carrel.Client{
		URL:   "https://" + c.forward(t, port),
		Token: string(key("token")),
		HTTP:  &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}},
		Retry: 10 * time.Minute,
	}
}

func (c kubeletCluster) doctor(t *testing.T) string {
	command := "exec daemonset/carrel-node --container=carrel -- carrel doctor --config /etc/carrel/config/node.yaml"
	return must(c.Kubectl(strings.Fields(command)...))(t)
}

func metricsOf(t *testing.T, client *carrel.Client) string {
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, client.URL+"/metrics", http.NoBody))(t)
	request.Header.Set("Authorization", "Bearer "+client.Token)
	response, err := client.HTTP.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body))(t))
}

func TestTheChartsPodsRunSessionsUnderAKubelet(t *testing.T) {
	ctx, clone := t.Context(), cloneCheckout(t)
	output(t, exec.Command("make", "-C", clone, "deb"))
	// Under emulation, a node can take longer than the usual lease to renew it.
	c := startKubeletCluster(t, buildImage(t, filepath.Join(clone, "dist")),
		"leaseSeconds=600", "gateway.replicas=1", "node.resources.requests.cpu=500m")

	// With the defaults, the pod is not in the device's group.
	must(c.Helm("install", "--disable-openapi-validation"))(t)
	c.prints(t, "set node.kvm.group", "logs", nodePods, "--container=carrel")
	values := "node.kvm.group=36,node.resources.limits.memory=2Gi"
	c.release(t, values)
	require.Regexp(t, `(?s)ok +fleet: bucket.*ok +acceleration.*warn +write tracking.*node.seccomp.install`, c.doctor(t))
	client := c.client(t, 7700)
	require.Contains(t, metricsOf(t, client), "carrel_snapshot_tracking 0")
	node := must(client.Nodes(ctx))(t)[0]
	require.LessOrEqual(t, node.FreeMB, 4*2048, "admission follows the pod's limit, and not the host's memory")

	s := must(client.Create(ctx, proto.CreateSession{Image: "headless", Shape: proto.Shape{CPUs: 1, MemoryMB: 256}}))(t)
	require.Equal(t, proto.AccelKVM, must(s.Info(ctx))(t).Accel)
	sh(t, s, "echo remembered >/dev/shm/memory")
	remembers := func(client *carrel.Client) {
		t.Helper()
		require.Equal(t, "remembered", sh(t, client.Session(s.ID), "cat /dev/shm/memory"))
	}

	values += ",image.tag=next,node.seccomp.install=true"
	c.release(t, values)
	remembers(client)
	require.Regexp(t, `ok +write tracking`, c.doctor(t))
	require.Contains(t, metricsOf(t, client), "carrel_snapshot_tracking 1")
	require.Equal(t, "pages", must(s.Snapshot(ctx, ""))(t).Method)
	// QEMU has a userfaultfd, and the pod a filter.
	require.Equal(t, "1 Seccomp: 2", strings.Join(strings.Fields(c.asRoot(t,
		`ls -l /proc/$(pgrep -o qemu-system)/fd | grep -c userfaultfd; grep Seccomp: /proc/$(pgrep -f '^/usr/bin/carrel serve')/status`)), " "))

	must(c.Kubectl("delete", "pod", nodePods))(t)
	c.awaitPods(t)
	remembers(client)
	restarts := must(c.Kubectl("get", "pods", nodePods, "--output=jsonpath={.items[*].status.containerStatuses[*].restartCount}"))(t)
	require.Equal(t, "0", restarts, "no probe has failed")

	must(c.Uninstall())(t)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		pods, err := c.Kubectl("get", "pods", "--output=name")
		require.NoError(t, err)
		require.Empty(t, pods)
	}, 20*time.Minute, 10*time.Second)
	require.Equal(t, "paused", must(c.Kubectl("get", "session", s.ID, "--output=jsonpath={.spec.state}"))(t))
	must(c.S3.StatObject(ctx, cluster.BucketName, "keys/"+s.ID, minio.StatObjectOptions{}))(t)
	// The keys, the objects and the bucket are enough, without the host's state folder.
	c.asRoot(t, "rm -rf /var/lib/carrel")
	c.release(t, values)
	remembers(c.client(t, 7702))
}
