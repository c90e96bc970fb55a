// Package capacity decides whether the host has room for more VMs.
//
// Guests share most of their memory, so the sum of their sizes may be several times the host's. Two things
// keep that safe: nothing starts while the host is short of real memory or disk, and Pressure tells when
// guests that have grown must be paused.
package capacity

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/proto"
)

const (
	overcommit = 4
	// floorShare makes the floor grow with the host, since more guests fill memory faster.
	floorShare = 16
	// startingMB is allowed for each VM that has been let in, and does not yet show in the host's figures.
	startingMB = 96
	// recheck is how often a waiting call looks at the host, whose other users announce nothing.
	recheck = 500 * time.Millisecond
)

// Gate lets VMs in.
type Gate struct {
	limits  config.Capacity
	measure func() (Usage, error)
	// reclaim gives up something that is only kept for speed, and reports whether it had any.
	reclaim func() bool

	mu                          sync.Mutex
	running, starting, memoryMB int
	waiting                     int
	// reservedMB is kept for loads under way, and copies counts the captures that are.
	reservedMB, copies int
	// spareMB is what the host last had free above the floor.
	spareMB int
	freed   chan struct{}
}

// NewGate makes a gate.
func NewGate(limits config.Capacity, measure func() (Usage, error), reclaim func() bool) *Gate {
	return &Gate{limits: limits, measure: measure, reclaim: reclaim, freed: make(chan struct{})}
}

// Slot is one VM's room.
type Slot struct {
	MemoryMB int

	gate               *Gate
	starting, released bool
}

// Admit finds room for count VMs, all or none, waiting for as long as asked.
func (g *Gate) Admit(ctx context.Context, count, memoryMB int, wait time.Duration) ([]*Slot, error) {
	g.mu.Lock()
	g.waiting++
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.waiting--
	}()
	for deadline := time.Now().Add(wait); ; {
		g.mu.Lock()
		freed := g.freed
		slots, hopeless, err := g.take(count, memoryMB)
		g.mu.Unlock()
		switch {
		case err == nil || hopeless:
			return slots, err
		case g.reclaim():
			continue
		case !time.Now().Before(deadline):
			return nil, fmt.Errorf("%w; pause or delete a session, or %s", err, proto.CapacityWaitAdvice)
		}
		select {
		case <-freed:
		case <-time.After(min(recheck, time.Until(deadline))):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Spare finds room for a VM that no one is waiting for, or returns nil. It never takes a caller's place.
func (g *Gate) Spare(memoryMB int) *Slot {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.waiting > 0 {
		return nil
	}
	if slots, _, err := g.take(1, memoryMB); err == nil {
		return slots[0]
	}
	return nil
}

// Claim counts a VM that is running already, room or no room.
func (g *Gate) Claim(memoryMB int) *Slot {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running, g.memoryMB = g.running+1, g.memoryMB+memoryMB
	return &Slot{MemoryMB: memoryMB, gate: g}
}

func (g *Gate) limitsOn(usage Usage) config.Capacity {
	limits := g.limits
	if limits.MemoryMB == 0 {
		limits.MemoryMB = overcommit * usage.TotalMemory
	}
	limits.FreeMemoryMB = max(limits.FreeMemoryMB, usage.TotalMemory/floorShare)
	return limits
}

// Load is how many VMs there are, the memory that they were given, and about how much more there is to give.
func (g *Gate) Load() (running, usedMB, freeMB int) {
	usage, err := g.measure()
	limits := g.limitsOn(usage)
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil && (limits.Sessions == 0 || g.running < limits.Sessions) && usage.FreeDisk >= limits.FreeDiskMB {
		freeMB = max(0, min(limits.MemoryMB-g.memoryMB, overcommit*(usage.FreeMemory-limits.FreeMemoryMB)))
	}
	return g.running, g.memoryMB, freeMB
}

// Room is how many more VMs of a size would be let in now.
func (g *Gate) Room(memoryMB int) int {
	usage, err := g.measure()
	limits := g.limitsOn(usage)
	if err != nil || usage.FreeDisk < limits.FreeDiskMB {
		return 0
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	room := min((limits.MemoryMB-g.memoryMB)/max(1, memoryMB), g.headroom(usage)/startingMB)
	if limits.Sessions > 0 {
		room = min(room, limits.Sessions-g.running)
	}
	return max(0, room)
}

// take reports a request as hopeless if it would not fit on an empty host.
func (g *Gate) take(count, memoryMB int) (slots []*Slot, hopeless bool, err error) {
	usage, err := g.measure()
	if err != nil {
		return nil, true, err
	}
	limits := g.limitsOn(usage)
	full := func(format string, args ...any) error {
		return proto.Errorf(proto.NoCapacity, "no capacity: "+format, args...)
	}
	switch asked := count * memoryMB; {
	case limits.Sessions > 0 && g.running+count > limits.Sessions:
		return nil, count > limits.Sessions, full(
			"%d sessions run, %d more are asked for, and capacity.sessions is %d", g.running, count, limits.Sessions)
	case g.memoryMB+asked > limits.MemoryMB:
		return nil, asked > limits.MemoryMB, full(
			"running sessions have %d MiB of memory, %d more are asked for, and capacity.memory_mb is %d",
			g.memoryMB, asked, limits.MemoryMB)
	case g.headroom(usage) < count*startingMB:
		return nil, false, full(
			"the host has %d MiB of memory free, and capacity.free_memory_mb keeps %d",
			usage.FreeMemory, limits.FreeMemoryMB)
	case usage.FreeDisk < limits.FreeDiskMB:
		return nil, false, full(
			"the host has %d MiB of disk free, and capacity.free_disk_mb keeps %d", usage.FreeDisk, limits.FreeDiskMB)
	}
	g.running, g.starting, g.memoryMB = g.running+count, g.starting+count, g.memoryMB+count*memoryMB
	for range count {
		slots = append(slots, &Slot{MemoryMB: memoryMB, gate: g, starting: true})
	}
	return slots, false, nil
}

// Started says that the VM now shows in the host's figures.
func (s *Slot) Started() {
	s.gate.mu.Lock()
	defer s.gate.mu.Unlock()
	if s.starting {
		s.starting = false
		s.gate.starting--
	}
}

// Release gives the room back. A nil or released Slot does nothing.
func (s *Slot) Release() {
	if s == nil {
		return
	}
	s.Started()
	g := s.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if !s.released {
		s.released, g.running, g.memoryMB = true, g.running-1, g.memoryMB-s.MemoryMB
		close(g.freed)
		g.freed = make(chan struct{})
	}
}
