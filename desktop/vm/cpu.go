package vm

import (
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/proto"
)

const (
	// plainCPU runs on any host.
	plainCPU = "Nehalem"
	// emulatedV3 has all of x86-64-v3, and emulatedAVX all of that but AVX2. QEMU's own models of that level also have
	// features that only some of its versions emulate, so a snapshot would find another CPU after an upgrade. Snapshots
	// hold the names, and their features must not change.
	emulatedV3, emulatedAVX = "Nehalem-x86-64-v3", "Nehalem-AVX"
)

// Without xsaveopt, QEMU would not show the guest the CPUID leaf that describes xsave.
var emulatedFeatures = map[string][]string{
	emulatedV3:  {"abm", "aes", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "pclmuldq", "xsave", "xsaveopt"},
	emulatedAVX: {"abm", "aes", "avx", "bmi1", "bmi2", "f16c", "fma", "movbe", "pclmuldq", "xsave", "xsaveopt"},
}

// EmulatesAVX2 reports whether a version of QEMU does so correctly. Until its commit "target/i386: Fix VSIB decode", a
// gather whose indexes are in register 4 reads from wrong addresses. That crashes NumPy's argsort and Mesa's renderer.
func EmulatesAVX2(major, minor, micro int) bool {
	isAtLeast := func(version ...int) bool { return slices.Compare([]int{major, minor, micro}, version) >= 0 }
	return isAtLeast(9, 0, 3) || major == 8 && isAtLeast(8, 2, 7)
}

// CPUModels lists the CPUs that QEMU can provide here, best first. They are named so that a snapshot
// does not depend on every feature of the host that made it.
func (h Host) CPUModels() []string {
	switch {
	case h.Accel != proto.AccelKVM && h.EmulateAVX2:
		return []string{emulatedV3, emulatedAVX, plainCPU}
	case h.Accel != proto.AccelKVM:
		return []string{emulatedAVX, emulatedV3, plainCPU}
	case !h.Has("avx2", "bmi2", "fma", "aes"):
		return []string{plainCPU}
	case h.Has("svm", "sha_ni"):
		return []string{"EPYC", plainCPU}
	}
	return []string{"Haswell-noTSX", plainCPU}
}

// CPUParts gives the CPU as one of QEMU's models, and the features to add to it.
func (h Hardware) CPUParts() (model string, features []string) {
	if features, isOurs := emulatedFeatures[h.CPU]; isOurs {
		return plainCPU, features
	}
	return h.CPU, nil
}

// CPUOption is the value of QEMU's -cpu.
func (h Hardware) CPUOption() string {
	model, features := h.CPUParts()
	return strings.Join(append([]string{model}, features...), ",+")
}

// Nearest changes the hardware of a new QEMU machine into what a stored one wants, as far as this host can.
func (h Host) Nearest(ours, wanted Hardware) Hardware {
	if h.MayEmulate && wanted.Accel == proto.AccelEmulation {
		h.Accel, ours.Accel = wanted.Accel, wanted.Accel
	}
	if slices.Contains(h.CPUModels(), wanted.CPU) {
		ours.CPU = wanted.CPU
	}
	return ours
}
