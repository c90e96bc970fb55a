-- A link is good by its signature. It is here so that it can be listed and revoked.
CREATE TABLE links (
    id         TEXT PRIMARY KEY, -- "*" and a session's id marks that its links with no row here are revoked.
    session    TEXT    NOT NULL,
    role       TEXT    NOT NULL,
    expires_at INTEGER NOT NULL, -- Unix seconds
    revoked    INTEGER NOT NULL
);

-- What each paused session's screen showed.
CREATE TABLE frames (
    session TEXT PRIMARY KEY,
    png     BLOB NOT NULL
);
