//go:build full

package full

import (
	"context"
	"crypto/rand"
	_ "embed" // For the script.
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

//go:embed kubelet.sh
var kubeletScript string

const kubeletRecipe = "name: kubelet-host\n" +
	"packages: [containerd, containernetworking-plugins, iptables, kmod, linux-image-cloud-amd64, nftables, runc, socat]"

// kubeletCluster is all of a cluster in one emulated machine. Only the bucket, helm and kubectl are outside.
type kubeletCluster struct {
	*cluster.Cluster
	host *carrel.Session
}

// startKubeletCluster gives its host a container image, under the chart's tag and the tag "next".
func startKubeletCluster(t *testing.T, image v1.Image, values ...string) kubeletCluster {
	ctx, token := t.Context(), rand.Text()
	parts, err := cluster.StartBucket(append(values, "bucket.endpoint=http://store.test", "bucket.credentialsSecret=s3")...)
	t.Cleanup(func() { require.NoError(t, parts.Close()) })
	require.NoError(t, err)
	config := fmt.Sprintf("egress: {hosts: {store.test: %q}}", strings.TrimPrefix(parts.StoreURL, "http://"))
	host := startNestedHost(t, config, kubeletRecipe, proto.CreateSession{
		Image: "kubelet-host",
		// With two CPUs under QEMU 7.2, its kernel has panicked as it started a guest of its own.
		Shape:  proto.Shape{CPUs: 1, MemoryMB: 6144},
		Access: proto.Access{Egress: new(proto.Allow("store.test"))},
	})
	c := kubeletCluster{parts, host}
	t.Cleanup(func() { c.keepLogsIfFailed(t) })

	require.NoError(t, host.Upload(ctx, gatherKubeletParts(t, image), "kube"))
	t.Log(c.asRoot(t, "mv kube /opt/kube; set -- "+token+"\n"+kubeletScript))
	certificate := c.asRoot(t, "cat /opt/kube/certs/apiserver.crt")
	require.NoError(t, parts.UseAPIServer(c.forward(t, 6443), token, []byte(certificate)))
	must(parts.Kubectl("create", "namespace", cluster.Namespace))(t)
	must(parts.Kubectl("create", "secret", "generic", "s3",
		"--from-literal="+parts.Credentials[0], "--from-literal="+parts.Credentials[1]))(t)
	return c
}

// gatherKubeletParts returns a folder with the cluster's programs and images.
func gatherKubeletParts(t *testing.T, image v1.Image) string {
	dir := t.TempDir()
	programs := "etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet"
	for program := range strings.FieldsSeq(programs) {
		output(t, exec.Command("cp", "--dereference", rig.Path(".cache", "fleet", "bin", program), dir))
	}
	build := exec.Command("go", "build", "-o", dir, "./test/deviceplugin")
	build.Dir, build.Env = rig.Path(), append(os.Environ(), "CGO_ENABLED=0")
	output(t, build)
	// No registry can be reached, so the container that holds each pod's namespaces is made of the same layers.
	pause := must(mutate.Config(image, v1.Config{User: "65535:65535", Entrypoint: []string{"/usr/bin/sleep", "infinity"}}))(t)
	require.NoError(t, tarball.MultiWriteToFile(filepath.Join(dir, "images.tar"), map[name.Tag]v1.Image{
		must(name.NewTag(cluster.Repository + ":" + proto.Version))(t): image,
		must(name.NewTag(cluster.Repository + ":next"))(t):             image,
		must(name.NewTag("registry.test/pause:1"))(t):                  pause,
	}))
	return dir
}

func (c kubeletCluster) asRoot(t *testing.T, script string) string {
	t.Helper()
	request := proto.Exec{Argv: []string{"sudo", "bash", "-ec", script}, TimeoutMS: new(30 * 60 * 1000)}
	result := must(c.host.Exec(t.Context(), request))(t)
	require.Zero(t, result.ExitCode, result.Stderr)
	return result.Stdout
}

// forward returns an address on loopback that leads to a port of the machine's.
func (c kubeletCluster) forward(t *testing.T, port int) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	carry := func(near net.Conn) {
		defer near.Close()
		far, err := c.host.Dial(t.Context(), port)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(far, near)
			_ = far.Close()
		}()
		_, _ = io.Copy(near, far)
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go carry(near)
		}
	}()
	return fmt.Sprint("localhost:", listener.Addr().(*net.TCPAddr).Port)
}

func (c kubeletCluster) keepLogsIfFailed(t *testing.T) {
	if !t.Failed() {
		return
	}
	script := "tail -n 100 /var/log/kube*.log /var/log/containerd.log /var/log/pods/*/*/*.log"
	result, _ := c.host.Exec(context.WithoutCancel(t.Context()), proto.Exec{Argv: []string{"sudo", "sh", "-c", script}})
	t.Log("kept", rig.Keep("kubelet.log", []byte(result.Stdout)))
}
