package disk

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// chain is QEMU's name for layers, lowest first, that do not name each other.
func chain(base string, layers ...string) string {
	node := fmt.Sprintf(`{"driver": "raw", "file": {"driver": "file", "filename": %q}}`, base)
	for _, layer := range layers {
		node = fmt.Sprintf(`{"driver": "qcow2", "file": {"driver": "file", "filename": %q}, "backing": %s}`, layer, node)
	}
	return "json:" + node
}

func TestQEMUReadsAMergedLayerAsTheLayersThatItWrote(t *testing.T) {
	run := func(argv ...string) {
		output, err := exec.CommandContext(t.Context(), argv[0], argv[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	base, merged := filepath.Join(dir, "base"), filepath.Join(dir, "merged")
	run("qemu-img", "create", "-f", "raw", base, "4M")
	run("qemu-io", "-f", "raw", "-c", "write -P 255 0 4M", base)
	var layers []string
	for i := range 5 {
		layers = append(layers, filepath.Join(dir, fmt.Sprint(i)))
		size := int64(i+1) << 29
		require.NoError(t, Create(layers[i], size))
		run("qemu-img", "check", layers[i])
		argv := []string{"qemu-io", "-c", fmt.Sprintf("write -P 7 %d 512", size-512)}
		for range 10 {
			verb := []string{fmt.Sprint("write -P ", random.IntN(255)), "write -z", "discard"}[random.IntN(3)]
			argv = append(argv, "-c", fmt.Sprintf("%s %dk %dk", verb, random.IntN(4000), 1+random.IntN(300)))
		}
		run(append(argv, chain(base, layers...))...)
	}
	require.NoError(t, Merge(t.Context(), merged, layers))
	run("qemu-img", "check", merged)
	run("qemu-img", "compare", chain(base, layers...), chain(base, merged))
	require.Error(t, Merge(t.Context(), filepath.Join(dir, "bad"), []string{base}))
}
