package instance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/carrel-vm/carrel/desktop/storage/snapshot"
	"github.com/carrel-vm/carrel/desktop/vm"
)

// Most of the host's part of a load is the start of a hypervisor. So each load that someone waits for leaves a *standby*: a
// process that has been started for the next load of the same kind.

const (
	// Standbys are not counted against capacity, so they are few, and go when memory is short.
	maxStandbys = 4
	standbyMB   = 64
	// StandbyFolder is in the folder of a VM that has no guest yet, and has its writable layer.
	StandbyFolder = "standby"
)

// standbyKind is the same for loads that one standby would suit.
type standbyKind struct {
	base    *snapshot.Base
	durable Durability
	// machine is the hardware, the size of the disk, and the template's layers.
	machine string
}

// templatePart is some content without the layers that a session has added.
func templatePart(content snapshot.Content) snapshot.Content {
	if own := slices.IndexFunc(content.Disk, func(layer snapshot.Layer) bool { return layer.Key != "" }); own >= 0 {
		content.Disk = content.Disk[:own]
	}
	content.Memory = nil
	return content
}

func kindOf(content snapshot.Content, base *snapshot.Base, durable Durability) standbyKind {
	layers := snapshot.IDs(templatePart(content).Layers())
	return standbyKind{base, durable, fmt.Sprint(content.Hardware, content.DiskMB, layers)}
}

type standby struct {
	kind   standbyKind
	names  names
	cancel context.CancelFunc
	// ready hands the process over, and is closed if there will be none.
	ready chan vm.Standby
}

// standbys has at most one of each kind, the oldest first.
type standbys struct {
	mu  sync.Mutex
	all []*standby
	// live has a channel for each that is not yet ended or handed over, which is closed when it is.
	live map[*standby]chan struct{}
}

// add reports false if there is one of its kind. Otherwise the caller calls done once the process is no longer its own.
func (ss *standbys) add(sb *standby) (done func(), added bool) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if slices.ContainsFunc(ss.all, func(other *standby) bool { return other.kind == sb.kind }) {
		return nil, false
	}
	if len(ss.all) == maxStandbys {
		ss.all[0].cancel()
		ss.all = slices.Delete(ss.all, 0, 1)
	}
	if ss.live == nil {
		ss.live = map[*standby]chan struct{}{}
	}
	ss.all, ss.live[sb] = append(ss.all, sb), make(chan struct{})
	return func() {
		ss.take(func(other *standby) bool { return other == sb })
		ss.mu.Lock()
		defer ss.mu.Unlock()
		close(ss.live[sb])
		delete(ss.live, sb)
	}, true
}

// take removes the first that matches, or returns nil.
func (ss *standbys) take(matches func(*standby) bool) *standby {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	i := slices.IndexFunc(ss.all, matches)
	if i < 0 {
		return nil
	}
	found := ss.all[i]
	ss.all = slices.Delete(ss.all, i, i+1)
	return found
}

// DropStandbys ends the standbys, waits for that, and reports whether there was one.
func (h *Host) DropStandbys() bool {
	var ending []chan struct{}
	h.standbys.mu.Lock()
	for sb, ended := range h.standbys.live {
		sb.cancel()
		ending = append(ending, ended)
	}
	h.standbys.mu.Unlock()
	for _, ended := range ending {
		<-ended
	}
	return len(ending) > 0
}

// LoadAtOnce is LoadOn for a load that someone waits for.
func (h *Host) LoadAtOnce(
	ctx context.Context, m *snapshot.Manifest, base *snapshot.Base, durable Durability,
) (*Instance, error) {
	driver, canStandBy := h.Driver.(vm.StandbyDriver)
	if !canStandBy || m.Whole || m.IsStock() {
		return h.LoadOn(ctx, m, base, durable)
	}
	release, err := h.ReserveMemory(ctx, h.loadSize(m, base))
	if err != nil {
		return nil, err
	}
	defer release()
	i, standbyErr := h.loadOnStandby(ctx, m, base, durable)
	if i == nil {
		// If the fault is the snapshot's, this meets it too.
		if i, err = h.loadOnNew(ctx, m, base, durable); err != nil {
			return nil, err
		}
	}
	if standbyErr != nil {
		h.Log.Warn("a VM that was started ahead of time could not be used", "error", standbyErr)
	}
	h.startStandby(driver, m.Content, base, durable)
	return i, nil
}

// loadOnStandby gives neither an instance nor an error if there is no standby of the kind.
func (h *Host) loadOnStandby(
	ctx context.Context, m *snapshot.Manifest, base *snapshot.Base, durable Durability,
) (*Instance, error) {
	kind := kindOf(m.Content, base, durable)
	sb := h.standbys.take(func(sb *standby) bool { return sb.kind == kind })
	if sb == nil {
		return nil, nil
	}
	defer sb.cancel()
	var process vm.Standby
	select {
	case process = <-sb.ready:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if process == nil {
		return nil, nil
	}
	i, spec := h.newInstance(sb.names, m.Content, base.Share(), durable), h.specOf(sb.names, m.Content, base, durable)
	waiting := filepath.Join(spec.Dir, StandbyFolder)
	if err := errors.Join(os.Rename(filepath.Join(waiting, sb.names.writable), spec.Writable), os.Remove(waiting)); err != nil {
		process.Kill()
		i.End("")
		return nil, err
	}
	return i.load(ctx, m, spec, process.Load)
}

// startStandby does so in the background, for held content. It lasts no longer than an unused base does.
func (h *Host) startStandby(driver vm.StandbyDriver, content snapshot.Content, base *snapshot.Base, durable Durability) {
	ctx, cancel := context.WithTimeout(context.Background(), base.Linger())
	sb := &standby{kind: kindOf(content, base, durable), names: newNames(), cancel: cancel, ready: make(chan vm.Standby)}
	done, added := h.standbys.add(sb)
	if !added {
		cancel()
		return
	}
	content = templatePart(content)
	hold, base := h.Layers.Hold(content.Layers()...), base.Share()
	go func() {
		defer done()
		defer close(sb.ready)
		defer cancel()
		process := h.standBy(ctx, driver, content, h.specOf(sb.names, content, base, durable))
		// The process has its own descriptors of all that it was given.
		hold.Release()
		base.Release()
		if process == nil {
			return
		}
		select {
		case sb.ready <- process:
		case <-ctx.Done():
			process.Kill()
		}
	}()
}

// standBy returns nil for any failure. A load will meet that again, and report it.
func (h *Host) standBy(ctx context.Context, driver vm.StandbyDriver, content snapshot.Content, spec vm.Spec) vm.Standby {
	if !h.Gate.HasToSpare(standbyMB) {
		return nil
	}
	spec.Writable = filepath.Join(spec.Dir, StandbyFolder, filepath.Base(spec.Writable))
	if os.MkdirAll(filepath.Dir(spec.Writable), 0o700) == nil && h.createWritable(spec.Writable, content) == nil {
		if process, err := driver.StandBy(ctx, spec); err == nil {
			return process
		}
	}
	_ = os.RemoveAll(spec.Dir) // The next start sweeps what is left.
	return nil
}
