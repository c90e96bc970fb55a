// Package journal records who asked for what, before it is done, and how it came out.
package journal

import (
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
	db            *store.DB
	insert, close *sql.Stmt
}

// Open prepares the journal. What was pending when the last server died has no known outcome.
func Open(ctx context.Context, db *store.DB) (*Journal, error) {
	j := &Journal{db: db}
	var errs [3]error
	_, errs[0] = db.ExecContext(ctx, "UPDATE journal SET outcome = ? WHERE outcome = 'pending'", proto.OutcomeUnknown)
	j.insert, errs[1] = db.PrepareContext(ctx, "INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)")
	j.close, errs[2] = db.PrepareContext(ctx, "UPDATE journal SET outcome = ?, duration_ns = ? WHERE seq = ?")
	return j, errors.Join(errs[:]...)
}

// Begin records an operation as pending. end records its outcome: only the code, since a detail may quote what was typed.
func (j *Journal) Begin(session, actor, op string, args map[string]any) (end func(error) error, err error) {
	if args == nil {
		args = map[string]any{}
	}
	data, err := json.Marshal(args)
	if err != nil {
		return nil, err
	}
	// Neither write takes a context: a caller that has gone must still leave its entry whole.
	began := time.Now()
	result, err := j.insert.Exec(session, began.UnixNano(), actor, op, string(data), proto.OutcomePending)
	if err != nil {
		return nil, fmt.Errorf("write the journal: %w", store.Explain(err))
	}
	seq, err := result.LastInsertId()
	return func(failure error) error {
		outcome := proto.OutcomeOK
		if failure != nil {
			outcome = string(proto.CodeOf(failure))
		}
		_, err := j.close.Exec(outcome, int64(time.Since(began)), seq)
		return err
	}, err
}

// Note records something that is over already. args is a JSON object.
func (j *Journal) Note(session, actor, op string, args []byte, outcome string) error {
	_, err := j.insert.Exec(session, time.Now().UnixNano(), actor, op, string(args), outcome)
	return store.Explain(err)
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
