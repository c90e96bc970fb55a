//go:build vm

package qemu_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/qemu"
	"github.com/carrel-vm/carrel/desktop/vm/vmtest"
	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/test/rig"
)

func TestTheDriverConforms(t *testing.T) {
	library, progress := &images.Library{Dir: rig.ImageDir(), Mirror: os.Getenv("DEBIAN_MIRROR")}, func(message string) { t.Log(message) }
	image, err := library.Get("headless")
	require.NoError(t, err)
	root, err := library.BuildRoot(t.Context(), image, progress)
	require.NoError(t, err)
	kernel, err := library.BuildKernel(t.Context(), progress)
	require.NoError(t, err)
	agent, err := os.ReadFile(rig.Path("bin", "carrel-guest"))
	require.NoError(t, err)
	dir := t.TempDir()
	system := vmtest.Guest{Kernel: kernel.Path, Initramfs: filepath.Join(dir, "initramfs"), Image: filepath.Join(dir, "image.squashfs")}
	require.NoError(t, kernel.WriteInitramfs(system.Initramfs, agent))
	require.NoError(t, os.Symlink(root, system.Image))
	for name, options := range map[string]qemu.Options{"pages": {}, "untracked": {Untracked: true}, "whole": {WholeSaves: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options.Host = vm.Inspect()
			driver, err := qemu.New(t.Context(), options)
			require.NoError(t, err)
			vmtest.Run(t, driver, system)
		})
	}
}
