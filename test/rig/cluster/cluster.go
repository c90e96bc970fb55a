package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/carrel-vm/carrel/test/rig"
)

// Namespace has the release, BucketName is its bucket, and Repository its container image's.
const (
	Namespace  = "desks"
	BucketName = "carrel"
	Repository = "registry.test/carrel"
)

// Cluster has the chart installed.
type Cluster struct {
	Dir              string
	Etcd, API, Store *Part
	S3               *minio.Client
	// Credentials are the environment that opens the bucket, at StoreURL.
	Credentials []string
	StoreURL    string
	// Token is the administrator's.
	Token string

	apiAddress string
	values     []string
	closers    []func() error
}

// Start takes values for the chart, as helm's --set does. The caller closes the cluster even if it fails.
func Start(values ...string) (c *Cluster, err error) {
	if c, err = StartBucket(values...); err != nil {
		return c, err
	}
	if err := c.startKubernetes(); err != nil {
		return c, err
	}
	if _, err := c.Helm("install", "--create-namespace"); err != nil {
		return c, err
	}
	var keys struct{ Data map[string][]byte }
	if err := c.get(&keys, "secret", "carrel-keys"); err != nil {
		return c, err
	}
	for name, content := range keys.Data {
		err = errors.Join(err, os.WriteFile(c.Path(name), content, 0o600))
	}
	c.Token = string(keys.Data["token"])
	return c, err
}

// StartBucket is the part of Start that a cluster elsewhere needs. It does not install the chart.
func StartBucket(values ...string) (c *Cluster, err error) {
	c = &Cluster{}
	if c.Dir, err = os.MkdirTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "carrel-test-"); err != nil {
		return c, err
	}
	err = c.startStore()
	required := []string{"image.repository=" + Repository, "bucket.endpoint=" + c.StoreURL, "bucket.name=" + BucketName}
	c.values = append(required, values...)
	return c, err
}

// UseAPIServer follows StartBucket.
func (c *Cluster) UseAPIServer(address, token string, certificate []byte) error {
	return errors.Join(
		os.Mkdir(c.Path("certs"), 0o700),
		os.WriteFile(c.Path("certs/apiserver.crt"), certificate, 0o600),
		c.writeKubeconfig(c.Path("admin.kubeconfig"), address, token),
	)
}

// Path is in the cluster's folder, which has each of the chart's keys as a file.
func (c *Cluster) Path(name string) string { return filepath.Join(c.Dir, name) }

func (c *Cluster) run(name string, args ...string) (string, error) {
	common := []string{"--kubeconfig", c.Path("admin.kubeconfig"), "--namespace", Namespace}
	cmd := exec.Command(program(name), append(common, args...)...)
	var complaint strings.Builder
	cmd.Env = []string{"HOME=" + c.Dir}
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", name, args[0], err, complaint.String())
	}
	return strings.TrimSpace(string(out)), err
}

// Kubectl runs as the cluster's administrator.
func (c *Cluster) Kubectl(args ...string) (string, error) { return c.run("kubectl", args...) }

// Helm runs a command on the release, with its values.
func (c *Cluster) Helm(command string, args ...string) (string, error) {
	common := []string{command, "carrel", rig.Path("deploy", "chart"), "--set", strings.Join(c.values, ",")}
	return c.run("helm", append(common, args...)...)
}

// Uninstall removes the release.
func (c *Cluster) Uninstall() (string, error) { return c.run("helm", "uninstall", "carrel") }

func (c *Cluster) get(into any, args ...string) error {
	out, err := c.Kubectl(append([]string{"get", "--output=json"}, args...)...)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(out), into)
}

// Calls is how many requests with one of some verbs the API server has had about some resources, by its own count.
func (c *Cluster) Calls(verbs, resources string) (int, error) {
	return c.count("apiserver_request_total", func(labels map[string]string) bool {
		return hasWord(verbs, labels["verb"]) && hasWord(resources, labels["resource"])
	})
}

// Events is how many changes of a resource the API server has sent to watchers, by its own count.
func (c *Cluster) Events(resource string) (int, error) {
	return c.count("apiserver_watch_events_total", func(labels map[string]string) bool { return labels["resource"] == resource })
}

// Watches is how many watches of a resource the API server has open.
func (c *Cluster) Watches(resource string) (int, error) {
	return c.count("apiserver_longrunning_requests", func(labels map[string]string) bool { return labels["resource"] == resource })
}

func (c *Cluster) count(family string, chosen func(labels map[string]string) bool) (count int, err error) {
	text, err := c.Kubectl("get", "--raw", "/metrics")
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text + "\n"))
	for _, metric := range families[family].GetMetric() {
		labels := map[string]string{}
		for _, label := range metric.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		if chosen(labels) {
			count += int(metric.GetCounter().GetValue() + metric.GetGauge().GetValue())
		}
	}
	return count, err
}

func hasWord(words, word string) bool { return slices.Contains(strings.Fields(words), word) }

// These are for Calls.
const (
	Writes    = "POST PUT PATCH DELETE"
	Reads     = "GET LIST"
	Resources = "sessions snapshots records"
)

// Close ends all that the cluster started.
func (c *Cluster) Close() (err error) {
	for _, closer := range c.closers {
		err = errors.Join(err, closer())
	}
	for _, part := range []*Part{c.API, c.Etcd, c.Store} {
		part.Kill()
	}
	return errors.Join(err, os.RemoveAll(c.Dir))
}
