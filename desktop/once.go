package desktop

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/desktop/auth/ops"
	"github.com/carrel-vm/carrel/desktop/journal/idempotency"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// attempt is a request with an idempotency key, as its operations find it in their context.
type attempt struct {
	*idempotency.Attempt
	// earlier is the first entry of a request with that key whose work is to be picked up, and not done again.
	earlier *proto.Entry
	allowedOps
}

type (
	attemptKey struct{}
	placedKey  struct{}
)

// Placed marks the context of a request that a fleet's gateway could have sent to any node. If its idempotency key has been to another, ask is told which.
func Placed(ctx context.Context, ask func(node string)) context.Context {
	return context.WithValue(ctx, placedKey{}, ask)
}

func (c *Caller) attemptOf(ctx context.Context) *attempt {
	if c.isServer() {
		return nil
	}
	found, _ := ctx.Value(attemptKey{}).(*attempt)
	return found
}

func (c *Caller) earlier(ctx context.Context) *proto.Entry {
	if a := c.attemptOf(ctx); a != nil {
		return a.earlier
	}
	return nil
}

// Keys are an actor's own. A token for one session must not get the answers that its actor had for another.
func (c *Caller) keyOwner() string {
	return c.who.Tenant + "\n" + c.only + "\n" + c.who.Name + "\n" + c.who.Session
}

func (c *Caller) sender() idempotency.Sender {
	return idempotency.Sender{Owner: c.keyOwner(), Scopes: c.who.Scopes}
}

// Once calls serve, unless a request with the same key has run or is running, and then returns that one's answer
// if the caller is still allowed all that it did.
// request is all that a repeat must have the same. waiting bounds the wait for another, and serve's context comes from working.
// An answer with an error's status has that error as its JSON.
func (c *Caller) Once(waiting, working context.Context, key string, request []byte, serve func(context.Context) idempotency.Reply) (*idempotency.Reply, error) {
	ctx, cancel := context.WithCancelCause(working)
	defer cancel(nil)
	claimed, first, err := c.svc.replies.Claim(waiting, c.sender(), key, request, cancel)
	if err != nil {
		return nil, err
	}
	if first != nil {
		if err := c.checkMayHaveAgain(waiting, first); err != nil {
			return nil, err
		}
		return first, nil
	}
	defer claimed.Leave()
	a, release := &attempt{Attempt: claimed}, func() {}
	if ask, placed := waiting.Value(placedKey{}).(func(string)); placed {
		var node string
		if node, release, err = c.svc.fleet.claimRequest(waiting, c.keyOwner(), key); err != nil {
			return nil, err
		} else if node != c.svc.fleet.name {
			ask(node)
			return nil, proto.Errorf(proto.OutcomeUnknown, "the request with this idempotency key went to node %s, which does not answer, and may have taken effect", node)
		}
	}
	if a.Earlier != 0 {
		if err := c.svc.pickUp(waiting, a); err != nil {
			return nil, err
		}
	}
	if a.earlier != nil {
		begun := allowedOpOf(*a.earlier)
		if err := c.checkStillAllowed(waiting, begun, a.Earlier, nil); err != nil {
			return nil, err
		}
		a.add(begun)
	}
	reply := serve(context.WithValue(ctx, attemptKey{}, a))
	reply.Rights = c.rightsFor(a.list())
	var failure proto.Error
	if reply.Status >= http.StatusBadRequest {
		_ = json.Unmarshal(reply.Body, &failure) // Then it has no code.
	}
	// Another node may provide the machine that this one does not.
	unsuited := failure.Code == proto.Unsupported && waiting.Value(placedKey{}) != nil
	switch {
	case slices.Contains([]proto.Code{proto.Cancelled, proto.OutcomeUnknown, proto.Unauthorized}, failure.Code):
		// It was cut off, as by a crash.
	case reply.Status/100 != 4 && failure.Code != proto.NoCapacity && failure.Code != proto.Unavailable && !unsuited:
		err = a.Answer(reply)
	case a.earlier == nil:
		err = a.Forget() // It was refused, and may be made again.
		release()
	}
	if err == nil && c.svc.journal.SyncAlways {
		err = c.svc.db.Flush()
	}
	if err != nil {
		c.svc.Log.Warn("an answer could not be kept for a repeat of its request", "error", err)
	}
	return nil, nil
}

// CancelRequest ends the caller's request with a key, which would otherwise outlast its connection.
func (c *Caller) CancelRequest(ctx context.Context, key string) error {
	err := c.allow(ctx, operation{session: c.who.Session, kind: ops.Info})
	if err != nil {
		return err
	}
	return c.svc.replies.Cancel(c.sender(), key)
}

// pickUp works out what became of a request that began and was never answered. It fails if that cannot be known.
func (s *Service) pickUp(ctx context.Context, a *attempt) error {
	unknown := proto.Errorf(proto.OutcomeUnknown, "the request with this idempotency key was cut off after it began, as entry %d of the journal, and may have taken effect", a.Earlier)
	e, err := s.journal.Get(ctx, a.Earlier)
	if err != nil || e.Erased {
		return unknown
	}
	// without is true only if it is certain that a session has had no more than so many of an operation since.
	without := func(session, op string, most int) bool {
		has, err := s.journal.HasSince(ctx, session, e.Seq, op, most)
		return err == nil && !has
	}
	sameBoot := func() bool {
		return without(e.Session, "restore", 0) && without(e.Session, "reboot", 0) && without(e.Session, "poweroff", 0)
	}
	made := madeBy(e)
	exists, undoneBy, at := func(id string) bool { return s.byID(id) != nil }, "delete", func(id string) string { return id }
	if e.Op == "snapshot" {
		exists, undoneBy, at = func(id string) bool { _, ok := s.catalogue.Get(id); return ok }, "snapshot_delete", func(string) string { return e.Session }
	}
	switch {
	case ops.Named(e.Op).Is(ops.Idempotent):
		return a.Forget()
	case e.Op == "exec" && sameBoot() && without(e.Session, "exec", guest.Remembered/2):
		// The guest knows whether it started the command.
	case made == nil:
		return unknown
	case !slices.ContainsFunc(made, func(id string) bool { return exists(id) || !without(at(id), undoneBy, 0) }):
		return a.Forget()
	case slices.ContainsFunc(made, func(id string) bool { return !exists(id) }):
		return unknown
	}
	a.earlier = &e
	return nil
}

// madeBy lists the sessions or the snapshot that an entry's operation was to make, all or none.
func madeBy(e proto.Entry) (ids []string) {
	var made []any
	switch e.Op {
	case "create":
		if e.Args["one_shot"] == nil {
			made = []any{e.Session}
		}
	case "fork":
		made, _ = e.Args["children"].([]any)
	case "snapshot":
		made = []any{e.Args["snapshot"]}
	}
	for _, id := range made {
		text, _ := id.(string)
		ids = append(ids, text)
	}
	return ids
}

// requestFolder, in a fleet's bucket, has which node has had which key.
const requestFolder = "requests/"

// claimRequest has only one node serve the requests with an idempotency key that could go to any. It returns which.
func (m *member) claimRequest(ctx context.Context, owner, key string) (node string, forget func(), err error) {
	name := requestFolder + m.secret.Digest(owner+"\n"+key)
	first, err := m.bucket.Create(ctx, name, []byte(m.name))
	return string(first), func() {
		ctx, cancel := context.WithTimeout(m.ctx, 5*time.Second)
		defer cancel()
		_ = m.bucket.Delete(ctx, name) // A repeat then comes here again, and is tried again.
	}, err
}
