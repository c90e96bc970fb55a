package vm

import (
	"slices"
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

func TestANewMachineHasAVX2OnlyWhereQEMUGathersCorrectly(t *testing.T) {
	for version, isSound := range map[[3]int]bool{
		{7, 2, 22}: false, {8, 2, 2}: false, {8, 2, 7}: true, {9, 0, 2}: false, {9, 0, 3}: true, {9, 1, 0}: true, {11, 1, 0}: true,
	} {
		host := Host{Accel: proto.AccelEmulation, EmulateAVX2: EmulatesAVX2(version[0], version[1], version[2])}
		_, features := Hardware{CPU: host.CPUModels()[0]}.CPUParts()
		require.Equal(t, isSound, slices.Contains(features, "avx2"), version)
		require.Subset(t, features, []string{"avx", "fma", "bmi2"})
	}
}
