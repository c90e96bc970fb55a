package snapshot

import (
	"context"
	"slices"

	"github.com/carrel-vm/carrel/desktop/vm"
)

// A VM starts on a base, with the pages that differ written over it. If the base is the bottom of the stack, those are the
// rest of the stack. A base of a session's also knows the hash of each of its pages, and so can serve a stack of another
// branch, or one whose layers have since been merged.

// pageHashes has each page's hash, XORed with that of zeros, so that it starts as those of an empty memory.
type pageHashes []uint64

func (l *Layers) hashesOf(stack []Layer, sizeMB int) (pageHashes, error) {
	hashes := make(pageHashes, sizeMB<<20/vm.PageSize)
	for _, layer := range stack {
		x, err := l.index(layer)
		if err != nil {
			return nil, err
		}
		for _, e := range x.entries {
			if int(e.page) >= len(hashes) {
				return nil, damaged("layer %s has a page outside the memory", layer.ID)
			}
			hashes[e.page] = e.hash ^ zeroHash
		}
	}
	return hashes, nil
}

// patch says which of a base's pages differ from a stack's.
type patch struct {
	// top is the id of the stack's highest layer.
	top    string
	isSame []bool
	pages  int
}

func (base *Base) patchFor(stack []Layer) (*patch, error) {
	top := stack[len(stack)-1].ID
	if last := base.lastPatch.Load(); last != nil && last.top == top {
		return last, nil
	}
	wanted, err := base.bases.layers.hashesOf(stack, base.sizeMB)
	if err != nil {
		return nil, err
	}
	p := &patch{top: top, isSame: make([]bool, len(wanted))}
	for page, hash := range wanted {
		if p.isSame[page] = hash == base.hashes[page]; !p.isSame[page] {
			p.pages++
		}
	}
	base.lastPatch.Store(p)
	return p, nil
}

// AcquireNear is Acquire for one who has a base already, and may see all that is in it. It gives that base if little of
// it differs from the stack.
func (b *Bases) AcquireNear(ctx context.Context, near *Base, stack []Layer, sizeMB, count int) (*Base, error) {
	if near != nil && near.hashes != nil && near.sizeMB == sizeMB && len(stack) > 0 {
		if p, err := near.patchFor(stack); err == nil && p.pages*vm.PageSize <= largeDifference {
			return near.Share(), nil
		}
	}
	return b.Acquire(ctx, stack, sizeMB, count)
}

// PatchSize is at least the size of the pages that Patch writes.
func (base *Base) PatchSize(stack []Layer) int64 {
	if len(stack) == 0 {
		return 0
	}
	if base.hashes == nil {
		return base.bases.MemorySize(stack[len(base.stack):])
	}
	p, err := base.patchFor(stack)
	if err != nil {
		return 0 // The load will say what is wrong.
	}
	return int64(p.pages) * vm.PageSize
}

// Patch passes write the pages that make the base read as the held stack that it was acquired for.
func (base *Base) Patch(stack []Layer, write vm.PageWriter) error {
	if len(stack) == 0 {
		return nil
	}
	layers := base.bases.layers
	if base.hashes == nil {
		return layers.ReadMemory(stack[len(base.stack):], base.sizeMB, write)
	}
	p, err := base.patchFor(stack)
	if err != nil {
		return err
	}
	done := slices.Clone(p.isSame)
	if err := layers.readPages(stack, done, write); err != nil {
		return err
	}
	// The pages that are left are in none of the stack's layers.
	var empty []uint32
	for page, isDone := range done {
		if !isDone {
			empty = append(empty, uint32(page))
		}
	}
	zeros := make([]byte, min(len(empty), blockPages)*vm.PageSize)
	for pages := range slices.Chunk(empty, blockPages) {
		if err := write(pages, zeros[:len(pages)*vm.PageSize]); err != nil {
			return err
		}
	}
	return nil
}
