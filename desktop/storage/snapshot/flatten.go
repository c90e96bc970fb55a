package snapshot

import (
	"context"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/vm"
)

const (
	// The layers of a template's bundle are shared by all its sessions, and are never merged.
	sharedDisk, sharedMemory = 2, 1
	// CompactDepth is the number of other layers past which a stack is worth flattening.
	CompactDepth = 7
	// MaxDepth is the number past which it must be flattened before it grows.
	MaxDepth = 12
)

// Depth is how many layers the taller of the two stacks has beyond its template's.
func (c Content) Depth() int { return max(len(c.Disk)-sharedDisk, len(c.Memory)-sharedMemory) }

// Merge is one layer that reads as a run of layers does.
type Merge struct {
	Run  []Layer
	Into Layer
}

// Apply returns a stack with the run replaced, and whether the stack had that run.
func (m Merge) Apply(stack []Layer) ([]Layer, bool) {
	if len(m.Run) == 0 {
		return stack, false
	}
	start := slices.Index(IDs(stack), m.Run[0].ID)
	end := start + len(m.Run)
	if start < 0 || end > len(stack) || !slices.Equal(IDs(stack[start:end]), IDs(m.Run)) {
		return stack, false
	}
	return slices.Concat(stack[:start], []Layer{m.Into}, stack[end:]), true
}

// topRun picks what to merge. A layer joins once those above it have grown to half its size, so a
// large one is not copied again for the sake of small ones, and each byte is copied only a few times.
// The top layer is left, since a VM cannot change what lies directly under its writable one.
func topRun(stack []Layer, shared int) []Layer {
	if len(stack)-shared <= CompactDepth {
		return nil
	}
	stack = stack[:len(stack)-1]
	start := len(stack) - 2
	for start > shared && (start-shared >= CompactDepth-1 || stack[start-1].Size <= 2*TotalSize(stack[start:])) {
		start--
	}
	return stack[start:]
}

// Flatten merges the tops of held stacks that have grown tall. The new layers go in hold. Snapshots
// that list the old layers keep them.
func (l *Layers) Flatten(ctx context.Context, hold *Hold, c Content) (diskMerge, memoryMerge Merge, err error) {
	if run := topRun(c.Disk, sharedDisk); run != nil {
		diskMerge.Run = run
		if diskMerge.Into, err = l.mergeDisk(ctx, hold, run); err != nil {
			return Merge{}, Merge{}, err
		}
	}
	if run := topRun(c.Memory, sharedMemory); run != nil {
		memoryMerge.Run = run
		memoryMerge.Into, err = l.mergeMemory(ctx, hold, run, c.Hardware.SavedMB())
	}
	return diskMerge, memoryMerge, err
}

func (l *Layers) mergeMemory(ctx context.Context, hold *Hold, run []Layer, sizeMB int) (Layer, error) {
	return l.writeMemory(hold, Storing{Private: true}, func(w *pageWriter) error {
		return l.ReadMemory(run, sizeMB, func(pages []uint32, data []byte) error {
			for i, page := range pages {
				content := data[i*vm.PageSize:][:vm.PageSize]
				if err := w.add(entry{page, xxhash.Sum64(content)}, content); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	})
}

func (l *Layers) mergeDisk(ctx context.Context, hold *Hold, run []Layer) (Layer, error) {
	id := hold.New(KindDisk)
	if err := l.Verify(run); err != nil {
		return Layer{}, err
	}
	if err := disk.Merge(ctx, l.Path(id), l.Paths(run)); err != nil {
		return Layer{}, err
	}
	merged, err := l.Seal(id)
	return merged.Private(), err
}
