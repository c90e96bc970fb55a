package process

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/vm"
)

// start runs a stand-in for a hypervisor, whose id is in the folder's file "pid".
func start(t *testing.T, dir string, inherited ...*os.File) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	cmd.ExtraFiles = inherited
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	require.NoError(t, os.WriteFile(filepath.Join(dir, "pid"), fmt.Appendln(nil, cmd.Process.Pid), 0o600))
	return cmd
}

func TestAProcessIsFoundByItsFolderUntilItEnds(t *testing.T) {
	dir := t.TempDir()
	lock, err := Lock(dir)
	require.NoError(t, err)
	cmd := start(t, dir, lock)
	require.NoError(t, lock.Close())

	found, err := Find(dir, "missing", "pid")
	require.NoError(t, err)
	require.Equal(t, cmd.Process.Pid, found.PID)

	found.Kill()
	require.ErrorContains(t, cmd.Wait(), "killed")
	_, err = Find(dir, "pid")
	require.ErrorIs(t, err, vm.ErrGone)
}

func TestAStrangerThatHasTheOldIDIsNotTakenForIt(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, LockFile), nil, 0o600))
	start(t, dir)
	_, err := Find(dir, "pid")
	require.ErrorIs(t, err, vm.ErrGone)
}
