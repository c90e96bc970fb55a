// Package drivers opens the driver that the settings name.
package drivers

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/firecracker"
	"github.com/carrel-vm/carrel/desktop/vm/libvirt"
	"github.com/carrel-vm/carrel/desktop/vm/qemu"
)

// Open checks that the driver can run on this host.
func Open(ctx context.Context, settings config.Config, host vm.Host) (vm.Driver, error) {
	host.EmulateAVX2 = settings.EmulateAVX2
	switch settings.Driver {
	case libvirt.Name:
		return libvirt.New(ctx, host)
	case firecracker.Name:
		return firecracker.New(ctx, host)
	}
	return qemu.New(ctx, qemu.Options{
		Host:       host,
		WholeSaves: settings.Snapshots == "whole",
		Untracked:  settings.Snapshots == "untracked",
	})
}
