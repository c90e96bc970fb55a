package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

// Layers is a folder of layers. Each stays for as long as a Hold has it.
type Layers struct {
	dir string

	mu    sync.Mutex
	known map[string]*layerState
	// resting has, for each layer with a key that may still have a plain file, when it was last in use.
	resting map[string]time.Time
}

type layerState struct {
	// uses counts those of its holds that need its plain file.
	holds, uses int
	key         string
	// converting is held while it is encrypted or decrypted.
	converting sync.Mutex
	// verified is the file's modification time when it last matched its sum.
	verified time.Time
	// synced is set once it would outlast a power cut.
	synced bool
	index  *index
	// counted is set once it is in the size of a snapshot.
	counted bool
	// loads counts the VMs that have been started on a stack with this layer on top.
	loads int
}

// OpenLayers opens a folder of layers.
func OpenLayers(dir string) (*Layers, error) {
	return &Layers{dir: dir, known: map[string]*layerState{}, resting: map[string]time.Time{}}, os.MkdirAll(dir, 0o700)
}

// Path is the file of a layer.
func (l *Layers) Path(id string) string { return filepath.Join(l.dir, id) }

// Paths are the files of some layers.
func (l *Layers) Paths(layers []Layer) []string {
	paths := make([]string, len(layers))
	for i, layer := range layers {
		paths[i] = l.Path(layer.ID)
	}
	return paths
}

// HoldAll holds every layer in the folder. Releasing that sweeps away those that nothing else has come to hold.
func (l *Layers) HoldAll() (*Hold, error) {
	entries, err := os.ReadDir(l.dir)
	hold := l.Keep()
	for _, entry := range entries {
		if id := strings.TrimSuffix(entry.Name(), encryptedSuffix); layerPattern.MatchString(id) {
			hold.Add(Layer{ID: id})
		}
	}
	return hold, err
}

// Hold keeps layers from being removed. It belongs to one goroutine at a time.
type Hold struct {
	layers *Layers
	ids    []string
	atRest bool
}

// Keep is Hold for what only lists layers, and reads none. A layer that nothing else holds is stored encrypted.
func (l *Layers) Keep(layers ...Layer) *Hold {
	h := &Hold{layers: l, atRest: true}
	h.Add(layers...)
	return h
}

// Hold takes a hold on layers. Unless the server is starting, something else must be holding them.
func (l *Layers) Hold(layers ...Layer) *Hold {
	h := &Hold{layers: l}
	h.Add(layers...)
	return h
}

// Add holds more layers.
func (h *Hold) Add(layers ...Layer) {
	h.layers.mu.Lock()
	defer h.layers.mu.Unlock()
	for _, layer := range layers {
		if h.layers.known[layer.ID] == nil {
			h.layers.known[layer.ID] = &layerState{}
		}
		state := h.layers.known[layer.ID]
		state.holds, state.key = state.holds+1, cmp.Or(layer.Key, state.key)
		if !h.atRest {
			state.uses++
		} else if state.uses == 0 {
			h.layers.noteRest(layer.ID)
		}
		h.ids = append(h.ids, layer.ID)
	}
}

// New names a layer that is yet to be written, and holds it.
func (h *Hold) New(kind string) string {
	id := NewID(8) + kind
	h.Add(Layer{ID: id})
	return id
}

// Release lets go, and removes what nothing else holds. A nil or released Hold does nothing.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	var unheld []string
	h.layers.mu.Lock()
	for _, id := range h.ids {
		state := h.layers.known[id]
		if !h.atRest {
			state.uses--
			if state.uses == 0 {
				h.layers.noteRest(id)
			}
		}
		state.holds--
		if state.holds == 0 {
			delete(h.layers.known, id)
			delete(h.layers.resting, id)
			unheld = append(unheld, id)
		}
	}
	h.layers.mu.Unlock()
	h.ids = nil
	for _, id := range unheld {
		// The next start sweeps what is left.
		_, _ = os.Remove(h.layers.Path(id)), os.Remove(h.layers.encryptedPath(id))
	}
}

// NewID is so many random bytes in hexadecimal.
func NewID(size int) string {
	id := make([]byte, size)
	_, _ = rand.Read(id) // It never fails.
	return hex.EncodeToString(id)
}

// update changes what is known of a held layer.
func (l *Layers) update(id string, change func(*layerState)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if state := l.known[id]; state != nil {
		change(state)
	}
}

// Seal sums a file that has been written and will not change again. Memory layers seal themselves.
func (l *Layers) Seal(id string) (Layer, error) {
	file, err := os.Open(l.Path(id))
	if err != nil {
		return Layer{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Layer{}, err
	}
	hash := xxhash.New()
	if _, err := io.CopyBuffer(hash, struct{ io.Reader }{file}, make([]byte, 128<<10)); err != nil {
		return Layer{}, err
	}
	l.update(id, func(s *layerState) { s.verified, s.synced = info.ModTime(), false })
	return Layer{ID: id, Size: info.Size(), Sum: fmt.Sprintf("%016x", hash.Sum64())}, nil
}

// SealFromVM is Seal for a file that a hypervisor has written. An honest one has closed it. One that has
// kept a way to write it is left with a file that no one else reads.
func (l *Layers) SealFromVM(id string) (Layer, error) {
	if path := l.Path(id); mayBeWritten(path) {
		if err := copyTo(path, path); err != nil {
			return Layer{}, err
		}
	}
	if disk.IsMostlyHoles(l.Path(id)) && filepath.Ext(id) == KindDisk {
		if err := l.rewrite(id); err != nil {
			return Layer{}, err
		}
	}
	return l.Seal(id)
}

// rewrite replaces a disk layer with a file that reads the same and has no holes, if there is room for that. A VM that
// has the old file open goes on reading it.
func (l *Layers) rewrite(id string) error {
	// It has a layer's name while it is partial, so that a sweep finds it after a crash.
	partial := l.Path(NewID(8) + KindDisk)
	defer os.Remove(partial)
	// A record may name the layer, and count on it to outlast a power cut.
	if disk.Merge(context.Background(), partial, []string{l.Path(id)}) != nil || vm.Sync(partial) != nil {
		return nil // The old file will do.
	}
	if err := os.Rename(partial, l.Path(id)); err != nil {
		return err
	}
	return vm.Sync(l.dir)
}

// mayBeWritten asks for a lease, which the kernel refuses while any process has the file open or mapped for writing.
func mayBeWritten(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return err != nil
}

// Verify readies held layers for use, and checks them against their sums. A file is read once, and again only if it
// has been written to. The pages of a memory layer are checked whenever they are read.
func (l *Layers) Verify(layers []Layer) error {
	for _, layer := range layers {
		err := l.verify(layer)
		// Its plain file is not there while it is at rest, and may not have outlasted a power cut.
		if proto.CodeOf(err) == proto.Damaged && l.isEncrypted(layer) {
			err = l.decrypt(layer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Layers) verify(layer Layer) error {
	info, err := os.Stat(l.Path(layer.ID))
	if errors.Is(err, fs.ErrNotExist) {
		return damaged("layer %s is missing", layer.ID)
	}
	if err != nil {
		return err
	}
	var verified time.Time
	l.update(layer.ID, func(s *layerState) { verified = s.verified })
	switch {
	case layer.Sum != "" && info.Size() != layer.Size:
		return damaged("layer %s has %d bytes, not %d", layer.ID, info.Size(), layer.Size)
	case layer.Sum == "" || verified.Equal(info.ModTime()):
		return nil
	case kindOf(layer) != KindMemory:
		err = l.verifyFile(layer)
	case !verified.IsZero():
		// Its pages may be in a base already, and so never be read again.
		err = (&Layers{dir: l.dir}).ReadMemory([]Layer{layer}, maxMemoryMB, func([]uint32, []byte) error { return nil })
	}
	if err == nil {
		l.update(layer.ID, func(s *layerState) { s.verified = info.ModTime() })
	}
	return err
}

func (l *Layers) verifyFile(layer Layer) error {
	found, err := (&Layers{dir: l.dir}).Seal(layer.ID)
	if err == nil && found.Sum != layer.Sum {
		return damaged("layer %s does not match its checksum", layer.ID)
	}
	return err
}

// Sync checks held layers, and makes them survive a power cut. Each is synced once, and again after it is sealed:
// what a VM writes in between is the hypervisor's to flush.
func (l *Layers) Sync(layers []Layer) error {
	layers = slices.DeleteFunc(slices.Clone(layers), func(layer Layer) (synced bool) {
		l.update(layer.ID, func(s *layerState) { synced = s.synced })
		return synced
	})
	if len(layers) == 0 {
		return nil
	}
	// An encrypted file is synced as it is made.
	plain := slices.DeleteFunc(slices.Clone(layers), l.isEncrypted)
	if err := l.Verify(plain); err != nil {
		return err
	}
	var syncs errgroup.Group
	for _, path := range append(l.Paths(plain), l.dir) {
		syncs.Go(func() error { return vm.Sync(path) })
	}
	if err := syncs.Wait(); err != nil {
		return err
	}
	for _, layer := range layers {
		l.update(layer.ID, func(s *layerState) { s.synced = true })
	}
	return nil
}
