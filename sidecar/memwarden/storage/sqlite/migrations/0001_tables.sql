-- The same layout as on PostgreSQL. Times are microseconds since the Unix epoch, except in `audit`.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE orgs (org TEXT PRIMARY KEY, clock_floor INTEGER NOT NULL);

CREATE TABLE scopes (
    id BLOB PRIMARY KEY,
    memory TEXT NOT NULL,
    org TEXT NOT NULL,
    tier TEXT NOT NULL,
    client TEXT NOT NULL,
    user_name TEXT NOT NULL,
    agent TEXT NOT NULL,
    name TEXT NOT NULL,
    clock INTEGER NOT NULL,
    card_clock INTEGER NOT NULL DEFAULT 0, -- the last version given to a card
    item_count INTEGER NOT NULL DEFAULT 0,
    term_count INTEGER NOT NULL DEFAULT 0,
    passage_count INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

CREATE INDEX scopes_by_org ON scopes (org, memory);

-- Large columns come last, so that reading the others doesn't walk their overflow pages.
CREATE TABLE items (
    scope BLOB NOT NULL,
    seq INTEGER NOT NULL,
    id TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL,
    origin TEXT NOT NULL,
    author_org TEXT NOT NULL,
    author_client TEXT NOT NULL,
    author_user TEXT NOT NULL,
    author_agent TEXT NOT NULL,
    pii TEXT NOT NULL,
    version INTEGER NOT NULL,
    create_time INTEGER NOT NULL,
    update_time INTEGER NOT NULL,
    expire_time INTEGER,
    session_id TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    sealed INTEGER NOT NULL,
    watched INTEGER NOT NULL,
    term_count INTEGER NOT NULL,
    passage_count INTEGER NOT NULL,
    model TEXT,
    lineage TEXT NOT NULL,
    fields TEXT NOT NULL,
    content TEXT NOT NULL,
    terms TEXT NOT NULL, -- a JSON object of frequencies
    UNIQUE (scope, seq)
);

CREATE UNIQUE INDEX items_by_key ON items (scope, key) WHERE key <> '';
CREATE UNIQUE INDEX items_by_fingerprint ON items (scope, fingerprint) WHERE fingerprint <> '';
CREATE INDEX items_by_time ON items (scope, create_time, id);
CREATE INDEX items_by_session ON items (scope, session_id, create_time, id);
CREATE INDEX items_by_version ON items (scope, version) WHERE watched;
CREATE INDEX items_by_expiry ON items (expire_time) WHERE expire_time IS NOT NULL;

CREATE TABLE postings (
    scope BLOB NOT NULL,
    term TEXT NOT NULL,
    last INTEGER NOT NULL,
    entries BLOB NOT NULL,
    PRIMARY KEY (scope, term, last)
) WITHOUT ROWID;

CREATE TABLE vectors (
    scope BLOB NOT NULL,
    seq INTEGER NOT NULL,
    passage_count INTEGER NOT NULL,
    embeddings BLOB NOT NULL, -- a row of little-endian 16-bit floats for each passage
    UNIQUE (scope, seq)
);

CREATE TABLE receipts (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    outcomes TEXT NOT NULL,
    expire_time INTEGER NOT NULL
);

CREATE INDEX receipts_by_expiry ON receipts (expire_time);

CREATE TABLE removals (
    scope BLOB NOT NULL,
    version INTEGER NOT NULL,
    id TEXT NOT NULL,
    time INTEGER NOT NULL,
    UNIQUE (scope, version)
);

CREATE INDEX removals_by_time ON removals (time);

CREATE TABLE root_keys (org TEXT PRIMARY KEY, wrapped TEXT NOT NULL);

CREATE TABLE erasures (
    org TEXT NOT NULL,
    id TEXT NOT NULL,
    job TEXT NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (org, id)
);

CREATE TABLE audit (
    org TEXT NOT NULL,
    time TEXT NOT NULL,
    id TEXT NOT NULL,
    details TEXT NOT NULL,
    seal TEXT NOT NULL DEFAULT '',
    number INTEGER,
    previous TEXT,
    link TEXT,
    UNIQUE (org, time, id)
);

CREATE INDEX audit_by_id ON audit (org, id);
CREATE INDEX audit_unlinked ON audit (org, time, id) WHERE number IS NULL;
CREATE UNIQUE INDEX audit_by_number ON audit (org, number) WHERE number IS NOT NULL;

CREATE TABLE audit_heads (org TEXT PRIMARY KEY, head TEXT NOT NULL);
