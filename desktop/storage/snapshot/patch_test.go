package snapshot

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/carrel-vm/carrel/desktop/vm"
)

func TestABaseOfOneBranchServesAnotherWithOnlyThePagesThatDiffer(t *testing.T) {
	layers, ctx := openLayers(t, t.TempDir()), t.Context()
	rapid.Check(t, func(t *rapid.T) {
		hold, bases := layers.Hold(), NewBases(layers)
		defer hold.Release()
		defer bases.Trim()
		// Each state follows from an earlier one, and all but the first from the template.
		stacks, states := [][]Layer{nil}, []memory{{}}
		for i := range rapid.IntRange(3, 8).Draw(t, "snapshots") {
			parent := rapid.IntRange(min(i, 1), i).Draw(t, "parent")
			ram := maps.Clone(states[parent])
			maps.Copy(ram, rapid.MapOf(rapid.Uint32Range(0, 300), rapid.ByteRange(0, 2)).Draw(t, "writes"))
			layer, _, err := layers.AddMemory(hold, stacks[parent], ram.capture(), Storing{Private: i > 0})
			require.NoError(t, err)
			stacks, states = append(stacks, append(slices.Clone(stacks[parent]), layer)), append(states, ram.nonZero())
		}
		from := rapid.IntRange(2, len(stacks)-1).Draw(t, "from")
		near, err := bases.AcquireWhole(ctx, stacks[from], testMB)
		require.NoError(t, err)
		defer near.Release()
		for _, to := range rapid.SliceOfN(rapid.IntRange(1, len(stacks)-1), 2, 2).Draw(t, "hops") {
			base, err := bases.AcquireNear(ctx, near, stacks[to], testMB, 1)
			require.NoError(t, err)
			require.Same(t, near, base)
			base.Release()
			ram, written := maps.Clone(states[from]), int64(0)
			require.NoError(t, base.Patch(stacks[to], func(pages []uint32, data []byte) error {
				for i, page := range pages {
					require.NotEqual(t, ram[page], data[i*vm.PageSize])
					ram[page], written = data[i*vm.PageSize], written+vm.PageSize
				}
				return nil
			}))
			require.Equal(t, states[to], ram.nonZero())
			require.Equal(t, written, base.PatchSize(stacks[to]))
		}
	})
}
