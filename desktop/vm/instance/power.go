package instance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/vm"
)

const (
	// AnswerTimeout is how long a guest has to show that it is alive.
	AnswerTimeout = 30 * time.Second
	// powerButtonTimeout is how long a guest with no agent has to shut down.
	powerButtonTimeout = 2 * time.Minute
)

// Halt ends the guest's programs and closes its disk. The VM is then only to be ended.
func (i *Instance) Halt(ctx context.Context) error {
	if button, ok := i.Machine.(vm.PowerButton); ok && i.Stacks.IsStock() {
		return i.pressPowerButton(ctx, button)
	}
	// A halt may rightly take minutes, so it is a quick question that tells a dead guest from a busy one.
	asking, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	if _, err := i.Agent.Processes(asking); err != nil {
		return fmt.Errorf("the guest does not answer: %w", err)
	}
	return i.Agent.Halt(ctx)
}

func (i *Instance) pressPowerButton(ctx context.Context, button vm.PowerButton) error {
	if err := button.PressPowerButton(ctx); err != nil {
		return err
	}
	select {
	case <-i.Machine.Done():
		return nil
	case <-time.After(powerButtonTimeout):
		return errors.New("the guest did not answer its power button")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
