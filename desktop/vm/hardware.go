package vm

import (
	"fmt"
	"slices"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const (
	// MachineType is QEMU's. A versioned one is what lets a later QEMU load an earlier one's snapshots.
	MachineType = "pc-q35-7.2"
	// MAC is the address of every guest's card.
	MAC = "52:54:00:ca:44:e1"
)

// Provides says why a machine that this is the model of cannot be the one that a snapshot wants. That also keeps a
// snapshot's text from a hypervisor, unless it is text of ours.
func (h Hardware) Provides(wanted Hardware) error {
	refuse := func(what, has string) error {
		return proto.Errorf(proto.Unsupported,
			"it needs the %s %s, which this server does not provide", what, proto.Quote(has))
	}
	switch {
	case wanted.Driver != h.Driver:
		return refuse("driver", wanted.Driver)
	case wanted.Accel == proto.AccelKVM && h.Accel != proto.AccelKVM:
		return proto.Errorf(proto.Unsupported, "it was saved under KVM, which this server cannot use; carrel doctor says why")
	case wanted.Accel == proto.AccelEmulation && h.Accel == proto.AccelKVM:
		return proto.Errorf(proto.Unsupported,
			"it was saved under emulation, which this server runs only on loopback or with allow_remote_emulation")
	case wanted.Accel != h.Accel:
		return refuse("acceleration", wanted.Accel)
	case wanted.Machine != h.Machine:
		return refuse("machine type", wanted.Machine)
	case wanted.CPU != h.CPU:
		return refuse("CPU", wanted.CPU)
	case wanted.DeviceMB != h.DeviceMB || wanted.VariablesMB != h.VariablesMB:
		return refuse("layout of memory and disk", fmt.Sprint(wanted.DeviceMB, "+", wanted.VariablesMB))
	}
	for _, device := range wanted.Devices {
		if !slices.Contains(h.Devices, device) {
			return refuse("device", device)
		}
	}
	return nil
}

// MaxDeviceState bounds what is read of a saved VM's devices, at many times what they take.
const MaxDeviceState = 64 << 20

// KernelArguments are what a guest of ours boots with on this hardware.
//
// QEMU 7.2's emulated cmpxchg16b can leave another register's bits among the flags, and the kernel dies if an interrupt
// comes just then. Its allocator uses that instruction all the time, unless it is told that there is none.
func (h Hardware) KernelArguments() string {
	if h.Accel == proto.AccelEmulation {
		return guest.KernelArguments + " clearcpuid=cx16"
	}
	return guest.KernelArguments
}
