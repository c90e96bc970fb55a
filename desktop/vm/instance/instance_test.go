package instance

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

// fakeMachine has a list of layers, and no guest. Its captures are whole.
type fakeMachine struct {
	vm.Machine
	layers  []string
	console string
	// failure is what Capture and Rebase fail with, before they change anything.
	failure error
}

func (m *fakeMachine) Dial(context.Context) (net.Conn, error) { return nil, vm.ErrGone }
func (m *fakeMachine) Layers() []string                       { return m.layers }
func (m *fakeMachine) Console() string                        { return m.console }
func (m *fakeMachine) Kill()                                  {}

func (m *fakeMachine) Capture(_ context.Context, request vm.CaptureRequest) (*vm.Capture, error) {
	if err := errors.Join(request.AwaitReady(), m.failure); err != nil {
		return nil, err
	}
	m.layers = append(m.layers, filepath.Base(request.Writable))
	return &vm.Capture{Whole: true, Free: func() {}}, os.WriteFile(request.Devices, []byte("devices"), 0o600)
}

func (m *fakeMachine) Rebase(_ context.Context, run []string, merged string) error {
	if m.failure != nil {
		return m.failure
	}
	start := slices.Index(m.layers, filepath.Base(run[0]))
	m.layers = slices.Replace(m.layers, start, start+len(run), filepath.Base(merged))
	return nil
}

// fakeDriver finds its one machine in any folder.
type fakeDriver struct {
	vm.Driver
	machine *fakeMachine
}

func (d fakeDriver) Adopt(context.Context, string) (vm.Machine, error) { return d.machine, nil }

// fixture is an adopted instance. Its record has the disk layers "a" and "b" under the writable "top".
type fixture struct {
	*Instance
	t       *testing.T
	machine *fakeMachine
	dir     string
}

// adopt takes the layers that the machine itself says it has.
func adopt(t *testing.T, machineLayers ...string) *fixture {
	f := &fixture{t: t, machine: &fakeMachine{layers: machineLayers}, dir: t.TempDir()}
	layers, err := snapshot.OpenLayers(f.dir)
	require.NoError(t, err)
	for _, id := range append([]string{"root"}, machineLayers...) {
		require.NoError(t, os.WriteFile(layers.Path(id), []byte(id), 0o600))
	}
	host := &Host{
		Driver: fakeDriver{machine: f.machine},
		Limits: proto.DefaultLimits(),
		Layers: layers,
		Gate:   capacity.NewGate(config.Capacity{}, nil, nil),
	}
	recorded := snapshot.Stacks{Writable: "top", Content: snapshot.Content{
		Root:   snapshot.Layer{ID: "root"},
		Disk:   []snapshot.Layer{{ID: "a", Sum: "of a"}, {ID: "b", Sum: "of b"}},
		DiskMB: 1,
	}}
	f.Instance, err = host.Adopt(t.Context(), "name", recorded, Scratch)
	require.NoError(t, err)
	return f
}

// disk lists the layers that the stacks have, lowest first.
func (f *fixture) disk() []string { return append(snapshot.IDs(f.Stacks.Disk), f.Stacks.Writable) }

func (f *fixture) files() (names []string) {
	entries, err := os.ReadDir(f.dir)
	require.NoError(f.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestAnAdoptedVMIsBelievedAboutItsLayersAndKnownOnesKeepTheirSums(t *testing.T) {
	f := adopt(t, "a", "merged", "newer")
	require.Equal(t, []snapshot.Layer{{ID: "a", Sum: "of a"}, {ID: "merged"}}, f.Stacks.Disk)
	require.Equal(t, "newer", f.Stacks.Writable)
}

func TestANewLayerIsOnRecordBeforeTheVMHasIt(t *testing.T) {
	f := adopt(t, "a", "b", "top")
	var recorded, inVM [][]string
	persist := func() error {
		recorded, inVM = append(recorded, f.disk()), append(inVM, slices.Clone(f.machine.layers))
		return nil
	}
	_, hold, err := f.Capture(t.Context(), CaptureOptions{Persist: persist})
	require.NoError(t, err)
	defer hold.Release()
	after := f.machine.layers
	require.Equal(t, [][]string{after, after}, recorded)
	require.Equal(t, [][]string{{"a", "b", "top"}, after}, inVM)
}

func TestACapturesLayersHaveKeysUnlessItIsShared(t *testing.T) {
	for _, shared := range []bool{false, true} {
		m, hold, err := adopt(t, "a", "b", "top").Capture(t.Context(), CaptureOptions{Shared: shared})
		require.NoError(t, err)
		require.Equal(t, []string{"a", "b", "top"}, snapshot.IDs(m.Disk))
		for _, layer := range []snapshot.Layer{m.Disk[2], m.Devices} {
			require.NotEmpty(t, layer.Sum)
			require.Equal(t, shared, layer.Key == "")
		}
		hold.Release()
	}
}

func TestAFailedCaptureLeavesTheRecordAndTheFilesAsTheyWere(t *testing.T) {
	f := adopt(t, "a", "b", "top")
	f.machine.failure = errors.New("no room")
	var recorded []string
	_, _, err := f.Capture(t.Context(), CaptureOptions{Persist: func() error {
		recorded = f.disk()
		return nil
	}})
	require.ErrorIs(t, err, f.machine.failure)
	require.Equal(t, []string{"a", "b", "top"}, recorded)
	require.ElementsMatch(t, []string{"root", "a", "b", "top"}, f.files())
}

func TestMergedLayersLastUntilTheCallerLetsGo(t *testing.T) {
	f := adopt(t, "a", "b", "top")
	hold := f.host.Layers.Hold()
	merge := snapshot.Merge{Run: f.Stacks.Disk, Into: snapshot.Layer{ID: "ab", Sum: "of both"}}
	require.NoError(t, f.ApplyMerges(t.Context(), hold, merge, snapshot.Merge{}))
	require.Equal(t, []snapshot.Layer{merge.Into}, f.Stacks.Disk)
	require.Subset(t, f.files(), []string{"a", "b"})
	hold.Release()
	require.ElementsMatch(t, []string{"root", "top"}, f.files())
}

func TestAMergeThatTheVMRefusesLeavesItItsLayers(t *testing.T) {
	f := adopt(t, "a", "b", "top")
	f.machine.failure = errors.New("busy")
	hold := f.host.Layers.Hold()
	merge := snapshot.Merge{Run: f.Stacks.Disk, Into: snapshot.Layer{ID: "ab"}}
	require.ErrorIs(t, f.ApplyMerges(t.Context(), hold, merge, snapshot.Merge{}), f.machine.failure)
	hold.Release()
	require.Equal(t, []string{"a", "b", "top"}, f.disk())
	require.ElementsMatch(t, []string{"root", "a", "b", "top"}, f.files())
}

func TestEndingFreesOnlyTheLayersThatNoCaptureHolds(t *testing.T) {
	f := adopt(t, "a", "b", "top")
	_, hold, err := f.Capture(t.Context(), CaptureOptions{})
	require.NoError(t, err)
	f.End("done")
	require.Subset(t, f.files(), []string{"root", "a", "b", "top"})
	hold.Release()
	require.Empty(t, f.files())
}

func TestAFailureQuotesOnlyTheEndOfTheConsole(t *testing.T) {
	f := adopt(t, "top")
	f.machine.console = "first" + strings.Repeat(".", 5000) + "\x1b[2Jpanic"
	failure, cancelled := errors.New("no answer"), proto.Errorf(proto.Cancelled, "the caller left")
	err := f.WithConsole(failure)
	require.ErrorIs(t, err, failure)
	require.ErrorContains(t, err, `\x1b[2Jpanic`)
	require.NotContains(t, err.Error(), "first")
	require.Equal(t, cancelled, f.WithConsole(cancelled))
	require.NoError(t, f.WithConsole(nil))
}

func TestAStockGuestIsRefusedByADriverThatCannotRunOne(t *testing.T) {
	_, err := (&Host{Driver: fakeDriver{}}).Hardware(proto.Shape{}, vm.Stock{Firmware: proto.FirmwareUEFI})
	require.Equal(t, proto.Unsupported, proto.CodeOf(err))
	require.ErrorContains(t, err, "driver: qemu or libvirt")
}

func TestADriverWithoutStockGuestsNamesThoseThatHaveThem(t *testing.T) {
	host := &Host{Driver: struct{ vm.Driver }{}}
	_, err := host.Hardware(proto.Shape{}, vm.Stock{Firmware: "bios"})
	require.ErrorContains(t, err, "needs driver: qemu or libvirt")
}
