//go:build unix

package eval

import (
	"context"
	"os/exec"
	"syscall"
)

// shellCommand also gives a way to end all that the command has started.
func shellCommand(ctx context.Context, line string) (_ *exec.Cmd, endAll func()) {
	return groupCommand(ctx, "sh", "-c", line)
}

// groupCommand is shellCommand for a program and its arguments.
func groupCommand(ctx context.Context, program string, arguments ...string) (_ *exec.Cmd, endAll func()) {
	cmd := exec.CommandContext(ctx, program, arguments...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd, func() { _ = cmd.Cancel() } // There may be nothing left.
}
