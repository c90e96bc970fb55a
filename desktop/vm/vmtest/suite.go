// Package vmtest is the conformance suite: what every driver must do, checked from inside a real guest.
package vmtest

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/desktop/storage/disk"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/desktop/vm/agent"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

type suite struct {
	*testing.T
	driver vm.Driver
	// guest is the folder of the system to boot.
	guest string
	dir   string
	files int
}

// running is a machine with a client for its agent.
type running struct {
	vm.Machine
	spec  vm.Spec
	agent *agent.Client
}

// saved is a capture, with where its parts are.
type saved struct {
	memory  []*vm.Capture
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

func (s *suite) spec(frozen ...string) vm.Spec {
	return vm.Spec{
		Dir:      s.path(".vm"),
		Hardware: s.driver.Hardware(proto.Shape{CPUs: 1, MemoryMB: 256}),
		Image:    filepath.Join(s.guest, "image.squashfs"),
		Frozen:   frozen,
		Writable: s.layer(),
	}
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
	asRoot := guest.Exec{ID: "x", Argv: []string{"sh", "-ec", command}, User: "root"}
	err := r.agent.Exec(s.Context(), asRoot, func(event proto.ProcessEvent) error {
		output.Write(event.Data)
		if event.Exit != nil && event.Exit.ExitCode != 0 {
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

func (s *suite) capture(r running, request vm.CaptureRequest) saved {
	request.Writable, request.Devices = s.layer(), s.path(".state")
	capture, err := r.Capture(s.Context(), request)
	require.NoError(s, err)
	s.Cleanup(capture.Free)
	for _, layer := range s.frozen(r) {
		require.Empty(s, writersOf(layer), "the hypervisor can still write a frozen layer")
	}
	return saved{[]*vm.Capture{capture}, s.frozen(r), request.Devices}
}

// writersOf lists the descriptors, of any process, that are open for writing a file.
func writersOf(path string) (writers []string) {
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	file, _ := os.Stat(path)
	for _, descriptor := range descriptors {
		// A driver may have another link to it.
		target, _ := os.Readlink(descriptor)
		if other, err := os.Stat(target); err == nil && os.SameFile(file, other) {
			if link, err := os.Lstat(descriptor); err == nil && link.Mode()&0o200 != 0 {
				writers = append(writers, descriptor)
			}
		}
	}
	return writers
}

func (from saved) write(write vm.PageWriter) (err error) {
	for _, capture := range from.memory {
		err = cmp.Or(err, capture.Each(func(number uint32, data []byte) error { return write([]uint32{number}, data) }))
	}
	return err
}

func (from saved) pages() (count int) {
	_ = from.write(func([]uint32, []byte) error { count++; return nil })
	return count
}

// load starts a machine on memory, which may be nil, with the captures' pages written over it.
func (s *suite) load(from saved, memory *os.File) running {
	spec := s.spec(from.frozen...)
	spec.Memory = memory
	machine, err := s.driver.Load(s.Context(), spec, vm.State{Devices: from.devices, Pages: from.write})
	return s.attach(spec, machine, err)
}

// Run checks a driver. The steps build on each other, since a boot is slow.
// The folder system has kernel, initramfs with the agent, and image.squashfs with the headless image.
func Run(t *testing.T, driver vm.Driver, system string) {
	s := &suite{T: t, driver: driver, guest: system, dir: t.TempDir()}
	base := s.path(".raw")
	spec := s.spec(base)
	require.NoError(t, disk.Format(t.Context(), base))
	boot := vm.Boot{Kernel: filepath.Join(system, "kernel"), Initramfs: filepath.Join(system, "initramfs")}
	machine, err := driver.Boot(t.Context(), spec, boot)
	first := s.attach(spec, machine, err)

	t.Log("it has the hardware that was asked for, and a console")
	require.Equal(t, "1", s.sh(first, "nproc; echo '<0>on the console' >/dev/kmsg"))
	s.sh(first, "echo 1 >/dev/shm/memory; echo 1 >/disk; sync")
	require.Contains(t, first.Console(), "on the console")

	clone := s.clonesDiverge(first)
	s.framesReachTheCable(clone)
	if driver, ok := driver.(vm.StandbyDriver); ok {
		s.aStandbyLoadsAsANewMachineDoes(driver, clone)
	}
	s.layersAreReplacedInPlace(clone)
	s.machinesOutliveTheirOwner(clone)
	s.aBadLoadLeavesNothing(s.capture(first, vm.CaptureRequest{}))

	t.Log("the disk grows, and a guest that ends is noticed")
	require.NoError(t, first.GrowDisk(t.Context(), 1<<30))
	s.sh(first, "until [ $(cat /sys/block/vdb/size) = 2097152 ]; do sleep 0.1; done; "+
		"(sleep 1; echo c >/proc/sysrq-trigger) &")
	<-first.Done()
	first.Kill()
	require.NoDirExists(t, spec.Dir)
}

const readBoth = "echo 3 >/proc/sys/vm/drop_caches; cat /dev/shm/memory /disk | xargs"

func (s *suite) clonesDiverge(first running) running {
	s.Log("clones share a memory file that none of them changes, and a clone's capture holds only its own pages")
	template := s.capture(first, vm.CaptureRequest{})
	fd, err := unix.MemfdCreate("memory", unix.MFD_CLOEXEC)
	require.NoError(s, err)
	memory := os.NewFile(uintptr(fd), "memory")
	s.Cleanup(func() { _ = memory.Close() })
	require.NoError(s, memory.Truncate(256<<20))
	require.NoError(s, template.write(func(pages []uint32, data []byte) error {
		_, err := memory.WriteAt(data, int64(pages[0])*vm.PageSize)
		return err
	}))
	shared := saved{nil, template.frozen, template.devices}
	clone := s.load(shared, memory)
	s.sh(clone, "echo 2 >/dev/shm/memory; echo 2 >/disk; sync")
	difference := s.capture(clone, vm.CaptureRequest{})
	require.LessOrEqual(s, difference.pages(), template.pages()/2)
	s.sh(clone, "echo 3 >/dev/shm/memory; echo 3 >/disk; sync")
	require.Equal(s, []string{"1 1", "1 1", "2 2", "3 3"},
		[]string{
			s.sh(first, readBoth),
			s.sh(s.load(shared, memory), readBoth),
			s.sh(s.load(difference, memory), readBoth),
			s.sh(clone, readBoth),
		})

	s.Log("a capture since the last holds all that the last lacks, though the guest writes throughout")
	s.sh(clone, "(while :; do head -c 300k /dev/urandom >/dev/shm/a; cp /dev/shm/a /dev/shm/b; "+
		"cmp /dev/shm/a /dev/shm/b || touch /dev/shm/wrong; done) >/dev/null 2>&1 & echo $! >/dev/shm/writer")
	latest := s.capture(clone, vm.CaptureRequest{})
	for range 3 {
		next := s.capture(clone, vm.CaptureRequest{SinceLast: true})
		latest = saved{append(latest.memory, next.memory...), next.frozen, next.devices}
	}
	s.Log("so does one that has no room for a copy")
	tight := s.capture(clone, vm.CaptureRequest{SinceLast: true, CopyLimit: 1, Durable: true})
	var copied vm.Pages
	require.NoError(s, tight.write(func(numbers []uint32, data []byte) error {
		copied = vm.Pages{Numbers: append(copied.Numbers, numbers...), Data: append(copied.Data, data...)}
		return nil
	}))
	tight.memory[0].Free()
	latest = saved{append(latest.memory, &vm.Capture{Late: copied}), tight.frozen, tight.devices}
	const stopWriter = "kill $(cat /dev/shm/writer); test ! -e /dev/shm/wrong; "
	s.sh(clone, stopWriter)
	require.Equal(s, "3 3", s.sh(s.load(latest, memory), "sleep 1; "+stopWriter+readBoth))
	return clone
}

func (s *suite) aStandbyLoadsAsANewMachineDoes(driver vm.StandbyDriver, r running) {
	s.Log("a standby takes the layers that it lacks, and is then a machine like any other")
	from := s.capture(r, vm.CaptureRequest{})
	spec := s.spec(from.frozen[0])
	spec.Memory = r.spec.Memory
	standby, err := driver.StandBy(s.Context(), spec)
	require.NoError(s, err)
	spec.Frozen = from.frozen
	machine, err := standby.Load(s.Context(), spec, vm.State{Devices: from.devices, Pages: from.write})
	loaded := s.attach(spec, machine, err)
	require.Equal(s, from.frozen, s.frozen(loaded))
	require.Equal(s, "3 3", s.sh(loaded, readBoth))
	s.sh(loaded, "echo 4 >/disk; sync")
	require.Equal(s, "3 4", s.sh(s.load(s.capture(loaded, vm.CaptureRequest{}), spec.Memory), readBoth))
	require.Equal(s, "3 3", s.sh(r, readBoth))
}

func (s *suite) framesReachTheCable(r running) {
	s.Log("the card's frames reach its cable, and the cable's reach the card")
	nic, err := r.Network(s.Context())
	require.NoError(s, err)
	defer nic.Close()
	require.NoError(s, nic.Send(bytes.Repeat([]byte{0xff}, 14), make([]byte, 50_000)))
	s.sh(r, "until [ $(cat /sys/class/net/eth0/statistics/rx_bytes) -ge 50000 ]; do sleep 0.1; done; "+
		"bash -c 'echo >/dev/udp/198.18.0.1/9'")
	frame, err := nic.Receive()
	require.NoError(s, err)
	require.Equal(s, guest.Gateway[:], frame[38:42], "it asks who has the gateway's address")
}

func (s *suite) layersAreReplacedInPlace(r running) {
	s.Log("a running machine moves onto a merged layer")
	s.capture(r, vm.CaptureRequest{})
	frozen := s.frozen(r)
	run := frozen[1 : len(frozen)-1]
	top := frozen[len(frozen)-1]
	merged := s.path(".qcow2")
	require.NoError(s, disk.Merge(s.Context(), merged, run))
	require.NoError(s, r.Rebase(s.Context(), run, merged))
	require.Equal(s, []string{merged, top}, s.frozen(r)[1:])
	require.Equal(s, "3 3", s.sh(r, "echo more >/other; sync; "+readBoth))
}

func (s *suite) machinesOutliveTheirOwner(r running) {
	s.Log("a machine left stopped is adopted running, and can be reaped")
	require.NoError(s, r.Stop(s.Context()))
	require.NoError(s, r.Continue(s.Context()))
	r.agent.Close()
	s.capture(r, vm.CaptureRequest{Stay: true})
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
	spec := s.spec(from.frozen...)
	noPages := func(vm.PageWriter) error { return nil }
	_, err := s.driver.Load(s.Context(), spec, vm.State{Devices: from.devices, Pages: noPages})
	require.Error(s, err)
	require.NoDirExists(s, spec.Dir)
}
