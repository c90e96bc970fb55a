package jail

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
)

const kvmDevice = "/dev/kvm"

// newRuleset allows what a program needs to start, and nothing that belongs to a user or to Carrel.
// On later kernels it also forbids TCP, and signals to other processes.
func newRuleset(options Options) (*os.File, error) {
	if _, err := ll.LandlockGetABIVersion(); err != nil {
		return nil, fmt.Errorf("this kernel has none (%w); it needs Linux 5.13, with landlock in its lsm= list", err)
	}
	program, err := filepath.EvalSymlinks(options.Program)
	if err != nil {
		return nil, err
	}
	dirs := []string{"/nix/store", "/gnu/store", "/sys/devices/system/cpu", "/sys/devices/system/node"}
	// Not the whole of a prefix: ~/.local would take in the state folder.
	for _, prefix := range []string{"/", "/usr", "/usr/local", filepath.Dir(filepath.Dir(program))} {
		for _, dir := range []string{"bin", "lib", "lib64", "libexec", "share/qemu", "share/seabios"} {
			dirs = append(dirs, filepath.Join(prefix, dir))
		}
	}
	rules := []landlock.Rule{
		landlock.RODirs(dirs...).IgnoreIfMissing(),
		landlock.ROFiles(program, "/etc/ld.so.cache", "/dev/urandom").IgnoreIfMissing(),
		landlock.RWFiles(os.DevNull),
	}
	if options.KVM {
		rules = append(rules, landlock.RWFiles(kvmDevice).WithIoctlDev())
	}
	fd, _, err := landlock.V6.BestEffort().NewRulesetFD(rules...)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "landlock"), nil
}
