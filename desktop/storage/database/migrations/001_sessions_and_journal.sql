CREATE TABLE sessions (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL -- JSON
);

-- Entries outlive their session, and seq is never used twice.
CREATE TABLE journal (
    seq         INTEGER PRIMARY KEY AUTOINCREMENT,
    session     TEXT    NOT NULL,
    time_ns     INTEGER NOT NULL,
    actor       TEXT    NOT NULL,
    op          TEXT    NOT NULL,
    args        TEXT    NOT NULL, -- JSON
    outcome     TEXT    NOT NULL,
    duration_ns INTEGER NOT NULL
);
CREATE INDEX journal_by_session ON journal (session, seq);
CREATE INDEX journal_pending ON journal (seq) WHERE outcome = 'pending';
