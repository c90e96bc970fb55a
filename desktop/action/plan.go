// Package action runs a batch of actions against a guest: it checks the whole batch, and then performs it step by step.
// Whether a caller may do a step is not its concern.
package action

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/carrel-vm/carrel/input"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const maxEventsPerBatch = 1_000_000

// Step is an action that has been checked.
type Step struct {
	proto.Action
	// events are set for key and pointer actions.
	events []guest.Event
}

// Plan checks a batch, following the screen's size through it.
func Plan(actions []proto.Action, screen guest.Size, limits proto.Limits) ([]Step, error) {
	if err := checkCount(actions, limits); err != nil {
		return nil, err
	}
	steps, eventCount := make([]Step, len(actions)), 0
	for i, a := range actions {
		events, err := check(a, screen, limits)
		if err != nil {
			return nil, fmt.Errorf("action %d (%s): %w", i, a.Type, err)
		}
		steps[i] = Step{a, events}
		eventCount += len(events)
		if eventCount > maxEventsPerBatch {
			return nil, proto.Errorf(proto.TooLarge,
				"the batch is past the limit of %d key and pointer events", maxEventsPerBatch)
		}
		if a.Type == "resize" {
			screen = guest.Size{Width: a.Width, Height: a.Height}
		}
	}
	return steps, nil
}

func checkCount[T any](actions []T, limits proto.Limits) error {
	if actions == nil {
		return proto.Errorf(proto.Invalid, `the field "actions" is required: a list of actions`)
	}
	if len(actions) > limits.BatchActions {
		return proto.Errorf(proto.TooLarge,
			"%d actions are past the limit of %d in a batch", len(actions), limits.BatchActions)
	}
	return nil
}

// check refuses an action that could not run. For one of keys or the pointer, it returns the events.
func check(a proto.Action, screen guest.Size, limits proto.Limits) ([]guest.Event, error) {
	if err := checkSizes(a, limits); err != nil {
		return nil, err
	}
	switch a.Type {
	case "wait", "settle", "cursor", "windows", "clipboard_get":
		return nil, nil
	case "type", "clipboard_set":
		return nil, checkText(a, limits)
	case "screenshot":
		return nil, a.Check(screen.Width, screen.Height)
	case "tree", "wait_element", "wait_window":
		return nil, checkSearch(a)
	case "set_value":
		return nil, checkSetValue(a, limits)
	case "focus", "close":
		return nil, checkWindow(a)
	case "launch":
		return nil, checkLaunch(a)
	case "resize":
		return nil, limits.CheckScreen(a.Width, a.Height)
	}
	return checkInput(a, screen, limits)
}

func checkSizes(a proto.Action, limits proto.Limits) error {
	const longestSearch = 4 * proto.MaxNodeText
	err := cmp.Or(
		proto.CheckWait("ms", a.MS, limits),
		proto.CheckWait("hold_ms", a.HoldMS, limits),
		proto.CheckWait("quiet_ms", a.QuietMS, limits),
		proto.CheckWait("timeout_ms", a.TimeoutMS, limits),
	)
	if err != nil {
		return err
	}
	if max(len(a.Ref), len(a.Role), len(a.Name), len(a.Title), len(a.Class)) > longestSearch {
		return proto.Errorf(proto.TooLarge, "a ref or a text to look for is past the limit of %d bytes", longestSearch)
	}
	return nil
}

func checkInput(a proto.Action, screen guest.Size, limits proto.Limits) ([]guest.Event, error) {
	hasPoint := a.X != nil || a.Y != nil
	if hasPoint && a.Ref != "" {
		return nil, proto.Errorf(proto.Invalid, "give x and y or ref, and not both")
	}
	if hasPoint && a.Path != nil {
		return nil, proto.Errorf(proto.Invalid, "give x and y or path, and not both")
	}
	events, err := input.Events(aimedAt(a, guest.Point{}), screen)
	if err != nil || a.Repeat == nil {
		return events, err
	}
	return events, proto.CheckWait("hold_ms times repeat", a.HoldMS**a.Repeat, limits)
}

func checkSearch(a proto.Action) error {
	switch {
	case a.Type == "wait_window" && a.Title == "" && a.Class == "":
		return proto.Errorf(proto.Invalid, "give title or class")
	case a.Type == "wait_element" && a.Role == "" && a.Name == "":
		return proto.Errorf(proto.Invalid, "give role or name")
	case a.Format != "" && a.Format != "json" && a.Format != "text":
		return proto.Errorf(proto.Invalid, "unknown format %s; use json or text", proto.Quote(a.Format))
	}
	return proto.CheckRange("max_nodes", a.MaxNodes, 0, proto.MaxNodes)
}

func checkSetValue(a proto.Action, limits proto.Limits) error {
	if a.Ref == "" || a.Value == nil {
		return proto.Errorf(proto.Invalid, "ref and value are required")
	}
	return checkText(proto.Action{Text: (*string)(a.Value)}, limits)
}

func checkWindow(a proto.Action) error {
	namesElement := a.Type == "focus" && a.Ref+a.Role != ""
	switch {
	case a.Window != 0 && a.Ref != "":
		return proto.Errorf(proto.Invalid, "give window or ref, and not both")
	case a.Window == 0 && !namesElement:
		return proto.Errorf(proto.Invalid, "window is required: an id from the windows action")
	}
	return nil
}

func checkLaunch(a proto.Action) error {
	if (a.Open == "") == (len(a.Argv) == 0) {
		return proto.Errorf(proto.Invalid, "give argv or open, and not both")
	}
	return proto.CheckArgv(append(slices.Clone(a.Argv), a.Open))
}

func checkText(a proto.Action, limits proto.Limits) error {
	switch {
	case a.Secret != "" && a.Text != nil:
		return proto.Errorf(proto.Invalid, "give text or secret, and not both")
	case a.Secret != "":
		return nil
	case a.Text == nil:
		return proto.Errorf(proto.Invalid, "text is required")
	case a.Type == "clipboard_set" && len(*a.Text) > proto.MaxClipboardBytes:
		return proto.Errorf(proto.TooLarge,
			"the text is past the clipboard's limit of %d MiB", proto.MaxClipboardBytes>>20)
	case a.Type == "clipboard_set":
		return nil
	}
	if count := utf8.RuneCountInString(*a.Text); count > limits.TypeChars {
		return proto.Errorf(proto.TooLarge,
			"%d characters are past the limit of %d in a type; use the clipboard or a file", count, limits.TypeChars)
	}
	_, err := input.TextKeysyms(*a.Text)
	return err
}
