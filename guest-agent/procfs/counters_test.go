package procfs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestANumberIsReadAfterItsLabel(t *testing.T) {
	path := filepath.Join(t.TempDir(), "memory.events")
	require.Zero(t, Number(path, ""))

	require.NoError(t, os.WriteFile(path, []byte("low 0\noom 7\noom_kill 12\noom_group_kill 3\n"), 0o644))
	require.EqualValues(t, 12, Number(path, "\noom_kill "))
	require.Zero(t, Number(path, "\nhigh "))

	require.NoError(t, os.WriteFile(path, []byte("4096\n"), 0o644))
	require.EqualValues(t, 4096, Number(path, ""))

	require.NoError(t, os.WriteFile(path, []byte("MemTotal:        2017344 kB\nMemFree:  1 kB\n"), 0o644))
	require.EqualValues(t, 2017344, Number(path, "MemTotal:"))
}

func TestTheThreadThatAsksIsRunnable(t *testing.T) { require.Positive(t, Runnable()) }
