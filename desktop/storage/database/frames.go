package database

import (
	"context"
)

// PutFrame stores what a session's screen shows.
func (db *DB) PutFrame(ctx context.Context, session string, png []byte) error {
	_, err := db.ExecContext(ctx, "INSERT OR REPLACE INTO frames VALUES (?, ?)", session, png)
	return Explain(err)
}

// Frame reads that back.
func (db *DB) Frame(ctx context.Context, session string) (png []byte, err error) {
	err = db.QueryRowContext(ctx, "SELECT png FROM frames WHERE session = ?", session).Scan(&png)
	return png, err
}
