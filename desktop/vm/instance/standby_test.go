package instance

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/desktop/capacity"
	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
	"github.com/carrel-vm/carrel/proto"
)

// waitingDriver counts its standbys, and the loads that went without one.
type waitingDriver struct {
	vm.Driver
	waiting, cold atomic.Int32
	failure       error
}

func (d *waitingDriver) Load(context.Context, vm.Spec, vm.State) (vm.Machine, error) {
	d.cold.Add(1)
	return &fakeMachine{}, nil
}

func (d *waitingDriver) StandBy(context.Context, vm.Spec) (vm.Standby, error) {
	d.waiting.Add(1)
	return fakeStandby{d}, nil
}

type fakeStandby struct{ driver *waitingDriver }

func (s fakeStandby) Kill() { s.driver.waiting.Add(-1) }

func (s fakeStandby) Load(_ context.Context, spec vm.Spec, _ vm.State) (vm.Machine, error) {
	s.Kill()
	_, missing := os.Stat(spec.Writable)
	return &fakeMachine{}, errors.Join(missing, s.driver.failure)
}

func TestAStandbyServesOnlyItsOwnKindAndThereAreFew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		layers, err := snapshot.OpenLayers(t.TempDir())
		require.NoError(t, err)
		driver, base := &waitingDriver{}, &snapshot.Base{}
		roomy := func() (capacity.Usage, error) { return capacity.Usage{TotalMemory: 1 << 20, FreeMemory: 1 << 20}, nil }
		host := &Host{
			Dir: t.TempDir(), Driver: driver, Limits: proto.DefaultLimits(), Layers: layers, Log: slog.New(slog.DiscardHandler),
			Gate:          capacity.NewGate(config.Capacity{}, roomy, nil),
			ReserveMemory: func(context.Context, int64) (func(), error) { return func() {}, nil },
		}
		// load reports whether it had a standby.
		load := func(durable Durability, disk ...snapshot.Layer) bool {
			before := driver.cold.Load()
			inst, err := host.LoadAtOnce(t.Context(), &snapshot.Manifest{Content: snapshot.Content{
				Root: snapshot.Layer{ID: "root"}, Disk: disk, DiskMB: 1,
			}}, base, durable)
			require.NoError(t, err)
			inst.End("")
			synctest.Wait()
			return driver.cold.Load() == before
		}
		template := snapshot.Layer{ID: "template"}
		require.False(t, load(true, template))
		require.True(t, load(true, template, snapshot.Layer{ID: "own", Key: "key"}))
		require.False(t, load(false, template))
		require.False(t, load(true, snapshot.Layer{ID: "other"}))

		driver.failure = errors.New("it has died")
		require.False(t, load(true, template))
		for _, id := range []string{"a", "b", "c"} {
			load(true, snapshot.Layer{ID: id})
		}
		require.EqualValues(t, maxStandbys, driver.waiting.Load())
		require.True(t, host.DropStandbys())
		require.Zero(t, driver.waiting.Load())

		load(true, template)
		time.Sleep(base.Linger())
		synctest.Wait()
		require.Zero(t, driver.waiting.Load())
		require.False(t, host.DropStandbys())
	})
}
