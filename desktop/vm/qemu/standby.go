package qemu

import (
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/vm"
)

// standby is a QEMU whose writable layer has nothing under it yet. While QEMU waits for a state, its disk claims no right
// to read, and only then may layers be put under one that a disk has.
type standby struct{ *machine }

// StandBy implements vm.StandbyDriver.
func (d *Driver) StandBy(ctx context.Context, spec vm.Spec) (vm.Standby, error) {
	m, err := d.start(ctx, spec, awaitLayers, nil)
	if err != nil {
		return nil, err
	}
	return standby{m}, nil
}

func (s standby) Load(ctx context.Context, spec vm.Spec, state vm.State) (vm.Machine, error) {
	var attaching errgroup.Group
	attaching.Go(func() error { return s.attach(ctx, spec) })
	pages := state.Pages
	state.Pages = func(write vm.PageWriter) error { return errors.Join(pages(write), attaching.Wait()) }
	err := s.load(ctx, spec.Memory, state)
	_ = attaching.Wait() // The load has reported it, unless that failed before it came to the pages.
	if err != nil {
		return nil, s.abandon("load", err)
	}
	return s.machine, nil
}

// attach opens the frozen layers that the standby lacks, and puts its writable one on them.
func (s standby) attach(ctx context.Context, spec vm.Spec) error {
	had := len(s.layers) - 1
	for i := had; i < len(spec.Frozen); i++ {
		below := ""
		if i > 0 {
			below = spec.Frozen[i-1]
		}
		if err := s.addFrozen(ctx, spec.Frozen[i], below); err != nil {
			return err
		}
	}
	s.layers = append(slices.Clone(spec.Frozen), spec.Writable)
	nodes := object{"node": nodeName(spec.Frozen[len(spec.Frozen)-1]), "overlay": nodeName(spec.Writable)}
	return s.monitor.run(ctx, command{"blockdev-snapshot", nodes})
}

// addFrozen gives QEMU a layer to read, over one that it has, or with "" over none.
func (m *machine) addFrozen(ctx context.Context, layer, below string) error {
	set, err := m.giveSet(ctx, layer, os.O_RDONLY)
	if err != nil {
		return err
	}
	return m.monitor.run(ctx, command{"blockdev-add", layerNode(layer, set.path(), below)})
}
