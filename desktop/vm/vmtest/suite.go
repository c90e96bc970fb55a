// Package vmtest is the conformance suite: what every driver must do, checked from inside a real guest.
package vmtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/agent"
	"github.com/carrel-vm/carrel/desktop/disk"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// Guest is a system to boot: the kernel, an initramfs with the agent, and the headless image.
type Guest struct{ Kernel, Initramfs, Image string }

type suite struct {
	*testing.T
	driver vm.Driver
	guest  Guest
	dir    string
	files  int
}

// running is a machine with a client for its agent.
type running struct {
	vm.Machine
	spec  vm.Spec
	agent *agent.Client
}

// saved is a capture, with where its parts are.
type saved struct {
	*vm.Capture
	frozen  []string
	devices string
}

func (s *suite) path(extension string) string {
	s.files++
	return filepath.Join(s.dir, fmt.Sprint(s.files, extension))
}

func (s *suite) layer() string {
	path := s.path(".qcow2")
	require.NoError(s, disk.Create(path, disk.BaseMB<<20))
	return path
}

func (s *suite) spec() vm.Spec {
	return vm.Spec{Dir: s.path(".vm"), Hardware: s.driver.Hardware(proto.Shape{CPUs: 1, MemoryMB: 256}), Image: s.guest.Image, Writable: s.layer()}
}

func (s *suite) attach(spec vm.Spec, machine vm.Machine, err error) running {
	s.Helper()
	require.NoError(s, err)
	r := running{machine, spec, agent.New(machine.Dial)}
	s.Cleanup(func() {
		if s.Failed() {
			s.Log(machine.Console())
		}
		machine.Kill()
		r.agent.Close()
	})
	_, err = r.agent.Hello(s.Context(), guest.Hello{Entropy: []byte(strings.Repeat("entropy!", 4))})
	require.NoError(s, err)
	return r
}

func (s *suite) sh(r running, command string) string {
	s.Helper()
	var output strings.Builder
	err := r.agent.Exec(s.Context(), guest.Exec{ID: "x", Argv: []string{"sh", "-ec", command}, User: "root"}, func(event proto.ProcessEvent) error {
		if output.Write(event.Data); event.Exit != nil && event.Exit.ExitCode != 0 {
			return fmt.Errorf("%s: %s", command, output.String())
		}
		return nil
	})
	require.NoError(s, err)
	return strings.TrimSpace(output.String())
}

func (s *suite) frozen(r running) (paths []string) {
	layers := r.Layers()
	for _, name := range layers[:len(layers)-1] {
		paths = append(paths, filepath.Join(s.dir, name))
	}
	return paths
}

func (s *suite) capture(r running, stay bool) saved {
	devices := s.path(".state")
	capture, err := r.Capture(s.Context(), vm.CaptureRequest{Writable: s.layer(), Devices: devices, Stay: stay})
	require.NoError(s, err)
	s.Cleanup(capture.Free)
	return saved{capture, s.frozen(r), devices}
}

// load starts a machine on memory, which may be nil, with the capture's pages written over it.
func (s *suite) load(from saved, memory *os.File) running {
	spec := s.spec()
	spec.Memory = memory
	blank, err := s.driver.Spawn(s.Context(), spec)
	require.NoError(s, err)
	machine, err := blank.Load(s.Context(), vm.State{Frozen: from.frozen, Devices: from.devices, Pages: func(write vm.PageWriter) error { return write(from.Pages, from.Data) }})
	return s.attach(spec, machine, err)
}

// Run checks a driver. The steps build on each other, since a boot is slow.
func Run(t *testing.T, driver vm.Driver, system Guest) {
	s := &suite{T: t, driver: driver, guest: system, dir: t.TempDir()}
	base, spec := s.path(".raw"), s.spec()
	require.NoError(t, disk.Format(t.Context(), base))
	machine, err := driver.Boot(t.Context(), spec, vm.Boot{Kernel: system.Kernel, Initramfs: system.Initramfs, Frozen: []string{base}})
	first := s.attach(spec, machine, err)

	t.Log("it has the hardware that was asked for, and a console")
	require.Equal(t, "1\n0", s.sh(first, "nproc; ip link set eth0 up; cat /sys/class/net/eth0/carrier; echo '<0>on the console' >/dev/kmsg"))
	s.sh(first, "echo 1 >/dev/shm/memory; echo 1 >/disk; sync")
	require.Contains(t, first.Console(), "on the console")

	clone := s.clonesDiverge(first)
	s.layersAreReplacedInPlace(clone)
	s.machinesOutliveTheirOwner(clone)
	s.aBadLoadLeavesNothing(s.capture(first, false))

	t.Log("the disk grows, and a guest that ends is noticed")
	require.NoError(t, first.GrowDisk(t.Context(), 1<<30))
	s.sh(first, "until [ $(cat /sys/block/vdb/size) = 2097152 ]; do sleep 0.1; done; (sleep 1; echo c >/proc/sysrq-trigger) &")
	<-first.Done()
	first.Kill()
	require.NoDirExists(t, spec.Dir)
}

const readBoth = "echo 3 >/proc/sys/vm/drop_caches; cat /dev/shm/memory /disk | xargs"

func (s *suite) clonesDiverge(first running) running {
	s.Log("clones share a memory file that none of them changes, and a clone's capture holds only its own pages")
	template := s.capture(first, false)
	memory, err := os.Create(s.path(".memory"))
	require.NoError(s, err)
	s.Cleanup(func() { _ = memory.Close() })
	require.NoError(s, memory.Truncate(256<<20))
	for i, page := range template.Pages {
		_, err := memory.WriteAt(template.Data[i*vm.PageSize:][:vm.PageSize], int64(page)*vm.PageSize)
		require.NoError(s, err)
	}
	shared := saved{&vm.Capture{}, template.frozen, template.devices}
	clone := s.load(shared, memory)
	s.sh(clone, "echo 2 >/dev/shm/memory; echo 2 >/disk; sync")
	difference := s.capture(clone, false)
	require.LessOrEqual(s, len(difference.Pages), len(template.Pages)/2)
	s.sh(clone, "echo 3 >/dev/shm/memory; echo 3 >/disk; sync")
	require.Equal(s, []string{"1 1", "1 1", "2 2", "3 3"},
		[]string{s.sh(first, readBoth), s.sh(s.load(shared, memory), readBoth), s.sh(s.load(difference, memory), readBoth), s.sh(clone, readBoth)})
	return clone
}

func (s *suite) layersAreReplacedInPlace(r running) {
	s.Log("a running machine moves onto a merged layer")
	s.capture(r, false)
	run, merged := s.frozen(r)[1:], s.path(".qcow2")
	require.NoError(s, disk.Merge(s.Context(), merged, run))
	require.NoError(s, r.Rebase(s.Context(), run, merged))
	require.Equal(s, []string{merged}, s.frozen(r)[1:])
	require.Equal(s, "3 3", s.sh(r, "echo more >/other; sync; "+readBoth))
}

func (s *suite) machinesOutliveTheirOwner(r running) {
	s.Log("a machine left stopped is adopted running, and can be reaped")
	require.NoError(s, r.Stop(s.Context()))
	require.NoError(s, r.Continue(s.Context()))
	r.agent.Close()
	s.capture(r, true)
	layers := slices.Clone(r.Layers())
	r.Detach()
	machine, err := s.driver.Adopt(s.Context(), r.spec.Dir)
	adopted := s.attach(r.spec, machine, err)
	require.Equal(s, layers, adopted.Layers())
	require.Equal(s, "3 3", s.sh(adopted, readBoth))
	require.NoError(s, s.driver.Reap(r.spec.Dir))
	<-adopted.Done()
	_, err = s.driver.Adopt(s.Context(), r.spec.Dir)
	require.ErrorIs(s, err, vm.ErrGone)
}

func (s *suite) aBadLoadLeavesNothing(from saved) {
	s.Log("a load that fails ends its machine")
	require.NoError(s, os.Truncate(from.devices, 1000))
	spec := s.spec()
	blank, err := s.driver.Spawn(s.Context(), spec)
	require.NoError(s, err)
	_, err = blank.Load(s.Context(), vm.State{Frozen: from.frozen, Devices: from.devices, Pages: func(vm.PageWriter) error { return nil }})
	require.Error(s, err)
	require.NoDirExists(s, spec.Dir)
}
