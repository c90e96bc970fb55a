// Package journal records who asked for what, before it is done, and how it came out.
package journal

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/carrel-vm/carrel/desktop/store"
	"github.com/carrel-vm/carrel/proto"
)

// Journal is the entries in a database.
type Journal struct {
	followers
	db            *store.DB
	insert, close *sql.Stmt
}

// Open prepares the journal. What was pending when the last server died has no known outcome.
func Open(ctx context.Context, db *store.DB) (*Journal, error) {
	j := &Journal{db: db, followers: followers{bySession: map[string]map[*follower]struct{}{}}}
	var errs [3]error
	_, errs[0] = db.ExecContext(ctx, "UPDATE journal SET outcome = ? WHERE outcome = 'pending'", proto.OutcomeUnknown)
	j.insert, errs[1] = db.PrepareContext(ctx, "INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)")
	j.close, errs[2] = db.PrepareContext(ctx, "UPDATE journal SET outcome = ?, duration_ns = ? WHERE seq = ?")
	return j, errors.Join(errs[:]...)
}

// Begin records an entry, which has its session, actor, op and args, as pending. end records its outcome: only
// the code, since a detail may quote what was typed.
func (j *Journal) Begin(entry Live) (seq int64, end func(error) error, err error) {
	entry.Outcome = proto.OutcomePending
	began := time.Now()
	err = j.add(&entry)
	return entry.Seq, func(failure error) error {
		took := time.Since(began)
		entry.Outcome, entry.DurationMS = cmp.Or(string(proto.CodeOf(failure)), proto.OutcomeOK), float64(took/1000)/1000
		j.publish(entry)
		_, err := j.close.Exec(entry.Outcome, int64(took), entry.Seq)
		return err
	}, err
}

// Note records an entry that has its outcome already.
func (j *Journal) Note(entry proto.Entry) error { return j.add(&Live{Entry: entry}) }

// No write takes a context: a caller that has gone must still leave its entry whole.
func (j *Journal) add(entry *Live) error {
	if entry.Time = time.Now().UTC(); entry.Args == nil {
		entry.Args = map[string]any{}
	}
	data, err := json.Marshal(entry.Args)
	if err != nil {
		return err
	}
	result, err := j.insert.Exec(entry.Session, entry.Time.UnixNano(), entry.Actor, entry.Op, string(data), entry.Outcome)
	if err != nil {
		return fmt.Errorf("write the journal: %w", store.Explain(err))
	}
	if entry.Seq, err = result.LastInsertId(); err == nil {
		j.publish(*entry)
	}
	return err
}

// Before is the seq after which a session has at most count entries.
func (j *Journal) Before(ctx context.Context, session string, count int) (seq int64, err error) {
	err = j.db.QueryRowContext(ctx, "SELECT coalesce((SELECT seq FROM journal WHERE session = ? ORDER BY seq DESC LIMIT 1 OFFSET ?), 0)", session, count).Scan(&seq)
	return seq, err
}

// Page returns up to limit of a session's entries after the one with that seq. outcome is optional.
func (j *Journal) Page(ctx context.Context, session, outcome string, after int64, limit int) (proto.Journal, error) {
	page := proto.Journal{Entries: []proto.Entry{}}
	rows, err := j.db.QueryContext(ctx, `SELECT seq, time_ns, actor, op, args, outcome, duration_ns FROM journal
		WHERE session = ? AND seq > ? AND ? IN ('', outcome) ORDER BY seq LIMIT ?`, session, after, outcome, limit+1)
	if err != nil {
		return page, err
	}
	defer rows.Close()
	const maxPageBytes = 16 << 20
	for size := 0; rows.Next(); {
		if len(page.Entries) == limit || size > maxPageBytes {
			page.Next = strconv.FormatInt(page.Entries[len(page.Entries)-1].Seq, 10)
			break
		}
		entry := proto.Entry{Session: session}
		var at, took int64
		var args []byte
		if err := errors.Join(rows.Scan(&entry.Seq, &at, &entry.Actor, &entry.Op, &args, &entry.Outcome, &took), json.Unmarshal(args, &entry.Args)); err != nil {
			return page, err
		}
		entry.Time, entry.DurationMS = time.Unix(0, at).UTC(), float64(took/1000)/1000
		page.Entries, size = append(page.Entries, entry), size+len(args)
	}
	return page, rows.Err()
}
