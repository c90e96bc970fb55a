//go:build vm

package qemu_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/qemu"
	"github.com/carrel-vm/carrel/desktop/vm/vmtest"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
)

func TestTheDriverConforms(t *testing.T) {
	system := t.TempDir()
	require.NoError(t, rig.WriteGuest(t.Context(), system))
	for name, options := range map[string]qemu.Options{
		"pages":     {},
		"untracked": {Untracked: true},
		"whole":     {WholeSaves: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options.Host = vm.Inspect()
			t.Log("the accelerator is", options.Host.Accel)
			driver, err := qemu.New(t.Context(), options)
			require.NoError(t, err)
			vmtest.Run(t, driver, system)
		})
	}
}

// storedEmulated asks only for emulated machines, so it never needs the KVM that its host is said to have.
type storedEmulated struct{ *qemu.Driver }

func (storedEmulated) Hardware(shape proto.Shape) vm.Hardware {
	return (&qemu.Driver{Options: qemu.Options{Host: vm.Host{Accel: proto.AccelEmulation}}}).Hardware(shape)
}

func TestAHostThatHasGainedKVMRunsEmulatedMachines(t *testing.T) {
	t.Parallel()
	system := t.TempDir()
	require.NoError(t, rig.WriteGuest(t.Context(), system))
	driver, err := qemu.New(t.Context(), qemu.Options{Host: vm.Host{Accel: proto.AccelEmulation}})
	require.NoError(t, err)
	driver.Host = vm.Host{Accel: proto.AccelKVM, MayEmulate: true}
	vmtest.Run(t, storedEmulated{driver}, system)
}
