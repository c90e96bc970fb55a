package ops

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestEveryRowIsWhole(t *testing.T) {
	for _, op := range Table() {
		require.Same(t, op, Named(op.Name), "two rows are named %s", op)
		require.NotContains(t, []int{int(op.Cost), int(op.Frozen), int(op.Takeover)}, 0, "%s", op)
		if op.Cost == Metered {
			require.Equal(t, NotFrozen, op.Frozen, "%s works the guest", op)
			require.Equal(t, NotInTakeover, op.Takeover, "%s works the guest", op)
		}
	}
}

func TestEveryActionHasARow(t *testing.T) {
	for _, action := range proto.ActionTypes() {
		require.NotNil(t, Named(action), action)
	}
}

func TestAWholeGroupStandsForItsMembers(t *testing.T) {
	set := Where(func(op *Op) bool { return op.Group == "clipboard" || op == Click || op == Fail })
	require.Equal(t, Set{"click", "clipboard"}, set)
}
