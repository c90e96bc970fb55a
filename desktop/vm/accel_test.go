package vm

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestTheDeviceIsNeverOpenedWithoutTheCPUsFlag(t *testing.T) {
	for _, cpuinfo := range []string{"", "model name : vmx svm\nflags : fpu svm_lock hypervisor\nvmx flags : ept\n"} {
		host := inspect(cpuinfo, func() error { t.Fatal("the device was opened"); return nil })
		require.Equal(t, proto.AccelEmulation, host.Accel)
	}
}

func TestKVMNeedsTheFlagAndTheDevice(t *testing.T) {
	require.Equal(t, proto.AccelKVM, inspect("flags\t: fpu vmx\n", func() error { return nil }).Accel)
	host := inspect("flags\t: svm\n", func() error { return fs.ErrPermission })
	require.Equal(t, proto.AccelEmulation, host.Accel)
	require.Contains(t, host.WhyEmulated, "kvm group")
}
