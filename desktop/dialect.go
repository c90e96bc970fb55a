package desktop

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/input/dialect"
	"github.com/carrel-vm/carrel/proto"
)

// Space is the session's screen as a model sees it.
func (h *Handle) Space(model proto.Model) (dialect.Space, error) {
	if err := h.session.checkDisplay(); err != nil {
		return dialect.Space{}, err
	}
	return dialect.Fit(h.session.screen(), model)
}

// Tools declares the session's computer in a vendor's format.
func (h *Handle) Tools(ctx context.Context, model proto.Model, version string) (proto.Tools, error) {
	space, err := h.Space(model)
	if err = cmp.Or(h.look(ctx, ops.Info), err); err != nil {
		return proto.Tools{}, err
	}
	return dialect.Declare(model.Dialect, version, space)
}

// ActFor is Act for a model's tool calls.
func (h *Handle) ActFor(ctx context.Context, request proto.ModelBatch) (proto.ModelResults, error) {
	return h.actFor(ctx, h.session.httpHands, request)
}

// ActFor is Act for a model's tool calls.
func (hands *Hands) ActFor(ctx context.Context, request proto.ModelBatch) (proto.ModelResults, error) {
	return hands.handle.actFor(ctx, hands, request)
}

// turn is a model's calls, on their way to becoming one batch and back.
type turn struct {
	*Handle
	hands   *Hands
	space   dialect.Space
	calls   []dialect.Call
	reports []dialect.Report
	// acted is set once the guest has been touched. After that the model must be told, whatever goes wrong.
	acted bool
}

// actFor runs calls up to the first that fails. The error is for the harness: the model's own mistakes are in its results.
func (h *Handle) actFor(ctx context.Context, hands *Hands, request proto.ModelBatch) (answer proto.ModelResults, err error) {
	t := &turn{Handle: h, hands: hands, reports: make([]dialect.Report, len(request.Actions))}
	if err := h.svc.checkCount(len(request.Actions), request.Actions == nil); err != nil {
		return answer, err
	}
	if t.space, err = h.Space(request.Model); err != nil {
		return answer, err
	}
	if t.calls, err = dialect.Read(request.Dialect, request.Actions, t.space); err != nil {
		return answer, err
	}
	if answer.PendingSafetyChecks, err = t.screenChecks(ctx, request.Acknowledge); err == nil && answer.PendingSafetyChecks == nil {
		err = t.run(ctx)
	}
	if err == nil {
		err = t.complete(ctx)
	}
	if err != nil {
		return answer, err
	}
	answer.Results, answer.Outcomes = []json.RawMessage{}, []proto.Outcome{}
	for i, report := range t.reports {
		result, note := t.calls[i].Answer(report)
		if answer.Results = append(answer.Results, result); note != nil {
			answer.Notes = append(answer.Notes, note)
		}
		answer.Outcomes = append(answer.Outcomes, proto.Outcome{OK: report.Failure == nil, Error: report.Failure, Settled: report.Settled, Busy: report.Busy, Change: report.Change})
	}
	return answer, nil
}

// screenChecks returns the safety checks that the caller has not agreed to. If there are any, no call runs, so the
// same turn can be sent again. Otherwise the agreement is journalled.
func (t *turn) screenChecks(ctx context.Context, agreed []string) (pending []proto.SafetyCheck, err error) {
	isAgreed := map[string]bool{}
	for _, id := range agreed {
		isAgreed[id] = id != ""
	}
	for _, call := range t.calls {
		pending = append(pending, slices.DeleteFunc(slices.Clone(call.Checks), func(check proto.SafetyCheck) bool { return isAgreed[check.ID] })...)
	}
	for i, call := range t.calls {
		if pending != nil {
			t.reports[i].Failure = &proto.Error{Code: proto.Denied, Detail: "this turn needs a person's confirmation, which has not been given"}
		} else if t.reports[i].Acknowledged = len(call.Checks) > 0; t.reports[i].Acknowledged && err == nil {
			checks, _ := json.Marshal(call.Checks) // Their fields are plain.
			err = t.do(ctx, ops.SafetyAcknowledge, args{"checks": clip(string(checks))}, func() error { return nil })
		}
	}
	return pending, err
}

func (t *turn) mistakeIn(call dialect.Call) error {
	for i := 0; i < len(call.Actions) && call.Err == nil; i++ {
		_, call.Err = t.svc.check(call.Actions[i], t.space.Screen)
	}
	return call.Err
}

func (t *turn) run(ctx context.Context) error {
	var actions []proto.Action
	// ends has, for each call that is to run, the end of its actions.
	var ends []int
	launches := false
	for i, call := range t.calls {
		if t.reports[i].Failure = proto.AsError(t.mistakeIn(call)); t.reports[i].Failure != nil {
			break
		}
		if call.InBrowser && !launches {
			window, err := t.browser(ctx)
			if err != nil {
				return err
			}
			toBrowser := proto.Action{Type: "focus", Window: window}
			if launches = window == 0; launches {
				toBrowser = proto.Action{Type: "launch", Argv: []string{"firefox-esr"}}
			}
			actions = append(actions, toBrowser)
		}
		actions = append(actions, call.Actions...)
		ends = append(ends, len(actions))
	}
	results, err := t.act(ctx, t.hands, append([]proto.Action{}, actions...))
	if t.acted = len(actions) > 0; err != nil {
		return err
	}
	start, failed := 0, false
	for i := range t.reports {
		switch report := &t.reports[i]; {
		case failed:
			report.Failure = &proto.Error{Code: proto.Skipped, Detail: "not run, because an earlier call failed"}
		case i < len(ends):
			own := results[start:ends[i]]
			if start = ends[i]; own[len(own)-1].OK {
				report.Result = own[len(own)-1]
			} else {
				report.Failure = own[slices.IndexFunc(own, func(r proto.Result) bool { return !r.OK })].Error
			}
		}
		failed = t.reports[i].Failure != nil
	}
	return nil
}

// browser is Firefox's top window, or 0.
func (t *turn) browser(ctx context.Context) (uint32, error) {
	result, err := t.Last(ctx, proto.Action{Type: "windows"})
	for _, window := range result.Windows {
		if strings.Contains(strings.ToLower(window.Class), "firefox") {
			return window.ID, nil
		}
	}
	return 0, err
}

// complete fetches what some vendors want in every result.
func (t *turn) complete(ctx context.Context) error {
	const addressMS = 6000
	var picture proto.Result
	var url string
	if slices.ContainsFunc(t.calls, func(c dialect.Call) bool { return c.NeedsURL }) {
		if window, _ := t.browser(ctx); window != 0 {
			// Without the page's address the result is still of use.
			if page, _ := t.Last(ctx, proto.Action{Type: "tree", Window: window, Role: "document web", MaxNodes: 1, TimeoutMS: addressMS}); len(page.Nodes) > 0 {
				url = page.Nodes[0].Value
			}
		}
	}
	bytes := 0
	for i := range t.reports {
		report := &t.reports[i]
		if report.URL = url; report.Failure == nil || !t.calls[i].NeedsPicture {
			continue
		}
		if !picture.OK {
			var err error
			if picture, err = t.Last(ctx, t.space.Look()); err != nil && !t.acted {
				return err
			}
			picture.OK = true
		}
		if bytes += len(picture.Image); bytes <= t.svc.Config.Limits.ResultBytes {
			report.Result = picture
		}
	}
	return nil
}
