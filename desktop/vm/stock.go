package vm

import (
	"context"
	"fmt"
	"os"

	"github.com/carrel-vm/carrel/proto"
)

// Stock is the machine that a stock guest asks for: one that boots from its own disk, and has no agent. It is zero for
// any other guest.
type Stock struct {
	Firmware string `json:"firmware,omitempty"`
	// Virtio gives it a virtio disk and network card, in place of those that every system has a driver for.
	Virtio bool `json:"virtio,omitempty"`
	// MonitorWidth and MonitorHeight are the size that its monitor says it prefers. They are optional.
	MonitorWidth  int `json:"monitor_width,omitempty"`
	MonitorHeight int `json:"monitor_height,omitempty"`
}

// StockDriver is a Driver that runs stock guests too. Dialling such a machine reaches its console, which
// speaks as an agent would.
type StockDriver interface {
	// StockHardware fails if the host lacks the firmware, or the driver the devices.
	StockHardware(proto.Shape, Stock) (Hardware, error)
}

// PowerButton is a Machine whose guest, having no agent, can be asked to shut down as a computer's is.
type PowerButton interface {
	PressPowerButton(context.Context) error
}

// UEFI is the files of OVMF, without Secure Boot.
type UEFI struct {
	Code string
	// Variables is an empty store of them.
	Variables string
}

// FindUEFI looks where distributions keep it.
func FindUEFI() (UEFI, error) {
	patterns := []string{
		"/usr/share/OVMF/OVMF_%s_4M.fd",
		"/usr/share/edk2/x64/OVMF_%s.4m.fd",
		"/usr/share/OVMF/OVMF_%s.fd",
	}
	for _, pattern := range patterns {
		found := UEFI{fmt.Sprintf(pattern, "CODE"), fmt.Sprintf(pattern, "VARS")}
		if _, err := os.Stat(found.Code); err == nil {
			return found, nil
		}
	}
	return UEFI{}, proto.Errorf(proto.Unsupported, "this host has no UEFI firmware; apt install ovmf")
}
