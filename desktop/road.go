package desktop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/carrel-vm/carrel/desktop/identity"
	"github.com/carrel-vm/carrel/desktop/journal"
	"github.com/carrel-vm/carrel/proto"
)

// Caller is someone whose credential has been checked. Front doors translate their protocol into its
// methods, and have no other way to a guest.
type Caller struct {
	svc *Service
	who identity.Identity
}

// Authenticate checks a bearer token.
func (s *Service) Authenticate(token string) (*Caller, error) {
	who, err := s.keys.Token(token)
	if err != nil {
		return nil, err
	}
	return &Caller{s, who}, nil
}

const serverName = "carrel"

// itself is the server as the actor of what it does unasked.
func (s *Service) itself() *Caller {
	return &Caller{s, identity.Identity{Name: serverName, Role: identity.Admin}}
}

// Identity is who the caller is.
func (c *Caller) Identity() identity.Identity { return c.who }

// args are an operation's arguments as the journal may have them.
type args = map[string]any

// operation is one thing that a caller asks for.
type operation struct {
	session, name string
	args          args
	// typed is text that viewers and a recording may have, and the journal may not.
	typed string
	// partOfAllowed marks one that another, which has been authorized, entails.
	partOfAllowed bool
}

// pass is the one road: identity, policy, journal, and only then the work.
func (c *Caller) pass(op operation, work func() error) error {
	verdict := c.authorize(op)
	entry := proto.Entry{Session: op.session, Actor: c.who.Name, Op: op.name, Args: op.args}
	seq, end, err := c.svc.journal.Begin(journal.Live{Entry: entry, Text: fmt.Sprintf("%.200s", op.typed)})
	if err != nil {
		return explainHost(err)
	}
	if err = verdict; err == nil {
		if op.typed != "" {
			c.svc.recordText(op, seq)
		}
		err = explainHost(work())
	}
	if endErr := end(err); endErr != nil {
		c.svc.Log.Error("an outcome could not be journalled", "op", op.name, "error", endErr)
	}
	return err
}

// passAnyway is pass for the operations that free disk space, which must work when the journal cannot be written.
func (c *Caller) passAnyway(op operation, work func() error) error {
	reached := false
	err := c.pass(op, func() error { reached = true; return work() })
	if !reached && proto.CodeOf(err) == proto.NoCapacity && c.authorize(op) == nil {
		c.svc.Log.Warn("the journal is out of disk space, and misses this", "op", op.name, "session", op.session, "actor", c.who.Name)
		return work()
	}
	return err
}

// explainHost gives a full disk on the host its code. QEMU reports one only in words.
func explainHost(err error) error {
	if proto.CodeOf(err) == proto.Internal && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || strings.Contains(err.Error(), "No space left on device")) {
		return proto.Errorf(proto.NoCapacity, "the host's disk is full; delete sessions or snapshots: %v", err)
	}
	return err
}

// lengths is an environment as the journal may have it.
func lengths(env map[string]string) map[string]int {
	out := make(map[string]int, len(env))
	for name, value := range env {
		out[name] = len(value)
	}
	return out
}

// Handle is a caller's hold on one session.
type Handle struct {
	*Caller
	session *session
}

// Session finds a session by its id, its name, or the start of its id.
func (c *Caller) Session(ref string) (*Handle, error) {
	if c.who.Session != "" && ref != c.who.Session {
		return nil, c.authorize(operation{session: ref})
	}
	session, err := c.svc.find(ref)
	if err != nil {
		return nil, err
	}
	return &Handle{c, session}, nil
}

// Info describes the session.
func (h *Handle) Info() proto.Session { return h.session.info() }

func (h *Handle) do(name string, args args, work func() error) error {
	return h.pass(operation{session: h.session.id, name: name, args: args}, work)
}

// inGuest is do for work that needs the VM. It wakes a session that sleeps.
func (h *Handle) inGuest(ctx context.Context, name string, args args, work func(*instance) error) error {
	return h.do(name, args, func() error {
		inst, done, err := h.session.use(ctx)
		if err != nil {
			return err
		}
		defer done()
		return work(inst)
	})
}

// JournalQuery selects entries. All is optional.
type JournalQuery struct {
	Page
	Outcome string
	// Last starts so many entries from the end, in place of After.
	Last int
}

// Journal returns a page of a session's entries. A deleted session is found by its whole id.
func (c *Caller) Journal(ctx context.Context, ref string, query JournalQuery) (proto.Journal, error) {
	id := c.svc.idOf(ref)
	limit, err := query.limit()
	if err := cmp.Or(c.authorize(operation{session: id, name: "journal"}), err, checkRange("last", query.Last, 0, 1000)); err != nil {
		return proto.Journal{}, err
	}
	after, err := strconv.ParseInt(cmp.Or(query.After, "0"), 10, 64)
	if err != nil {
		return proto.Journal{}, proto.Errorf(proto.Invalid, "after must be an entry's seq, not %s", proto.Quote(query.After))
	}
	if _, findErr := c.svc.find(id); findErr != nil {
		if first, err := c.svc.journal.Page(ctx, id, "", 0, 1); err != nil || len(first.Entries) == 0 {
			return proto.Journal{}, cmp.Or(err, findErr)
		}
	}
	if query.Last > 0 {
		if after, err = c.svc.journal.Before(ctx, id, query.Last); err != nil {
			return proto.Journal{}, err
		}
	}
	return c.svc.journal.Page(ctx, id, query.Outcome, after, limit)
}

// Sessions returns a page of the sessions that have all the labels.
func (c *Caller) Sessions(labels []string, page Page) (list proto.SessionList, err error) {
	if err := c.authorize(operation{name: "list"}); err != nil {
		return list, err
	}
	for _, session := range c.svc.all() {
		if info := session.info(); hasLabels(info.Labels, labels) {
			list.Sessions = append(list.Sessions, info)
		}
	}
	list.Sessions, list.Next, err = paginate(list.Sessions, page, func(s proto.Session) (time.Time, string) { return s.CreatedAt, s.ID })
	return list, err
}

// Server describes the server.
func (c *Caller) Server() (proto.Server, error) {
	hardware := c.svc.Driver.Hardware(proto.Shape{})
	return proto.Server{Version: proto.Version, Driver: hardware.Driver, Accel: hardware.Accel, Limits: c.svc.Config.Limits, Pool: c.svc.pool.sizes()},
		c.authorize(operation{name: "server"})
}
