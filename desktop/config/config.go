// Package config reads the server's settings.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/yamlfile"
)

// Config is the server's settings. The comments on its fields, and on theirs, are the text of
// docs/reference/configuration.md.
type Config struct {
	// The state folder.
	Home string `yaml:"-"`
	// The address to listen on. `--listen` overrides it.
	Listen string `yaml:"listen"`
	// The address that clients use. It goes in links, and is accepted as Host and Origin. Set it behind a proxy, or
	// when clients use a host name.
	PublicURL string `yaml:"public_url"`
	// Listen beyond loopback although there is no KVM. With KVM, go on running the sessions that were stored without
	// it.
	AllowRemoteEmulated bool `yaml:"allow_remote_emulation"`
	// Listen beyond loopback without `tls`, as behind a proxy that does the TLS.
	AllowRemotePlain bool `yaml:"allow_remote_plaintext"`
	// The server's certificate. It or `allow_remote_plaintext` is needed to listen beyond loopback.
	TLS TLS `yaml:"tls"`
	// An OpenID Connect issuer whose tokens are accepted beside Carrel's own.
	OIDC OIDC `yaml:"oidc"`
	// The key under which all stored sessions are encrypted. It is made at the first start. Without it, nothing
	// encrypted can be read.
	MasterKeyFile string `yaml:"master_key_file"`
	// How the record of operations is stored.
	Journal Journal `yaml:"journal"`
	// How long data is kept. Each value is an age, such as `30d`. By default nothing expires.
	Retention Retention `yaml:"retention"`
	// A list of places to post each operation that waits for approval.
	Webhooks []Webhook `yaml:"webhooks"`
	// Logs and traces.
	Telemetry Telemetry `yaml:"telemetry"`
	// The URL of the mirror that images are built from. By default it is mmdebstrap's own.
	DebianMirror string `yaml:"debian_mirror"`
	// The folder of images. Keep it on the state folder's file system, or images are copied and not linked.
	ImageDir string `yaml:"image_dir"`
	// The file of the guest agent. By default it is `carrel-guest` beside `carrel`.
	GuestAgent string `yaml:"guest_agent"`
	// The scheme and domain under which previews are served, in place of `localhost`.
	PreviewURL string `yaml:"preview_url"`
	// Video for browsers.
	WebRTC WebRTC `yaml:"webrtc"`
	// More names to accept as Host.
	AllowedHosts []string `yaml:"allowed_hosts"`
	// Other origins whose pages may frame a session's link, and open sockets as a noVNC of your own does.
	AllowedOrigins []string `yaml:"allowed_origins"`
	// The network gateway, through which all connections from guests pass.
	Egress Egress `yaml:"egress"`
	// The hypervisor: `qemu`, `libvirt` or `firecracker`.
	Driver string `yaml:"driver"`
	// Under emulation, give guests AVX2 even on a QEMU before 8.2.7 or 9.0.3, which emulates it wrongly.
	EmulateAVX2 bool `yaml:"emulate_avx2"`
	// Turn off address randomization in sessions. Under emulation, a program that has run before then starts sooner.
	// It makes a fault in a guest's program, such as its browser, easier to exploit.
	FixedAddresses bool `yaml:"fixed_addresses"`
	// How the `qemu` driver saves memory. `pages` reads the pages that have changed. `untracked` reads all that a VM
	// has written since it started, as Carrel must before Linux 6.7. `whole` uses QEMU's own save, which is slower, is
	// not compressed and shares no memory; Carrel falls back on it where the host forbids reading a VM's memory.
	Snapshots string `yaml:"snapshots"`
	// How many sessions to start ahead of time, by image. It takes built-in images, and those of the tenant default.
	Pool map[string]int `yaml:"pool"`
	// How many sessions may run.
	Capacity Capacity `yaml:"capacity"`
	// Bounds on one request or one session.
	Limits proto.Limits `yaml:"limits"`
	// Makes the server one node of many, and is what a fleet gateway reads. The Helm chart writes these.
	Fleet Fleet `yaml:"fleet"`
}

// Capacity says how many sessions may run.
type Capacity struct {
	// The most that may run. 0 is no limit.
	Sessions int `yaml:"sessions"`
	// The most memory that running sessions may add up to. 0 is four times the host's.
	MemoryMB int `yaml:"memory_mb"`
	// The memory to keep free on the host. Carrel keeps a sixteenth of the host's memory if that is more.
	FreeMemoryMB int `yaml:"free_memory_mb"`
	// No session starts if the host has less free disk than this.
	FreeDiskMB int `yaml:"free_disk_mb"`
}

// Default is the settings of a server with no configuration.
func Default(home string) Config {
	return Config{
		Home:          home,
		Listen:        "127.0.0.1:7700",
		MasterKeyFile: filepath.Join(home, "master-key"),
		Journal:       Journal{Sync: SyncSoon, RepliesMB: 256},
		Telemetry:     Telemetry{LogFormat: "text", LogLevel: "info"},
		ImageDir:      filepath.Join(home, "images"),
		Egress:        Egress{Connections: 1024},
		Driver:        "qemu",
		Snapshots:     "pages",
		Capacity:      Capacity{FreeMemoryMB: 512, FreeDiskMB: 1024},
		Limits:        proto.DefaultLimits(),
		Fleet:         defaultFleet,
	}
}

// Load reads a file over the defaults. With no path it reads config.yaml in the state folder, if that exists.
func Load(home, path string) (Config, error) {
	home, err := filepath.Abs(home)
	if err != nil {
		return Config{}, err
	}
	c := Default(home)
	optional := path == ""
	if optional {
		path = filepath.Join(home, "config.yaml")
	}
	data, err := proto.ReadDocument(path)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err != nil {
		return c, fmt.Errorf("read the configuration: %w", err)
	}
	source, err := yamlfile.Decode(data, &c)
	if err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	if err := c.check(source); err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	for _, setting := range c.paths() {
		*setting, err = resolve(*setting, filepath.Dir(path))
		if err != nil {
			return c, err
		}
	}
	c.PublicURL = strings.TrimSuffix(c.PublicURL, "/")
	return c, nil
}

// paths points at each setting that names a file or a folder.
func (c *Config) paths() []*string {
	paths := []*string{
		&c.ImageDir,
		&c.GuestAgent,
		&c.Egress.CAFile,
		&c.TLS.CertFile,
		&c.TLS.KeyFile,
		&c.OIDC.CAFile,
		&c.MasterKeyFile,
		&c.Fleet.Kubeconfig,
		&c.Fleet.CAFile,
		&c.Fleet.CertFile,
		&c.Fleet.KeyFile,
		&c.Fleet.SecretFile,
		&c.Fleet.TokenFile,
	}
	for i := range c.Webhooks {
		paths = append(paths, &c.Webhooks[i].SecretFile)
	}
	return paths
}

// resolve reads a path as its author meant it: ~ is the home folder, and the rest start at the file's folder.
func resolve(path, dir string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if path == "" || filepath.IsAbs(path) {
		return path, nil
	}
	return filepath.Abs(filepath.Join(dir, path))
}
