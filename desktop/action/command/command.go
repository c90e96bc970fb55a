// Package command turns requests to run a command or some code into calls for a guest, and gathers their output.
package command

import (
	"cmp"
	"context"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	maxTerminalSide = 10_000
	// kernelGrace is what a run of code may take beyond its limit: to wait its turn, start a kernel, and stop.
	kernelGrace = 5 * time.Minute
)

// Mode is how a command is run, beyond what its request says.
type Mode int

const (
	// Foreground has a time limit by default, and is killed when its caller leaves.
	Foreground Mode = iota
	// Background has neither.
	Background
	// Terminal is a person's login shell.
	Terminal
	// Lingering runs in a login shell, and goes on in the background when its caller leaves.
	Lingering
)

// LoginShell is what comes before a lingering command's line, in its argv.
func LoginShell() []string { return []string{"bash", "-l", "-c", "--"} }

// CheckTerminal refuses a size that no terminal has.
func CheckTerminal(size proto.TerminalSize) error {
	return cmp.Or(
		proto.CheckRange("rows", size.Rows, 1, maxTerminalSide),
		proto.CheckRange("cols", size.Cols, 1, maxTerminalSide),
	)
}

func checkTimeout(ms int) error { return proto.CheckRange("timeout_ms", ms, 0, 1000*proto.MaxSeconds) }

// Plan checks a request, and gives it an id and its defaults.
func Plan(r proto.Exec, mode Mode, limits proto.Limits) (guest.Exec, error) {
	if (r.Command == "") == (len(r.Argv) == 0) {
		return guest.Exec{}, proto.Errorf(proto.Invalid, "give command or argv, and not both")
	}
	timeoutMS := limits.ExecTimeoutMS
	if r.TimeoutMS != nil {
		timeoutMS = *r.TimeoutMS
	} else if mode == Background {
		timeoutMS = 0
	}
	planned := guest.Exec{
		ID:         "p" + snapshot.NewID(5),
		Argv:       argvOf(r, mode),
		Shell:      r.Command != "" || mode == Terminal,
		Cwd:        r.Cwd,
		Env:        r.Env,
		User:       r.User,
		Stdin:      []byte(r.Stdin),
		OpenStdin:  r.OpenStdin,
		PTY:        r.PTY,
		Background: mode == Background,
		Linger:     mode == Lingering,
		Timeout:    proto.Milliseconds(timeoutMS),
	}
	if err := cmp.Or(proto.CheckArgv(planned.Argv), proto.CheckEnv(r.Env), checkTimeout(timeoutMS)); err != nil {
		return guest.Exec{}, err
	}
	if r.PTY != nil {
		return planned, CheckTerminal(*r.PTY)
	}
	return planned, nil
}

func argvOf(r proto.Exec, mode Mode) []string {
	switch {
	case r.Command == "":
		return r.Argv
	case mode == Lingering:
		return append(LoginShell(), r.Command)
	}
	// The dashes keep a command that starts with one from being taken for an option.
	return []string{"bash", "-c", "--", r.Command}
}

// PlanCode checks a request to run code, and gives it its defaults.
func PlanCode(r proto.RunCode, limits proto.Limits) (guest.Code, error) {
	if r.Code == "" {
		return guest.Code{}, proto.Errorf(proto.Invalid, "code is required")
	}
	timeoutMS := limits.ExecTimeoutMS
	if r.TimeoutMS != nil {
		timeoutMS = *r.TimeoutMS
	}
	code := guest.Code{
		Code:     r.Code,
		Context:  cmp.Or(r.Context, r.Language.DefaultContext()),
		Language: r.Language,
		Timeout:  proto.Milliseconds(timeoutMS),
		RunEnv:   r.Env,
	}
	return code, cmp.Or(r.Language.Check(), proto.CheckName("context", code.Context), proto.CheckEnv(r.Env), checkTimeout(timeoutMS))
}

// BoundCode returns a context that ends if a guest has not finished with some code well after the code's own limit.
func BoundCode(ctx context.Context, code guest.Code) (context.Context, context.CancelFunc) {
	if code.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, code.Timeout+kernelGrace, proto.Errorf(proto.Timeout,
		"context %s is still busy, or the guest has stopped answering; interrupt or restart it", code.Context))
}
