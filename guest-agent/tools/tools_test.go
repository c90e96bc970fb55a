package tools

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestModprobeTakesWhatGuidesTypeAndRefusesTheRest(t *testing.T) {
	names, err := moduleNames(strings.Fields("-aq -- overlay br-netfilter"))
	require.NoError(t, err)
	require.Equal(t, []string{"overlay", "br_netfilter"}, names)
	for _, line := range []string{"", "-r loop", "loop max_loop=64", "../x"} {
		_, err := moduleNames(strings.Fields(line))
		require.ErrorContains(t, err, "usage", line)
	}
}

func TestSwapIsFoundInAnFstab(t *testing.T) {
	const table = "# /old none swap sw 0 0\n#/older none swap\n/dev/vdb / ext4 defaults\n\n/swapfile\tnone swap sw 0 0\r\n/my\\040swap none swap"
	require.Equal(t, []string{"/swapfile", "/my swap"}, firstFields(table, 2, "swap"))
}
