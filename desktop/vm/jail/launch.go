package jail

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	self         = "/proc/self/exe"
	launcherName = "carrel-jail"
	// firstUser plus its process id is a VM's user and group: no two live ones share it, and nothing need
	// be stored. The range lies above those that useradd and systemd hand out.
	firstUser = 0x70000000
)

// plan is what the launcher does to itself.
type plan struct {
	// Cgroups are of version 1. A group of version 2 is joined as the process is born.
	Cgroups []string
	OwnUser bool
	Groups  []int
	// Ruleset is the descriptor of Landlock's rules, or 0.
	Ruleset int
}

// The hypervisor is started through this very program, for the steps that must come between fork and exec.
// They apply to one thread: init runs on the first, which is the one that exec keeps.
func init() {
	if os.Args[0] != launcherName {
		return
	}
	var p plan
	err := json.Unmarshal([]byte(os.Args[1]), &p)
	if err == nil {
		err = p.enter()
	}
	if err == nil {
		err = syscall.Exec(os.Args[2], os.Args[2:], nil)
	}
	fmt.Fprintln(os.Stderr, "enter the jail:", err)
	os.Exit(1)
}

func (p plan) enter() error {
	pid := os.Getpid()
	if err := os.WriteFile(PIDFile, []byte(strconv.Itoa(pid)+"\n"), 0o600); err != nil {
		return err
	}
	for _, dir := range p.Cgroups {
		// Moving one thread, and not the process, spares a wait for every CPU.
		if err := os.WriteFile(filepath.Join(dir, "tasks"), []byte("0"), 0); err != nil {
			return err
		}
	}
	// Where Yama restricts tracing, a restarted server could not otherwise read the memory of a VM that is
	// no longer its child. It fails where there is no Yama.
	_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0)
	// A core dump would hold the guest's memory.
	if err := cmp.Or(unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return err
	}
	if p.OwnUser {
		id := uintptr(firstUser + pid)
		if err := cmp.Or(unix.Setgroups(p.Groups), call(unix.SYS_SETRESGID, id, id, id), call(unix.SYS_SETRESUID, id, id, id)); err != nil {
			return fmt.Errorf("become user %d: %w", id, err)
		}
	}
	// With no_new_privs, exec does not give them back even to root.
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	if p.Ruleset != 0 {
		// The descriptor would let it change the rules of later VMs.
		if err := cmp.Or(call(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(p.Ruleset), 0, 0), unix.Close(p.Ruleset)); err != nil {
			return fmt.Errorf("apply Landlock: %w", err)
		}
	}
	return loadFilter(pid)
}

func call(number, a, b, c uintptr) error {
	if _, _, errno := unix.RawSyscall(number, a, b, c); errno != 0 {
		return errno
	}
	return nil
}
