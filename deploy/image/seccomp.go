package main

import (
	"encoding/json"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/carrel-vm/carrel/desktop/vm/jail/launcher"
)

// seccompProfile is Docker's default for a container with no capabilities, and the two calls by which the kernel is
// made to note the pages that a guest writes. Neither gives more than ptrace, which the default allows, does already:
// a userfaultfd with these flags cannot stall the kernel.
func seccompProfile() ([]byte, error) {
	profile, err := seccomp.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
	if err != nil {
		return nil, err
	}
	onlyTrackerFlags := []specs.LinuxSeccompArg{{Index: 0, Op: specs.OpEqualTo, Value: launcher.TrackerFlags}}
	profile.Syscalls = append(profile.Syscalls,
		specs.LinuxSyscall{Names: []string{"userfaultfd"}, Action: specs.ActAllow, Args: onlyTrackerFlags},
		specs.LinuxSyscall{Names: []string{"pidfd_getfd"}, Action: specs.ActAllow},
	)
	return json.MarshalIndent(profile, "", " ")
}
