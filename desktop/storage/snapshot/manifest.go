// Package snapshot stores VMs at rest: immutable layers of memory and disk, the manifests that list
// them, and the counting that removes a layer when nothing needs it. docs/design/formats.md has the format.
package snapshot

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// The versions of manifests and their layers. A template is plain, and whatever is a session's is encrypted.
const (
	Format          = 1
	encryptedFormat = 2
)

// Keys encrypts manifests, each under its session's key.
type Keys interface {
	Seal(session, purpose string, plain []byte) ([]byte, error)
	Unseal(session, purpose string, stored []byte) ([]byte, error)
}

const manifestHead = "carrel-snapshot %d %s\n"

// The kinds of layer, as file extensions.
const (
	KindImage   = ".squashfs"
	KindBase    = ".raw"
	KindDisk    = ".qcow2"
	KindMemory  = ".mem"
	KindDevices = ".state"
)

var layerPattern = regexp.MustCompile(`^[0-9a-f]{16}\.(squashfs|raw|qcow2|mem|state)$`)

// Layer is a file that never changes.
type Layer struct {
	// ID is the file's name.
	ID   string `json:"id"`
	Size int64  `json:"size"`
	// Sum is empty only for a session's disk layer that no snapshot has yet listed.
	Sum string `json:"sum"`
	// Key is the layer's own, unless it is a template's. Each manifest or record
	// that lists the layer has a copy, encrypted with the rest of it.
	Key string `json:"key,omitempty"`
}

// Content is a machine and the layers under it.
type Content struct {
	Hardware vm.Hardware `json:"hardware"`
	// Image is the name that the image had. Root is its file system.
	Image string `json:"image"`
	Root  Layer  `json:"root"`
	// Start is what the guest was told when it booted, and would be told again.
	Start  guest.Start `json:"start"`
	DiskMB int         `json:"disk_mb"`
	// Hooks are a stock guest's.
	Hooks proto.StockHooks `json:"hooks,omitzero"`
	// ReadOnly are the paths in the guest of its read-only volumes, which each boot mounts again.
	ReadOnly []string `json:"read_only,omitempty"`
	// PageRecords are optional, and hold until the guest boots again.
	PageRecords *guest.PageRecords `json:"page_records,omitempty"`
	// Counted are the ids of layers that are in the size of some snapshot.
	Counted []string `json:"counted,omitempty"`
	// Disk and Memory are stacks, lowest first.
	Disk   []Layer `json:"disk"`
	Memory []Layer `json:"memory"`
}

// Layers lists all that the content needs.
func (c Content) Layers() []Layer { return slices.Concat([]Layer{c.Root}, c.Disk, c.Memory) }

// Manifest is a VM at one instant.
type Manifest struct {
	ID string `json:"id"`
	// Pause marks the state of a paused session, which is not listed as a snapshot.
	Pause   bool   `json:"pause,omitempty"`
	Name    string `json:"name,omitempty"`
	Session string `json:"session,omitempty"`
	// Tenant is empty for the default one.
	Tenant    string    `json:"tenant,omitempty"`
	Parent    string    `json:"parent,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	Content
	Devices Layer `json:"devices"`
	// Whole means that Devices holds all of memory too.
	Whole bool `json:"whole,omitempty"`
	// Env, Labels and Lifetime are the session's settings, which its forks inherit.
	Env      map[string]string `json:"env,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	Lifetime proto.Lifetime    `json:"lifetime"`
	// Terms are what the session was held to. They are nil in a template, a pause and a snapshot of the first release's.
	Terms *Terms `json:"terms,omitempty"`
	// Addresses are those that the guest has been given for names. Online means that it may hold outside connections.
	Addresses map[string]int64 `json:"addresses,omitempty"`
	Online    bool             `json:"online,omitempty"`
	// OwnBytes is the size of the layers that it was the first snapshot to list.
	OwnBytes int64         `json:"own_bytes"`
	Frozen   time.Duration `json:"frozen_ns"`
	// Boot is how long a template's cold boot took.
	Boot time.Duration `json:"boot_ns,omitempty"`
}

// Terms are a session's policy and budget, which the sessions made from its snapshots keep.
type Terms struct {
	Policy proto.PolicyText `json:"policy,omitempty"`
	Budget *proto.Budget    `json:"budget,omitempty"`
	// Used is what the session had spent, and Family the first session of those that it is a fork of.
	Used   proto.Budget `json:"used"`
	Family string       `json:"family"`
}

// Layers lists all that the manifest needs.
func (m *Manifest) Layers() []Layer { return append(m.Content.Layers(), m.Devices) }

func sum(data []byte) string { return fmt.Sprintf("%016x", xxhash.Sum64(data)) }

func damaged(format string, args ...any) error {
	return proto.Errorf(proto.Damaged, "it is damaged: "+format, args...)
}

// encode gives the plain format if keys is nil.
func (m *Manifest) encode(keys Keys) ([]byte, error) {
	format := Format
	body, err := json.Marshal(m)
	if keys != nil && err == nil {
		body, err = keys.Seal(m.Session, "manifest", body)
		format, body = encryptedFormat, append([]byte(m.Session+"\n"), body...)
	}
	return append(fmt.Appendf(nil, manifestHead, format, sum(body)), body...), err
}

func decodeManifest(data []byte, keys Keys) (_ *Manifest, err error) {
	var format int
	var want string
	head, body, _ := bytes.Cut(data, []byte("\n"))
	if _, err := fmt.Sscanf(string(head)+"\n", manifestHead, &format, &want); err != nil {
		return nil, damaged("its manifest is not that of a Carrel snapshot")
	}
	if format != Format && (format != encryptedFormat || keys == nil) {
		return nil, proto.Errorf(proto.Unsupported,
			"it has format %d, and this Carrel reads up to format %d; upgrade Carrel", format, encryptedFormat)
	}
	if sum(body) != want {
		return nil, damaged("its manifest does not match its checksum")
	}
	if session, sealed, _ := bytes.Cut(body, []byte("\n")); format == encryptedFormat {
		if body, err = keys.Unseal(string(session), "manifest", sealed); err != nil {
			return nil, damaged("its manifest does not decrypt: %v", err)
		}
	}
	var m Manifest
	if json.Unmarshal(body, &m) != nil {
		return nil, damaged("its manifest is not JSON")
	}
	if len(m.Disk) == 0 || m.Hardware.MemoryMB <= 0 || m.Hardware.CPUs <= 0 || m.DiskMB <= 0 {
		return nil, damaged("its manifest describes no machine")
	}
	for _, layer := range m.Layers() {
		if !layerPattern.MatchString(layer.ID) || layer.Sum == "" {
			return nil, damaged("its manifest lists %s, which is not a layer", proto.Quote(layer.ID))
		}
	}
	return &m, nil
}

func kindOf(layer Layer) string { return filepath.Ext(layer.ID) }

// TotalSize is the size of the layers' files.
func TotalSize(layers []Layer) (size int64) {
	for _, layer := range layers {
		size += layer.Size
	}
	return size
}

// IDs lists the layers' ids.
func IDs(layers []Layer) []string {
	ids := make([]string, len(layers))
	for i, layer := range layers {
		ids[i] = layer.ID
	}
	return ids
}
