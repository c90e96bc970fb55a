package snapshot

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/vm"
)

const (
	// largeDifference is the most that is copied into VM after VM before it becomes a base.
	largeDifference = 32 << 20
	// An unused base is kept for a while, since making one costs half a second.
	templateLinger = 10 * time.Minute
	otherLinger    = 30 * time.Second
)

// Bases keeps memory that many VMs share: a stack of layers laid out flat, in RAM. QEMU opens such a
// file for writing, so each is sealed, and one subverted QEMU cannot poison the others.
type Bases struct {
	// Reserve is optional. It finds memory for a base, and keeps it from others until release is called.
	Reserve func(ctx context.Context, bytes int64) (release func(), err error)

	layers *Layers

	mu  sync.Mutex
	all []*Base
}

// Base is one shared memory file.
type Base struct {
	// File is nil for an empty stack.
	File *os.File

	bases  *Bases
	stack  []Layer
	sizeMB int
	ready  chan struct{}
	err    error
	users  int
	expiry *time.Timer
	// hashes is nil for a template's base, which is under all its stacks.
	hashes    pageHashes
	lastPatch atomic.Pointer[patch]
}

// NewBases makes an empty set.
func NewBases(layers *Layers) *Bases { return &Bases{layers: layers} }

// Acquire returns the base for starting count VMs on a held stack. That is the lowest layer, or the
// longest part of the stack already laid out; Patch gives what remains to be copied into each VM. When
// the remainder is large and wanted more than once, the whole stack is laid out first.
// A count of 0 is for a VM that may never be used, and is no reason to do that.
func (b *Bases) Acquire(ctx context.Context, stack []Layer, sizeMB, count int) (*Base, error) {
	return b.acquire(ctx, stack, sizeMB, func(rest []Layer) bool {
		size, loads := b.MemorySize(rest), 0
		b.layers.update(stack[len(stack)-1].ID, func(s *layerState) { s.loads += count; loads = s.loads })
		return size > largeDifference && loads > 1 && count > 0 || size*int64(count) > TotalSize(stack)
	})
}

// AcquireWhole returns a base that holds all of a held stack.
func (b *Bases) AcquireWhole(ctx context.Context, stack []Layer, sizeMB int) (*Base, error) {
	return b.acquire(ctx, stack, sizeMB, func(rest []Layer) bool { return len(rest) > 0 })
}

func (b *Bases) acquire(
	ctx context.Context,
	stack []Layer,
	sizeMB int,
	tooMuch func(rest []Layer) bool,
) (*Base, error) {
	if len(stack) == 0 {
		return &Base{}, nil
	}
	b.mu.Lock()
	var base *Base
	depth := 1
	for _, other := range b.all {
		if other.sizeMB == sizeMB && len(other.stack) >= depth && other.IsUnder(stack) {
			base, depth = other, len(other.stack)
		}
	}
	if tooMuch(stack[depth:]) {
		base, depth = nil, len(stack)
	}
	isNew := base == nil
	if isNew {
		base = &Base{bases: b, stack: slices.Clone(stack[:depth]), sizeMB: sizeMB, ready: make(chan struct{})}
		b.all = append(b.all, base)
	}
	base.users++
	b.mu.Unlock()

	if isNew {
		if depth > sharedMemory {
			base.hashes, base.err = b.layers.hashesOf(base.stack, sizeMB)
		}
		if base.err == nil {
			base.File, base.err = b.layOut(context.WithoutCancel(ctx), base.stack, sizeMB)
		}
		close(base.ready)
	}
	var err error
	select {
	case <-base.ready:
		err = base.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		base.Release()
		return nil, err
	}
	return base, nil
}

// MemorySize is the size of the distinct pages in some layers, or more.
func (b *Bases) MemorySize(layers []Layer) int64 {
	pages := 0
	indexes := make([]*index, 0, len(layers))
	for _, layer := range layers {
		x, err := b.layers.index(layer)
		if err != nil {
			return 0 // The load will say what is wrong.
		}
		indexes, pages = append(indexes, x), pages+len(x.entries)
	}
	// Layers repeat each other's pages. That is worth counting only where it could change the answer.
	if size := int64(pages) * vm.PageSize; size <= largeDifference || size > 8*largeDifference {
		return size
	}
	distinct := make(map[uint32]struct{}, pages)
	for _, x := range indexes {
		for _, e := range x.entries {
			distinct[e.page] = struct{}{}
		}
	}
	return int64(len(distinct)) * vm.PageSize
}

func (b *Bases) layOut(ctx context.Context, stack []Layer, sizeMB int) (_ *os.File, err error) {
	if b.Reserve != nil {
		release, err := b.Reserve(ctx, min(b.MemorySize(stack), int64(sizeMB)<<20))
		if err != nil {
			return nil, err
		}
		defer release()
	}
	fd, err := unix.MemfdCreate("carrel-base", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "base")
	defer func() {
		if err != nil {
			_ = file.Close()
		}
	}()
	if err := file.Truncate(int64(sizeMB) << 20); err != nil {
		return nil, err
	}
	err = b.layers.ReadMemory(stack, sizeMB, func(pages []uint32, data []byte) error {
		for start, end := range vm.Runs(pages) {
			if _, err := file.WriteAt(data[start*vm.PageSize:end*vm.PageSize], int64(pages[start])*vm.PageSize); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	const seals = unix.F_SEAL_WRITE | unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
	_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, seals)
	return file, err
}

// IsUnder reports whether the base is the bottom of a stack, and so holds nothing but its past.
func (base *Base) IsUnder(stack []Layer) bool {
	return len(base.stack) <= len(stack) && slices.Equal(base.stack, stack[:len(base.stack)])
}

// Linger is how long the base is kept once nothing uses it.
func (base *Base) Linger() time.Duration {
	if len(base.stack) == 1 {
		return templateLinger
	}
	return otherLinger
}

// Share adds a user to a base that has one. A nil Base stays nil.
func (base *Base) Share() *Base {
	if base != nil && base.bases != nil {
		base.bases.mu.Lock()
		defer base.bases.mu.Unlock()
		base.users++
	}
	return base
}

// Release ends one use of a base. A nil Base does nothing.
func (base *Base) Release() {
	if base == nil || base.bases == nil {
		return
	}
	b := base.bases
	b.mu.Lock()
	defer b.mu.Unlock()
	base.users--
	if base.users > 0 {
		return
	}
	if base.File == nil {
		b.dropIfUnused(base)
		return
	}
	if base.expiry != nil {
		base.expiry.Stop()
	}
	base.expiry = time.AfterFunc(base.Linger(), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.dropIfUnused(base)
	})
}

func (b *Bases) dropIfUnused(base *Base) {
	if i := slices.Index(b.all, base); i >= 0 && base.users == 0 {
		b.all = slices.Delete(b.all, i, i+1)
		_ = base.File.Close() // Nothing was written since the seal, and a base that failed has no file.
	}
}

// Trim gives back the memory of the bases that no VM uses, and reports whether there was one.
func (b *Bases) Trim() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := slices.Clone(b.all)
	for _, base := range before {
		b.dropIfUnused(base)
	}
	return len(b.all) < len(before)
}
