package process

import (
	"slices"
	"sync"

	"github.com/carrel-vm/carrel/proto"
)

const (
	maxRunning  = 1024
	maxFinished = 32
)

// Table holds the commands that have handles: all that run, and the latest that have finished.
type Table struct {
	mu       sync.Mutex
	commands []*Command
}

// Add starts a command with start, if there is room, and lists it.
func (t *Table) Add(start func() (*Command, error)) (*Command, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	finished := 0
	for i, c := range slices.Backward(t.commands) {
		if c.Info().Exit == nil {
			continue
		}
		if finished++; finished > maxFinished {
			t.commands = slices.Delete(t.commands, i, i+1)
		}
	}
	if len(t.commands)-min(finished, maxFinished) >= maxRunning {
		return nil, proto.Errorf(proto.NoCapacity, "the session is at its limit of %d running commands", maxRunning)
	}
	c, err := start()
	if err == nil {
		t.commands = append(t.commands, c)
	}
	return c, err
}

// Remove forgets a command.
func (t *Table) Remove(c *Command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commands = slices.DeleteFunc(t.commands, func(other *Command) bool { return other == c })
}

// Get finds a command by its handle.
func (t *Table) Get(id string) (*Command, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.commands {
		if c.info.ID == id {
			return c, nil
		}
	}
	return nil, proto.Errorf(proto.NotFound, "process %s not found", proto.Quote(id))
}

// List describes the commands, oldest first.
func (t *Table) List() []proto.Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := make([]proto.Process, len(t.commands))
	for i, c := range t.commands {
		list[i] = c.Info()
	}
	return list
}
