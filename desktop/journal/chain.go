package journal

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/proto"
)

const (
	linksAtOnce = 500
	// heartbeat is how often a stream with nothing to say shows that it lives.
	heartbeat = 15 * time.Second
)

// links reads some of a tenant's links, or of one session's, each with its entry as it was at that link.
func (j *Journal) links(ctx context.Context, tenant, session string, after, upTo int64) ([]row, error) {
	from := "chain c CROSS JOIN journal j ON j.seq = c.seq WHERE c.tenant = ?1 AND ?2 = ''"
	if session != "" {
		from = "chain c INDEXED BY chain_by_session CROSS JOIN journal j ON j.seq = c.seq " +
			"WHERE c.session = ?2 AND +c.tenant = ?1"
	}
	scan, _ := bounded(func(rows *sql.Rows) (r row, err error) {
		err = r.scan(rows, &r.N, &r.Phase, &r.Hash)
		if r.Phase == proto.PhaseIntent {
			r.Outcome = proto.OutcomePending
			r.DurationNS = 0
			r.result = nil
		}
		return r, err
	})
	query := "SELECT " + rowColumns + ", c.n, c.phase, c.hash FROM " + from +
		" AND c.n > ?3 AND c.n <= ?4 ORDER BY c.n LIMIT ?5"
	return database.Rows(ctx, j.DB, scan, query, tenant, session, after, upTo, linksAtOnce)
}

func (j *Journal) eachLink(
	ctx context.Context,
	tenant, session string,
	after, upTo int64,
	visit func(row) error,
) error {
	for after < upTo {
		page, err := j.links(ctx, tenant, session, after, upTo)
		for i := 0; i < len(page) && err == nil; i++ {
			after, err = page[i].N, visit(page[i])
		}
		if err != nil || len(page) == 0 {
			return err
		}
	}
	return nil
}

// Stream emits a tenant's events, or one session's, after a cursor, until ctx ends. It starts with an event that has
// only the cursor. A negative cursor is the present. A reader that is slow misses nothing, and holds up no one.
func (j *Journal) Stream(
	ctx context.Context,
	tenant, session string,
	cursor int64,
	emit func(proto.Event) error,
) (err error) {
	head, now, _ := j.position(tenant)
	after := head.N
	if cursor < 0 {
		cursor = now
	} else if after, err = j.linkAt(ctx, head, cursor); err != nil {
		return err
	}
	pulse := time.NewTicker(heartbeat)
	defer pulse.Stop()
	if j.Node != "" && session == "" {
		pulse.Reset(nodeHeartbeat)
	}
	emitRow := func(r row) error {
		entry, err := j.entryOf(r)
		if err != nil {
			return err
		}
		return emit(proto.Event{Cursor: j.cursorOf(r), Node: j.Node, Phase: r.Phase, Entry: &entry})
	}
	if err := emit(proto.Event{Cursor: cursor, Node: j.Node}); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	beat := false
	for {
		head, now, grown := j.position(tenant)
		err := j.eachLink(ctx, tenant, session, after, head.N, emitRow)
		if err == nil && beat {
			err = emit(proto.Event{Cursor: now, Node: j.Node})
		}
		after, beat = head.N, false
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		select {
		case <-grown:
		case <-pulse.C:
			beat = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Export emits a tenant's whole chain, between two heads.
func (j *Journal) Export(ctx context.Context, tenant string, emit func(proto.AuditLine) error) error {
	j.trimming.RLock()
	defer j.trimming.RUnlock()
	head, err := j.Head(tenant)
	if err == nil {
		err = cmp.Or(emit(proto.AuditLine{Head: &head}), j.checkLinked(ctx, tenant))
	}
	// An erasure comes after its entry in the chain. So if a round has met one, the next has that entry.
	for after, again := head.Start, true; again && err == nil; after = head.N {
		if head, err = j.Head(tenant); err != nil {
			break
		}
		again = false
		err = j.eachLink(ctx, tenant, "", after, head.N, func(r row) error {
			record, err := j.exported(r)
			if err != nil {
				return err
			}
			again = again || record.Content == nil && record.Digest != ""
			return emit(proto.AuditLine{Record: &record})
		})
	}
	if err != nil {
		return err
	}
	return emit(proto.AuditLine{Head: &head})
}

// exported is a link as an export has it.
func (j *Journal) exported(r row) (_ proto.AuditRecord, err error) {
	if r.Phase == proto.PhaseOutcome {
		r.Digest, r.content = r.resultDigest, r.result
	}
	r.Content, err = j.unseal(r, r.content)
	return r.AuditRecord, err
}

// checkLinked finds what no export could show: an entry or an outcome that was put in the database with no link.
func (j *Journal) checkLinked(ctx context.Context, tenant string) error {
	for after := int64(0); ; {
		var last, loose sql.NullInt64
		err := j.DB.QueryRowContext(ctx, `SELECT max(seq), min(seq) FILTER (WHERE tenant = ? AND NOT EXISTS (
				SELECT 1 FROM chain c WHERE c.tenant = j.tenant AND c.n = j.link AND c.seq = j.seq
				AND c.session = j.session AND (c.phase = 'intent') = (j.outcome = 'pending')))
			FROM (SELECT seq, tenant, session, link, outcome FROM journal WHERE seq > ? ORDER BY seq LIMIT 2000) j`,
			tenant, after).Scan(&last, &loose)
		after = last.Int64
		if loose.Valid {
			return proto.Errorf(proto.Damaged,
				"entry %d of tenant %s has been edited or added, or its link removed: the chain does not have it as it is",
				loose.Int64, proto.Quote(tenant))
		}
		if err != nil || !last.Valid {
			return err
		}
	}
}
