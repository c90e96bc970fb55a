package desktop

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/desktop/session"
	"github.com/carrel-vm/carrel/desktop/session/state"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/audit"
)

// Pause saves the session to disk and ends its VM. A session that the server has paused then no longer wakes on use.
func (h *Handle) Pause(ctx context.Context) error {
	return h.run(ctx, ops.Pause, nil, func() error { return h.session.Pause(ctx) })
}

// PauseWithoutMemory shuts the guest down and keeps its disk. A resume then boots it.
func (h *Handle) PauseWithoutMemory(ctx context.Context) error {
	r := h.request(ops.Pause, journal.Args{"memory": false})
	return h.change(ctx, r, func(l session.Locked) error { return l.ShutDown(ctx) })
}

// Resume starts a paused session where it left off, and boots a stopped one. Resuming a running session does nothing.
func (h *Handle) Resume(ctx context.Context, request proto.Wake) error {
	if err := proto.CheckWait("wait_ms", request.WaitMS, h.limits()); err != nil {
		return err
	}
	return h.change(ctx, h.request(ops.Resume, nil), func(l session.Locked) error {
		return l.Resume(ctx, proto.Milliseconds(request.WaitMS))
	})
}

// Reboot shuts the guest down, and boots it from its disk. It cuts the power only of a guest that does not answer.
func (h *Handle) Reboot(ctx context.Context, request proto.Wake) error {
	return h.reboot(ctx, session.ShutDownCleanly, request)
}

// PowerCycle cuts the guest's power, and boots it from its disk. What it had not synced is lost.
func (h *Handle) PowerCycle(ctx context.Context, request proto.Wake) error {
	return h.reboot(ctx, session.CutPower, request)
}

func (h *Handle) reboot(ctx context.Context, how session.Ending, request proto.Wake) error {
	if err := proto.CheckWait("wait_ms", request.WaitMS, h.limits()); err != nil {
		return err
	}
	r := h.request(ops.Reboot, journal.Args{"force": how == session.CutPower})
	r.Result = func() journal.Args { return journal.Args{"shutdown": h.session.Record().Shutdown} }
	return h.change(ctx, r, func(l session.Locked) error { return l.Reboot(ctx, how, proto.Milliseconds(request.WaitMS)) })
}

// Freeze stops the guest at once, cuts its connections and whatever is under way, and then pauses it.
// Nothing makes it run until it is thawed. It queues behind nothing.
func (h *Handle) Freeze(ctx context.Context) error {
	return h.run(ctx, ops.Freeze, nil, func() error { return h.session.Freeze(ctx) })
}

// Thaw lets a frozen session run again. One that ran when it was frozen wakes when it is next used.
func (h *Handle) Thaw(ctx context.Context) error {
	return h.run(ctx, ops.Thaw, nil, func() error { return h.session.Thaw(ctx) })
}

// SetLease lets the session run for so long from now. Its ttl_seconds and its budget still hold.
func (h *Handle) SetLease(ctx context.Context, seconds int, then proto.LeaseEnd) error {
	if err := proto.CheckLease(seconds); err != nil {
		return err
	}
	r := h.request(ops.Lease, journal.Args{"seconds": seconds, "then": then})
	// A lease is a pause or a delete that has been put off.
	r.Implies = ops.Pause
	if then == proto.LeaseDelete {
		r.Implies = ops.Delete
	}
	r.Refusal = h.auth.Who.Check(r.Implies)
	return h.auth.Run(ctx, r, func() error { return h.session.SetLease(ctx, seconds, then) })
}

// Delete ends the session and removes its memory and disk. Its snapshots and journal stay.
func (h *Handle) Delete(ctx context.Context) error {
	// A freeze that has come since the delete was authorized wins.
	checkAgain := func() error { return h.auth.CheckMayDestroy(h.session.ID()) }
	return h.run(ctx, ops.Delete, nil, func() error { return h.session.Delete(ctx, checkAgain) })
}

// DeleteLabelled deletes the sessions that have all the labels, and returns their ids. In a fleet, a gateway asks every
// node to.
func (c *Caller) DeleteLabelled(ctx context.Context, labels []string) ([]string, error) {
	if len(labels) == 0 || slices.Contains(labels, "") {
		return nil, proto.Errorf(proto.Invalid, "say which sessions to delete, with label=key=value")
	}
	if err := c.auth.Check(ctx, auth.Request{Op: ops.List}); err != nil {
		return nil, err
	}
	isChosen := func(rec state.Record) bool { return c.auth.Sees(rec.Tenant) && proto.HasLabels(rec.Labels, labels) }
	if err := c.core.seams.Reach.LoadOrphans(ctx, c.auth.OnlyTenant(), isChosen); err != nil {
		return nil, err
	}
	deleted := []string{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(2 * runtime.GOMAXPROCS(0))
	for _, s := range c.core.Sessions.All() {
		if !isChosen(s.Record()) {
			continue
		}
		group.Go(func() error {
			err := c.handle(s).Delete(ctx)
			if errors.Is(err, session.ErrMoved) {
				return nil // It is on another node, which is asked too.
			}
			if err != nil && proto.CodeOf(err) != proto.NotFound {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			deleted = append(deleted, s.ID())
			return nil
		})
	}
	err := group.Wait()
	slices.Sort(deleted)
	return deleted, err
}

// Purge destroys all that is stored of some sessions, and says what still has their data.
func (c *Caller) Purge(ctx context.Context, request proto.Purge) (proto.Receipt, error) {
	if err := request.Check(); err != nil {
		return proto.Receipt{}, err
	}
	purge := c.core.Eraser.NewPurge(c.auth, c.auth.Tenant())
	receipt := &purge.Receipt
	var targets []string
	if request.Session != "" {
		id, err := c.idOf(ctx, request.Session)
		if err != nil {
			return proto.Receipt{}, err
		}
		targets = []string{id}
		receipt.Tenant = c.auth.Complete(auth.Request{Session: id}).Tenant
	} else {
		// The labels may name the very person who is to be forgotten.
		receipt.Selector = audit.Digest([]byte(strings.Join(request.Labels, "\n") + "\n"))
	}
	r := auth.Request{
		Op:     ops.Purge,
		Tenant: receipt.Tenant,
		Args:   journal.Args{"sessions": targets, "selector": receipt.Selector, "cascade": request.Cascade},
		Result: func() journal.Args { return journal.ArgsOf(receipt) },
	}
	err := c.auth.Run(ctx, r, func() error { return purge.Run(context.WithoutCancel(ctx), targets, request) })
	return *receipt, err
}
