-- Whatever has a key: each session, live or not, and each tenant as "tenant:NAME".
CREATE TABLE holders (
    id       TEXT PRIMARY KEY,
    tenant   TEXT NOT NULL,
    key      BLOB,             -- Sealed under the master key. NULL once destroyed.
    labels   BLOB,             -- JSON, sealed under its own key.
    ended_ns INTEGER,
    wiped    INTEGER NOT NULL DEFAULT 0 -- Its journal's contents have been erased.
) WITHOUT ROWID;
CREATE INDEX holders_ended ON holders (ended_ns) WHERE key IS NOT NULL;

-- At at_ns, heir took on what source had at as_of_ns.
CREATE TABLE inheritance (
    source   TEXT    NOT NULL,
    heir     TEXT    NOT NULL,
    as_of_ns INTEGER NOT NULL,
    at_ns    INTEGER NOT NULL,
    PRIMARY KEY (source, heir, as_of_ns)
) WITHOUT ROWID;
CREATE INDEX inheritance_by_heir ON inheritance (heir);

-- No release stored anything before this version.
DROP TABLE journal;

CREATE TABLE journal (
    seq           INTEGER PRIMARY KEY,
    tenant        TEXT    NOT NULL,
    session       TEXT    NOT NULL,
    time_ns       INTEGER NOT NULL,
    actor         TEXT    NOT NULL,
    door          TEXT    NOT NULL,
    op            TEXT    NOT NULL,
    decision      TEXT    NOT NULL,
    outcome       TEXT    NOT NULL,
    duration_ns   INTEGER NOT NULL,
    link          INTEGER NOT NULL, -- Its latest in the chain.
    digest        TEXT    NOT NULL,
    result_digest TEXT    NOT NULL,
    content       BLOB,             -- These two are JSON, sealed under the session's key. NULL once erased.
    result        BLOB
);
CREATE INDEX journal_by_session ON journal (session, seq);
CREATE INDEX journal_unusual ON journal (outcome, session, seq) WHERE outcome <> 'ok';

-- Each tenant's hash chain. An entry has one link if it was written whole, and otherwise two.
CREATE TABLE chain (
    tenant  TEXT    NOT NULL,
    n       INTEGER NOT NULL,
    session TEXT    NOT NULL,
    seq     INTEGER NOT NULL,
    phase   TEXT    NOT NULL,
    hash    TEXT    NOT NULL,
    PRIMARY KEY (tenant, n)
) WITHOUT ROWID;
CREATE INDEX chain_by_session ON chain (session, n);

-- The requests with an idempotency key that have begun to run.
CREATE TABLE replies (
    id          INTEGER PRIMARY KEY,
    key         BLOB    NOT NULL UNIQUE, -- SHA-256 of the tenant, the actor and the key.
    fingerprint BLOB    NOT NULL,
    session     TEXT    NOT NULL,
    tenant      TEXT    NOT NULL,
    seq         INTEGER NOT NULL,        -- Its first entry.
    time_ns     INTEGER NOT NULL,
    status      INTEGER NOT NULL,        -- 0 until it has been answered.
    media       TEXT    NOT NULL,
    body        BLOB                     -- Sealed under the session's key. NULL if it is not kept.
);
CREATE INDEX replies_by_session ON replies (session);

CREATE TABLE tokens (
    id     TEXT PRIMARY KEY,
    hash   BLOB NOT NULL, -- SHA-256
    record TEXT NOT NULL  -- JSON
);

-- JSON: who made the link, and so bounds it. NULL is the administrator.
ALTER TABLE links ADD COLUMN maker TEXT;

-- The policy of the server, which has the tenant "*", and each tenant's policy and budget.
CREATE TABLE tenants (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL -- JSON
);

CREATE TABLE usage (
    holder        TEXT PRIMARY KEY,
    running_ns    INTEGER NOT NULL,
    actions       INTEGER NOT NULL,
    network_bytes INTEGER NOT NULL,
    time_ns       INTEGER NOT NULL
) WITHOUT ROWID;

-- A deleted version keeps its row, so that its number is not used again.
CREATE TABLE volumes (
    tenant  TEXT    NOT NULL,
    name    TEXT    NOT NULL,
    version INTEGER NOT NULL,
    session TEXT    NOT NULL,
    record  BLOB, -- JSON, with the key to its file, sealed under the session's key.
    PRIMARY KEY (tenant, name, version)
);
