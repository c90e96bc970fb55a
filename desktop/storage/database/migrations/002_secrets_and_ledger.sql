CREATE TABLE secrets (
    name   TEXT PRIMARY KEY,
    sealed BLOB NOT NULL -- JSON, encrypted with age. It holds the name and the binding too, so that neither can be swapped.
);

-- What a session's gateway must remember.
CREATE TABLE ledger (
    session TEXT    NOT NULL,
    book    TEXT    NOT NULL,
    key     TEXT    NOT NULL,
    value   INTEGER NOT NULL,
    PRIMARY KEY (session, book, key)
) WITHOUT ROWID;
