package eval

import (
	"context"
	"os/exec"
	"strconv"
	"syscall"
)

// shellCommand also gives a way to end what the command has started, which here can be found only while it runs.
func shellCommand(ctx context.Context, line string) (_ *exec.Cmd, endAll func()) {
	cmd, endAll := groupCommand(ctx, "cmd")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd /s /c "` + line + `"`}
	return cmd, endAll
}

// groupCommand is shellCommand for a program and its arguments.
func groupCommand(ctx context.Context, program string, arguments ...string) (_ *exec.Cmd, endAll func()) {
	cmd := exec.CommandContext(ctx, program, arguments...)
	cmd.Cancel = func() error {
		return exec.Command("taskkill", "/t", "/f", "/pid", strconv.Itoa(cmd.Process.Pid)).Run()
	}
	return cmd, func() {}
}
