package journal

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/database"
	"github.com/carrel-vm/carrel/proto"
)

// adoptPlain moves in the entries from before the journal was chained and encrypted. A crash leaves each in one place or the other.
func (j *Journal) adoptPlain(ctx context.Context) error {
	var exists bool
	if err := j.DB.QueryRowContext(ctx, "SELECT count(*) FROM sqlite_schema WHERE name = 'plain_journal'").Scan(&exists); err != nil || !exists {
		return err
	}
	for {
		entries, err := database.Rows(ctx, j.DB, scanPlain, "SELECT seq, session, time_ns, actor, op, args, outcome, duration_ns FROM plain_journal ORDER BY seq LIMIT 1000")
		if err != nil {
			return err
		} else if len(entries) == 0 {
			break
		} else if err := j.adoptSome(ctx, entries); err != nil {
			return err
		}
	}
	// Pages that were freed before deletions were overwritten may still hold anything.
	_, err := j.DB.ExecContext(ctx, "DROP TABLE plain_journal; VACUUM")
	return errors.Join(database.Explain(err), j.DB.Scrub(ctx), j.Sign())
}

type plainEntry struct {
	proto.AuditRecord
	args map[string]any
	made struct {
		Labels     map[string]string
		ForkedFrom string `json:"forked_from"`
	}
}

func scanPlain(rows *sql.Rows) (e plainEntry, err error) {
	var at int64
	var args []byte
	err = errors.Join(rows.Scan(&e.Seq, &e.Session, &at, &e.Actor, &e.Op, &args, &e.Outcome, &e.DurationNS), json.Unmarshal(args, &e.args), json.Unmarshal(args, &e.made))
	if e.Tenant, e.Phase, e.Time = proto.DefaultTenant, proto.PhaseWhole, time.Unix(0, at); e.Outcome == proto.OutcomePending {
		e.Outcome = string(proto.OutcomeUnknown)
	}
	return e, err
}

func (j *Journal) adoptSome(ctx context.Context, entries []plainEntry) (err error) {
	sealed := make([][]byte, len(entries))
	for i := 0; i < len(entries) && err == nil; i++ {
		e := &entries[i]
		if e.Op == "create" {
			_, err = j.Ring.Enrol(e.Tenant, e.Session, e.made.Labels)
			err = errors.Join(err, j.Ring.InheritedLongAgo(e.Session, e.made.ForkedFrom))
		}
		if err == nil {
			sealed[i], e.Digest, err = j.seal(e.Tenant, e.Session, content{Args: e.args})
		}
	}
	if err != nil {
		return err
	}
	// A failure ends the server's start, so the chain may run ahead of the database.
	c := j.chainOf(proto.DefaultTenant)
	return j.DB.Transact(ctx, func(tx *sql.Tx) error {
		for i := range entries {
			r := &entries[i].AuditRecord
			r.N = c.N + 1
			if err := errors.Join(j.insertRow(tx, r, sealed[i]), j.insertLink(tx, c.Hash, r)); err != nil {
				return err
			}
			j.seq, c.N, c.Hash = max(j.seq, r.Seq), r.N, r.Hash
		}
		_, err := tx.ExecContext(ctx, "DELETE FROM plain_journal WHERE seq <= ?", entries[len(entries)-1].Seq)
		return err
	})
}
