package procfs

import (
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestANameCannotPassForOtherFields(t *testing.T) {
	stat := "7 (a) R 9 (b) S 1 7 7 34816 7 4194304 0 0 0 0 150 50 60 40 20 0 1 0 300 0 0\n"
	want := Process{
		PID: 7, Name: "a) R 9 (b", State: 'S', Parent: 1, Session: 7, HasTerminal: true,
		CPU: 2 * time.Second, ChildrenCPU: time.Second, StartedAt: 3 * time.Second,
	}
	require.Equal(t, want, parse(7, []byte(stat)))
	require.Zero(t, parse(7, nil))
}

func TestProgramsAreTheOthersThatLive(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "60")
	require.NoError(t, child.Start())
	listed := func(pid int) bool {
		programs, err := Programs()
		require.NoError(t, err)
		return slices.ContainsFunc(programs, func(p Process) bool { return p.PID == pid })
	}
	require.True(t, listed(child.Process.Pid))
	require.False(t, listed(os.Getpid()))
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	require.False(t, listed(child.Process.Pid))
}
