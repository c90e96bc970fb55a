package desktop

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

// Info describes the session to one who has just been allowed an operation on it.
func (h *Handle) Info() proto.Session { return h.core.Describe(h.session) }

// Describe is Info as an operation of its own.
func (h *Handle) Describe(ctx context.Context) (proto.Session, error) {
	return h.Info(), h.mayRead(ctx, ops.Info)
}

// Made is Info for the caller who has just made the session. It has the session's own token, unless that would allow
// more than the caller's.
func (h *Handle) Made() proto.Session {
	info := h.Info()
	if h.subject().MayHaveToken(h.auth) {
		info.Token = h.subject().Token()
	}
	return info
}

// Usable reports whether the session runs, or would wake for an operation.
func (h *Handle) Usable() bool { return h.session.IsUsable() }

// Exists is false once the session has been deleted.
func (h *Handle) Exists() bool { return h.session.Exists() }

// Changes delivers the session's changes of state, as proto's Socket events, until stop is called.
// The channel is closed when the session is deleted.
func (h *Handle) Changes(ctx context.Context) (events <-chan string, stop func(), _ error) {
	if err := h.mayRead(ctx, ops.Info); err != nil {
		return nil, nil, err
	}
	events, stop = h.session.Subscribe()
	return events, stop, nil
}

// Sessions returns a page of the sessions that have all the labels.
func (c *Caller) Sessions(ctx context.Context, labels []string, page paging.Page) (list proto.SessionList, err error) {
	if err := c.auth.Check(ctx, auth.Request{Op: ops.List}); err != nil {
		return list, err
	}
	list.Sessions, list.Next, err = c.pageOfSessions(ctx, labels, page)
	return list, err
}

func (c *Caller) pageOfSessions(
	ctx context.Context, labels []string, page paging.Page,
) (found []proto.Session, next string, _ error) {
	isUnwanted := func(s proto.Session) bool { return !c.auth.Sees(s.Tenant) || !proto.HasLabels(s.Labels, labels) }
	age := func(s proto.Session) (time.Time, string) { return s.CreatedAt, s.ID }
	var badPage error
	err := c.core.seams.Census.List(ctx, c.auth.OnlyTenant(), page.After, func(batch []proto.Session) bool {
		found, next, badPage = paging.Cut(append(found, slices.DeleteFunc(batch, isUnwanted)...), page, age)
		return next == "" && badPage == nil
	})
	return found, next, cmp.Or(err, badPage)
}

// Server describes the server.
func (c *Caller) Server(ctx context.Context) (proto.Server, error) {
	hardware := c.core.Driver.Hardware(proto.Shape{})
	info := proto.Server{
		Version: proto.Version, Driver: hardware.Driver, Accel: hardware.Accel, Limits: c.limits(), Pool: map[string]int{},
	}
	if c.auth.Sees(proto.DefaultTenant) {
		info.Pool = c.core.Sessions.PoolSizes()
	}
	return info, c.auth.Check(ctx, auth.Request{Op: ops.Server})
}

// Nodes lists a fleet's nodes. A server that runs alone has none.
func (c *Caller) Nodes(ctx context.Context) (proto.NodeList, error) {
	r := auth.Request{Op: ops.NodeList, Refusal: c.auth.UnlessOperator("list the nodes")}
	if err := c.auth.Check(ctx, r); err != nil {
		return proto.NodeList{}, err
	}
	return proto.NodeList{Nodes: c.core.seams.Nodes.List(ctx)}, nil
}

func (c *Caller) nodeRequest(op *ops.Op, node string) auth.Request {
	return auth.Request{
		Op:      op,
		Args:    journal.Args{"node": journal.Shorten(node)},
		Refusal: c.auth.UnlessOperator("drain a node"),
	}
}

// DrainNode has a node take no more sessions, and moves those that it runs to others.
func (c *Caller) DrainNode(ctx context.Context, node string) (drained proto.Drained, err error) {
	err = c.auth.Run(ctx, c.nodeRequest(ops.NodeDrain, node), func() (err error) {
		drained, err = c.core.seams.Nodes.Drain(ctx, node)
		return err
	})
	return drained, err
}

// UndrainNode has a node take sessions again.
func (c *Caller) UndrainNode(ctx context.Context, node string) error {
	return c.auth.Run(ctx, c.nodeRequest(ops.NodeUndrain, node), func() error {
		return c.core.seams.Nodes.Undrain(ctx, node)
	})
}
