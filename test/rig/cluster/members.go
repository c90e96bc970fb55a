package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/carrel-vm/carrel/test/rig"
)

// Member is a node or a gateway. Its client goes to it directly.
type Member struct {
	*rig.Server
	Name string
	// Address is its fleet.listen.
	Address string
	Wire    *Wire
}

// Settings is the chart's configuration for a role, with this machine's paths and ports in place of a pod's, and the
// role's service account.
func (c *Cluster) Settings(role, name string) (config map[string]any, wire *Wire, err error) {
	var rendered struct{ Data map[string]string }
	if err := c.get(&rendered, "configmap", "carrel"); err != nil {
		return nil, nil, err
	}
	text := strings.ReplaceAll(rendered.Data[role+".yaml"], "/etc/carrel/keys", c.Dir)
	if err := json.Unmarshal([]byte(text), &config); err != nil {
		return nil, nil, err
	}
	token, err := c.Kubectl("create", "token", "carrel-"+role, "--duration=24h")
	if err != nil {
		return nil, nil, err
	}
	if wire, err = newWire(c.apiAddress); err != nil {
		return nil, nil, err
	}
	c.closers = append(c.closers, wire.close)
	kubeconfig := c.Path(name + ".kubeconfig")
	fleet := config["fleet"].(map[string]any)
	fleet["kubeconfig"] = kubeconfig
	fleet["listen"] = local(freePorts(1)[0])
	delete(config, "webrtc")
	return config, wire, c.writeKubeconfig(kubeconfig, wire.Addr().String(), token)
}

// Add prepares a member, whose role is node or gateway. more is added to its YAML.
func (c *Cluster) Add(binary, role, name, more string) (m *Member, err error) {
	config, wire, err := c.Settings(role, name)
	if err != nil {
		return nil, err
	}
	text, err := yaml.Marshal(config)
	if err != nil {
		return nil, err
	}
	fleet := config["fleet"].(map[string]any)
	m = &Member{Name: name, Wire: wire, Address: fmt.Sprint(fleet["listen"])}
	if m.Server, err = rig.NewServer(binary, string(text)+more); err != nil {
		return nil, err
	}
	c.closers = append([]func() error{m.Close}, c.closers...)
	m.URL = "http://" + local(freePorts(1)[0])
	m.Token = c.Token
	if role == "gateway" {
		m.Subcommand = role
	} else {
		m.Args = []string{"--node", name, "--node-ip", "127.0.0.1"}
		m.Env = c.Credentials
	}
	return m, nil
}

// AddNode is Add for a node with an image folder of its own. With seeded, that starts with the tests' cached images.
func (c *Cluster) AddNode(binary, name string, seeded bool, more string) (*Member, error) {
	images := c.Path(name + "-images")
	if err := os.Mkdir(images, 0o700); err != nil {
		return nil, err
	}
	if seeded {
		if err := copyCachedImages(images); err != nil {
			return nil, err
		}
	}
	return c.Add(binary, "node", name, fmt.Sprintf("%s\nimage_dir: %q\n", more, images))
}

// copyCachedImages makes hard links where it can. Other tests may be building and deleting images of their own there.
func copyCachedImages(to string) error {
	cache := os.DirFS(rig.ImageDir())
	copyOne := func(name string, entry fs.DirEntry, err error) error {
		source, target := filepath.Join(rig.ImageDir(), name), filepath.Join(to, name)
		switch {
		case err != nil || filepath.Ext(name) == ".lock":
		case entry.IsDir():
			err = os.Mkdir(target, 0o700)
		case os.Link(source, target) != nil:
			err = rig.Copy(source, target)
		}
		if _, gone := os.Lstat(source); errors.Is(gone, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	for _, folder := range []string{"kernels", "roots", "templates"} {
		if err := fs.WalkDir(cache, folder, copyOne); err != nil {
			return fmt.Errorf("copy the cached images: %w", err)
		}
	}
	return nil
}

// Reports says whether a gateway's metrics have a line.
func (m *Member) Reports(line string) bool {
	response, err := http.Get("http://" + m.Address + "/metrics")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	metrics, _ := io.ReadAll(response.Body) // Then it may not have.
	return strings.Contains(string(metrics), line)
}
