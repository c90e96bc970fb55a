package desktop

import (
	"cmp"
	"context"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/proto"
)

// Control says who is driving the session.
func (h *Handle) Control() proto.Control { return h.session.Control() }

// DriverName is the holder of the token behind the sign-in that has control. It is empty for any other kind of driver.
func (h *Handle) DriverName() string { return h.links().SignedInAs(h.Control().Person) }

// TakeOver gives the caller the session to themselves. Others' batches under way are ended, and their keys released.
func (h *Handle) TakeOver(ctx context.Context) error {
	if !h.auth.Who.MayTakeOver() {
		return cmp.Or(h.mayRead(ctx, ops.TakeOver), proto.Errorf(proto.Invalid,
			"this token is an agent's, so it cannot take over; use a link, as the viewer and carrel vnc do, "+
				"or a person's token"))
	}
	return h.run(ctx, ops.TakeOver, nil, func() error { return h.session.TakeOver(ctx, h.auth.Who.Driver()) })
}

// HandBack ends the caller's takeover. With force, which takes the token, it ends anyone's, and answers no request
// for help.
func (h *Handle) HandBack(ctx context.Context, force bool) error {
	if force {
		return h.run(ctx, ops.TakeBack, nil, func() error { return h.session.EndTakeover(ctx, "") })
	}
	return h.run(ctx, ops.HandBack, nil, func() error { return h.session.HandBack(ctx, h.auth.Who.Driver()) })
}

// AskForHelp shows a request for a person to whoever is watching. It lasts until one has taken over and handed back.
func (h *Handle) AskForHelp(ctx context.Context, request proto.AskForHelp) error {
	if err := request.Check(h.limits()); err != nil {
		return err
	}
	ask := func() error { return h.session.SetHelp(ctx, &request.Reason) }
	if err := h.run(ctx, ops.AskForHelp, journal.Args{"reason": request.Reason}, ask); err != nil {
		return err
	}
	return h.AwaitAgentsTurn(ctx, request.WaitMS)
}

// WithdrawHelp ends the request.
func (h *Handle) WithdrawHelp(ctx context.Context) error {
	return h.run(ctx, ops.WithdrawHelp, nil, func() error { return h.session.SetHelp(ctx, nil) })
}

// AwaitAgentsTurn waits until no person has control or is wanted, or the time has passed.
func (h *Handle) AwaitAgentsTurn(ctx context.Context, waitMS int) error {
	if err := h.mayRead(ctx, ops.Info); err != nil {
		return err
	}
	if err := proto.CheckWait("wait_ms", waitMS, h.limits()); err != nil {
		return err
	}
	return h.session.AwaitControl(ctx, proto.Milliseconds(waitMS), func(control proto.Control) bool {
		return control == proto.Control{}
	})
}

// AwaitHandBack waits until no one else has control, or the time has passed.
func (h *Handle) AwaitHandBack(ctx context.Context, waitMS int) error {
	if err := proto.CheckWait("human_wait_ms", waitMS, h.limits()); err != nil {
		return err
	}
	return h.session.AwaitControl(ctx, proto.Milliseconds(waitMS), func(control proto.Control) bool {
		return control.Person == "" || control.Person == h.auth.Who.Driver()
	})
}

// Approvals lists the operations that await approval, or those of one session.
func (c *Caller) Approvals(ctx context.Context, ref string) (proto.ApprovalList, error) {
	id, err := c.idOrAny(ctx, ref)
	if err != nil {
		return proto.ApprovalList{}, err
	}
	return c.auth.Approvals(ctx, id)
}

// Answer decides on an operation that awaits approval.
func (c *Caller) Answer(ctx context.Context, id string, answer proto.Answer) error {
	return c.auth.Answer(ctx, id, answer.Decision)
}
