package vm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestAStoredMachineKeepsItsCPUAndItsAcceleration(t *testing.T) {
	flags := []string{"vmx", "avx2", "bmi2", "fma", "aes"}
	emulating := Host{Accel: proto.AccelEmulation, Flags: flags}
	local := Host{Accel: proto.AccelKVM, Flags: flags, MayEmulate: true}
	remote := Host{Accel: proto.AccelKVM, Flags: flags}
	for _, c := range []struct {
		host                Host
		accel, cpu, refusal string
	}{
		{emulating, "tcg", "Nehalem", ""},
		{emulating, "tcg", "Nehalem-x86-64-v3", ""},
		{emulating, "kvm", "Nehalem", "saved under KVM"},
		{local, "tcg", "Nehalem", ""},
		{local, "tcg", "Nehalem-x86-64-v3", ""},
		{local, "kvm", "Haswell-noTSX", ""},
		{local, "kvm", "EPYC", "needs the CPU"},
		{local, "tcg", "Nehalem,+vmx", "needs the CPU"},
		{local, "tcg,x=y", "Nehalem", "needs the acceleration"},
		{remote, "tcg", "Nehalem", "allow_remote_emulation"},
	} {
		fresh, stored := Hardware{Accel: c.host.Accel, CPU: c.host.CPUModels()[0]}, Hardware{Accel: c.accel, CPU: c.cpu}
		if err := c.host.Nearest(fresh, stored).Provides(stored); c.refusal == "" {
			require.NoError(t, err, c)
		} else {
			require.ErrorContains(t, err, c.refusal, c)
		}
	}
}
