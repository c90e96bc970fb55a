package fleet

import (
	"context"
	"fmt"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/desktop/auth"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
)

// census implements desktop.Census.
type census struct{ *Node }

func (c census) List(ctx context.Context, tenant, after string, take func([]proto.Session) bool) error {
	for _, span := range hintsOf(ctx).steps.Spans(paging.TimeOf(after)) {
		objects, err := c.cluster.Sessions.ListWithin(ctx, kube.Where{"tenant": tenant}, span)
		if err != nil {
			return err
		}
		infos := make([]proto.Session, len(objects))
		for i, o := range objects {
			if infos[i], err = c.describeSession(o); err != nil {
				return err
			}
		}
		if !take(infos) {
			break
		}
	}
	return nil
}

func (c census) describeSession(o sessionObject) (proto.Session, error) {
	if s := c.core.Sessions.Get(o.Name); s != nil && c.owns(o, s.Record()) && !s.Owner().IsRemote() {
		return c.core.Describe(s), nil
	}
	shared, err := c.unseal(o)
	info := shared.Record.Session
	info.Labels = proto.Merge(info.Labels, nil)
	return info, err
}

func (c census) LookUp(id string) (_ auth.Standing, found bool, _ error) {
	// Another node may have taken, and changed, one that does not run. A freeze holds here before it is published.
	if s := c.core.Sessions.Get(id); s != nil && !s.Owner().IsRemote() {
		if here := desktop.StandingOf(s); here.Record.Frozen || !here.Record.IsMovable() {
			return here, true, nil
		}
	}
	if !kube.IsSessionID(id) {
		return auth.Standing{}, false, nil
	}
	o, err := c.cluster.Sessions.Get(c.ctx(), id)
	if proto.CodeOf(err) == proto.NotFound {
		return auth.Standing{}, false, nil
	}
	if err != nil {
		return auth.Standing{}, false, fmt.Errorf("look up session %s: %w", id, err)
	}
	shared, err := c.unseal(o)
	return auth.Standing{Record: shared.Record, Used: shared.Used}, err == nil, err
}

func (c census) Taken(ctx context.Context, tenant, family string) (used proto.Budget, _ error) {
	objects, err := c.cluster.Sessions.List(ctx, kube.Where{"tenant": tenant, "family": family})
	for _, o := range objects {
		used.Sessions++
		if o.Spec.State == proto.Running && !c.isDown(o.Spec.Node) {
			used.MemoryMB += o.Spec.MemoryMB
		}
	}
	return used, err
}
