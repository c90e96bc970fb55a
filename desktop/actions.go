package desktop

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const defaultLaunchMS = 180_000

// Act runs a batch for a client with no connection of its own. What it leaves held is released after a time without input.
func (h *Handle) Act(ctx context.Context, actions []proto.Action) ([]proto.Result, error) {
	return h.act(ctx, h.session.httpHands, actions)
}

// Do is Act for a caller who needs only to know the first failure.
func (h *Handle) Do(ctx context.Context, actions ...proto.Action) error {
	_, err := h.Last(ctx, actions...)
	return err
}

// Last is Do, with the result of the last action.
func (h *Handle) Last(ctx context.Context, actions ...proto.Action) (last proto.Result, _ error) {
	results, err := h.Act(ctx, actions)
	for _, last = range results {
		if last.Error != nil {
			return proto.Result{}, last.Error
		}
	}
	return last, err
}

// act checks a whole batch, then runs it up to its first failure. The error is for a batch that did not start.
func (h *Handle) act(ctx context.Context, hands *Hands, actions []proto.Action) ([]proto.Result, error) {
	s := h.session
	if err := s.checkDisplay(); err != nil {
		return nil, err
	}
	steps, err := h.svc.plan(actions, s.screen())
	if err != nil {
		return nil, err
	}
	for i, a := range actions {
		if a.Secret != "" {
			if err := h.checkSecret(ctx, a.Secret); err != nil {
				return nil, fmt.Errorf("action %d (%s): %w", i, a.Type, err)
			}
		}
	}
	ctx, done := h.untilTakeover(ctx)
	defer done()
	// One who only looks, or who will be refused, does not queue for the keyboard.
	hasInput := !proto.OnlyLook(actions) && h.checkControl(s, operation{kind: ops.Click}) == nil
	if hasInput {
		if err := acquire(ctx, s.input); err != nil {
			return nil, err
		}
		defer func() { <-s.input }()
		defer s.timeHTTPHolds()
	}
	run := batch{Handle: h, hands: hands, results: make([]proto.Result, len(steps))}
	defer run.finish()
	for i, step := range steps {
		err := h.pass(ctx, h.operationOf(step.Action), func() error {
			if !hasInput && !step.Looks() {
				return proto.Errorf(proto.HumanInControl, "a person had control of this session when the batch came")
			}
			return run.perform(ctx, step, &run.results[i])
		})
		if run.results[i].OK = err == nil; err == nil {
			continue
		}
		if run.inst == nil {
			return nil, err
		}
		run.results[i] = proto.Result{Error: proto.AsError(err)}
		for later := i + 1; later < len(steps); later++ {
			run.results[later].Error = &proto.Error{Code: proto.Skipped, Detail: fmt.Sprintf("not run, because action %d failed", i)}
		}
		break
	}
	return run.results, nil
}

// operationOf is an action as the road has it. Of what a person types, it has neither the keys nor how many characters.
func (h *Handle) operationOf(a proto.Action) operation {
	op, text := h.op(ops.Named(a.Type), nil), a.Text
	if a.Type == "launch" {
		op.facts.Command = cmp.Or(strings.Join(a.Argv, " "), "xdg-open "+a.Open)
		op.facts.Argv = a.Argv
	}
	if a.Value != nil {
		text, a.Value = (*string)(a.Value), nil
	}
	if a.Text = nil; h.who.IsPerson() {
		a.Key, text = "", nil
	}
	op.args = fieldsOf(a)
	if delete(op.args, "type"); text != nil {
		op.args["text_length"], op.text, op.typed = utf8.RuneCountInString(*text), *text, *text != "" && a.Type != "clipboard_set"
	}
	// An agent's link may be in the hands of a person, who takes over to type a password.
	if h.who.MayTakeOver() && h.session.control().Person == h.who.Name {
		op.typed = false
	}
	return op
}

// fieldsOf is a struct as its JSON has it.
func fieldsOf(value any) (fields args) {
	data, _ := json.Marshal(value) // Its fields are plain.
	_ = json.Unmarshal(data, &fields)
	return fields
}

// batch is a list of actions being run. They all go to one VM: after a restore the rest fail.
type batch struct {
	*Handle
	hands   *Hands
	inst    *instance
	done    func()
	results []proto.Result
	bytes   int
}

func (b *batch) finish() {
	if b.inst != nil {
		b.done()
	}
}

func milliseconds(ms int) time.Duration { return time.Duration(ms) * time.Millisecond }

func (b *batch) perform(ctx context.Context, a step, result *proto.Result) (err error) {
	if b.inst == nil {
		if b.inst, b.done, err = b.session.use(ctx); err != nil {
			return err
		}
	}
	switch agent := b.inst.agent; a.Type {
	case "type":
		if a.Secret != "" {
			return b.session.typeSecret(ctx, b.inst, a.Secret)
		}
		return agent.Type(ctx, *a.Text)
	case "clipboard_set":
		return agent.SetClipboard(ctx, *a.Text)
	case "set_value":
		return agent.SetValue(ctx, guest.SetValue{Ref: a.Ref, Value: string(*a.Value)})
	case "focus":
		return b.focus(ctx, a.Action)
	case "close":
		return agent.CloseWindow(ctx, a.Window)
	case "launch":
		launch := guest.Launch{Argv: a.Argv, Open: a.Open, Env: b.session.env(), Timeout: milliseconds(cmp.Or(a.TimeoutMS, defaultLaunchMS))}
		window, err := agent.Launch(ctx, launch)
		result.Window = &window
		return err
	case "resize":
		size := guest.Size{Width: a.Width, Height: a.Height}
		if err = agent.Resize(ctx, size); err == nil {
			b.session.noteScreen(size)
		}
		result.Width, result.Height = a.Width, a.Height
		return err
	}
	if a.Looks() {
		return b.observe(ctx, a.Action, result)
	}
	if a, err = b.aim(ctx, a); err != nil {
		return err
	}
	return b.inst.agent.Input(ctx, b.hands.track(a))
}

func (b *batch) observe(ctx context.Context, a proto.Action, result *proto.Result) (err error) {
	switch agent := b.inst.agent; a.Type {
	case "wait":
		err = b.wait(ctx, milliseconds(a.MS))
	case "wait_window":
		err = b.awaitWindow(ctx, a, result)
	case "wait_element":
		err = b.awaitElement(ctx, a, result)
	case "settle":
		err = b.settle(ctx, a, result)
	case "screenshot":
		err = b.screenshot(ctx, a, result)
	case "tree":
		err = b.tree(ctx, a, result)
	case "cursor":
		var point guest.Point
		point, err = agent.Pointer(ctx)
		result.X, result.Y = &point.X, &point.Y
	case "windows":
		result.Windows, err = agent.Windows(ctx)
		b.countWindows(result.Windows)
	case "clipboard_get":
		result.Text = new(string)
		*result.Text, err = agent.Clipboard(ctx)
		b.bytes += len(*result.Text)
	}
	if limit := b.svc.Config.Limits.ResultBytes; err == nil && b.bytes > limit {
		return proto.Errorf(proto.TooLarge, "the batch's results are past the limit of %d MiB; split it", limit>>20)
	}
	return err
}

func (b *batch) countWindows(windows []proto.Window) {
	for _, window := range windows {
		b.bytes += 100 + len(window.Title) + len(window.Class)
	}
}
