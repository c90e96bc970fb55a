package desktop

import (
	"context"
	"fmt"

	"github.com/carrel-vm/carrel/desktop/action"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
)

// InputClient owns the keys and buttons that one client has left down.
type InputClient struct {
	handle *Handle
	owner  *action.InputClient
}

// InputClient is for a client with a connection of its own. Call Release when the connection closes.
func (h *Handle) InputClient() *InputClient {
	return &InputClient{h, &action.InputClient{Actor: h.auth.Who.Name}}
}

// sharedClient is for a client with none. What it leaves held is released after a time without input.
func (h *Handle) sharedClient() *InputClient { return &InputClient{h, h.session.SharedClient()} }

// Release lets go of all that only this client holds.
func (c *InputClient) Release(ctx context.Context) { c.handle.session.Release(ctx, c.owner) }

// Narrate is Handle.Narrate.
func (c *InputClient) Narrate(ctx context.Context, n proto.Narration) error {
	return c.handle.Narrate(ctx, n)
}

// Act checks a whole batch, and then runs it up to its first failure. The error is for a batch that did not start.
func (c *InputClient) Act(ctx context.Context, actions []proto.Action) ([]proto.Result, error) {
	h := c.handle
	steps, err := h.plan(ctx, actions)
	if err != nil {
		return nil, err
	}
	ctx, done := h.session.UntilTakeover(ctx, h.auth.Who.Driver())
	defer done()
	// One who only looks, or who will be refused, does not queue for the keyboard.
	hasInput := !proto.OnlyLook(actions) && h.auth.CheckControl(h.subject(), auth.Request{Op: ops.Click}) == nil
	if hasInput {
		unlock, err := h.session.LockInput(ctx)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	batch := &action.Batch{Session: h.session, Client: c.owner, Secret: h.typedSecret, MaxBytes: h.limits().ResultBytes}
	return h.runSteps(ctx, batch, steps, hasInput)
}

func (h *Handle) plan(ctx context.Context, actions []proto.Action) ([]action.Step, error) {
	if err := h.session.CheckDisplay(); err != nil {
		return nil, err
	}
	steps, err := action.Plan(actions, h.session.Screen(), h.limits())
	if err != nil {
		return nil, err
	}
	for i, a := range actions {
		if a.Secret == "" {
			continue
		}
		if err := h.checkMayType(ctx, a.Secret); err != nil {
			return nil, fmt.Errorf("action %d (%s): %w", i, a.Type, err)
		}
	}
	return steps, nil
}

// runSteps passes each step through the pipeline. Only a step that is allowed wakes the session.
func (h *Handle) runSteps(
	ctx context.Context,
	batch *action.Batch,
	steps []action.Step,
	hasInput bool,
) ([]proto.Result, error) {
	results := make([]proto.Result, len(steps))
	var doneWithVM func()
	defer func() {
		if batch.VM != nil {
			doneWithVM()
		}
	}()
	for i, step := range steps {
		err := h.auth.Run(ctx, h.auth.ActionRequest(h.subject(), step.Action), func() (err error) {
			if !hasInput && !step.Looks() {
				return proto.Errorf(proto.HumanInControl, "a person had control of this session when the batch came")
			}
			if batch.VM == nil {
				if batch.VM, doneWithVM, err = h.session.Use(ctx); err != nil {
					return err
				}
			}
			return batch.Perform(ctx, step, &results[i])
		})
		if err != nil && batch.VM == nil {
			return nil, err
		}
		if err != nil {
			action.Fail(results, i, err)
			break
		}
		results[i].OK = true
	}
	return results, nil
}

// Act runs a batch for a client with no connection of its own.
func (h *Handle) Act(ctx context.Context, actions []proto.Action) ([]proto.Result, error) {
	return h.sharedClient().Act(ctx, actions)
}

// Last is Act for a caller who needs only the first failure, or else the result of the last action.
func (h *Handle) Last(ctx context.Context, actions ...proto.Action) (proto.Result, error) {
	return action.Last(h.Act(ctx, actions))
}

// Do is Act for a caller who needs only the first failure.
func (h *Handle) Do(ctx context.Context, actions ...proto.Action) error {
	_, err := h.Last(ctx, actions...)
	return err
}

// Screenshot shows everything that was drawn before the call.
func (h *Handle) Screenshot(ctx context.Context, shot proto.Shot) (proto.Result, error) {
	return h.Last(ctx, proto.Action{Type: "screenshot", Shot: shot})
}
