package session

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheKernelsLastWordsSayWhyAVMEnded(t *testing.T) {
	for console, want := range map[string]string{
		"":                                    "its VM stopped",
		"[  9.1] reboot: Power down\n":        reasonPoweredOff,
		"[  9.1] reboot: Restarting system\n": reasonRebooted,
		"reboot: Restarting system\nKernel panic": "its kernel panicked",
		"echo Kernel panic\nreboot: Power down\n": reasonPoweredOff,
	} {
		require.Equal(t, want, whyEnded(console), console)
	}
}
