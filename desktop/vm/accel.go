package vm

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/proto"
)

// Host is what this machine offers a hypervisor.
type Host struct {
	Accel string
	// WhyEmulated says what stands in the way of KVM.
	WhyEmulated string
	// MayEmulate lets a host that has KVM go on emulating the machines that were stored without it.
	MayEmulate bool
	// EmulateAVX2 gives that to new emulated machines. A driver sets it if its QEMU emulates that correctly.
	EmulateAVX2 bool
	// Model is the CPU's name, and Flags are its features.
	Model string
	Flags []string
}

// Inspect finds out whether KVM is real here.
func Inspect() Host {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // Without it there are no flags, and so no KVM.
	return inspect(string(cpuinfo), func() error {
		device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
		if err != nil {
			return err
		}
		return device.Close()
	})
}

// inspect checks the flags before it opens the device. Some hosts have a /dev/kvm with no hardware
// behind it, which is not made for stock kernels.
func inspect(cpuinfo string, openKVM func() error) Host {
	host := Host{Accel: proto.AccelEmulation}
	for line := range strings.Lines(cpuinfo) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			host.Model = strings.TrimSpace(value)
		} else if strings.TrimSpace(name) == "flags" {
			host.Flags = strings.Fields(value)
			break
		}
	}
	if !host.CPUHasKVM() {
		host.WhyEmulated = "the CPU shows neither vmx nor svm; " +
			"turn on virtualisation in the firmware, or nested virtualisation in the cloud"
	} else if err := openKVM(); err != nil {
		host.WhyEmulated = fmt.Sprintf(
			"%v; add this user to the kvm group and log in again, or in the Helm chart set node.kvm.group to that group's number", err)
	} else {
		host.Accel = proto.AccelKVM
	}
	return host
}

// CPUHasKVM reports whether the CPU has what KVM needs.
func (h Host) CPUHasKVM() bool { return h.Has("vmx") || h.Has("svm") }

// Has reports whether the CPU has all of these features.
func (h Host) Has(flags ...string) bool {
	return !slices.ContainsFunc(flags, func(flag string) bool { return !slices.Contains(h.Flags, flag) })
}
