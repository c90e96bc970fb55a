package auth

import (
	"context"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// fate is what is known of a request that began, and was never answered.
type fate int

const (
	fateUnknown fate = iota
	// fateRedo means that it left nothing, or does no harm twice.
	fateRedo
	// fatePickUp means that what it made can be found.
	fatePickUp
)

// pickUp works out what became of an attempt's earlier request. It fails if that cannot be known.
func (p *Pipeline) pickUp(ctx context.Context, a *attempt) error {
	entry, err := p.Journal.Get(ctx, a.Earlier)
	if err == nil && !entry.Erased {
		switch p.fateOf(ctx, entry) {
		case fateRedo:
			return a.Forget()
		case fatePickUp:
			a.earlier = &entry
			return nil
		}
	}
	return proto.Errorf(proto.OutcomeUnknown, "the request with this idempotency key was cut off after it began, "+
		"as entry %d of the journal, and may have taken effect", a.Earlier)
}

func (p *Pipeline) fateOf(ctx context.Context, e proto.Entry) fate {
	if ops.Named(e.Op).Is(ops.Idempotent) {
		return fateRedo
	}
	if e.Op == ops.Exec.Name && p.guestRemembers(ctx, e) {
		return fatePickUp
	}
	made := MadeBy(e)
	existing, neverMade := 0, 0
	for _, id := range made {
		if p.exists(e, id) {
			existing++
		} else if p.wasNeverMade(ctx, e, id) {
			neverMade++
		}
	}
	switch {
	case len(made) == 0:
		return fateUnknown
	case neverMade == len(made):
		return fateRedo
	case existing == len(made):
		return fatePickUp
	}
	return fateUnknown
}

// guestRemembers reports whether the guest still knows if it started an entry's command.
func (p *Pipeline) guestRemembers(ctx context.Context, e proto.Entry) bool {
	for _, newBoot := range []*ops.Op{ops.Restore, ops.Reboot, ops.PowerOff} {
		if !p.hasHadAtMost(ctx, 0, newBoot, e.Session, e.Seq) {
			return false
		}
	}
	return p.hasHadAtMost(ctx, guest.Remembered/2, ops.Exec, e.Session, e.Seq)
}

// exists looks for the snapshot or the session that an entry's operation was to make.
func (p *Pipeline) exists(e proto.Entry, id string) bool {
	if e.Op == ops.Snapshot.Name {
		_, found := p.Stores.Catalogue.Get(id)
		return found
	}
	return p.Sessions.Subject(id) != nil
}

// wasNeverMade is for what does not exist here.
func (p *Pipeline) wasNeverMade(ctx context.Context, e proto.Entry, id string) bool {
	if e.Op == ops.Snapshot.Name {
		return p.hasHadAtMost(ctx, 0, ops.SnapshotDelete, e.Session, e.Seq)
	}
	if _, isElsewhere, err := p.Sessions.LookUp(id); isElsewhere || err != nil {
		return false
	}
	return p.hasHadAtMost(ctx, 0, ops.Delete, id, e.Seq)
}

// hasHadAtMost reports whether a session has had no more than most of an operation since an entry. In
// doubt it reports false.
func (p *Pipeline) hasHadAtMost(ctx context.Context, most int, op *ops.Op, session string, since int64) bool {
	hasMore, err := p.Journal.HasSince(ctx, session, since, op.Name, most)
	return err == nil && !hasMore
}

// MadeBy lists the sessions or the snapshot that an entry's operation was to make, all or none.
func MadeBy(e proto.Entry) (ids []string) {
	var made []any
	switch e.Op {
	case ops.Create.Name:
		if e.Args["one_shot"] == nil {
			made = []any{e.Session}
		}
	case ops.Fork.Name:
		made, _ = e.Args["children"].([]any)
	case ops.Snapshot.Name:
		made = []any{e.Args["snapshot"]}
	}
	for _, id := range made {
		text, _ := id.(string)
		ids = append(ids, text)
	}
	return ids
}
