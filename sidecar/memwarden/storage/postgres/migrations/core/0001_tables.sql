-- `org` leads every key, so that the tables can be sharded by it. The system tier's org is ''.
-- Times are microseconds since the Unix epoch, except in `audit`, which people query.

CREATE TABLE settings (
    name text PRIMARY KEY,
    value text NOT NULL
);

CREATE TABLE orgs (
    org text COLLATE "C" PRIMARY KEY,
    -- A new scope's clock starts here. Removing an empty scope raises it, so no version recurs.
    clock_floor bigint NOT NULL
);

-- Writers lock their scopes' rows, which is what keeps clocks, counts and postings exact.
CREATE TABLE scopes (
    org text COLLATE "C" NOT NULL,
    id uuid NOT NULL,
    memory text NOT NULL,
    tier text NOT NULL,
    client text NOT NULL,
    user_name text NOT NULL,
    agent text NOT NULL,
    name text NOT NULL,
    clock bigint NOT NULL, -- the last version given out
    card_clock bigint NOT NULL DEFAULT 0, -- the last that was given to a card
    item_count bigint NOT NULL DEFAULT 0,
    term_count bigint NOT NULL DEFAULT 0,
    passage_count bigint NOT NULL DEFAULT 0,
    has_hnsw boolean NOT NULL DEFAULT false,
    PRIMARY KEY (org, id)
) WITH (fillfactor = 50);

CREATE TABLE items (
    org text COLLATE "C" NOT NULL,
    scope uuid NOT NULL,
    seq bigint NOT NULL, -- the version whose content is indexed; postings and vectors name it
    id uuid NOT NULL,
    key text COLLATE "C" NOT NULL,
    content text NOT NULL,
    facets jsonb NOT NULL, -- the fields, and whatever else a filter can name
    origin text NOT NULL,
    author_org text NOT NULL,
    author_client text NOT NULL,
    author_user text NOT NULL,
    author_agent text NOT NULL,
    pii text NOT NULL,
    version bigint NOT NULL,
    create_time bigint NOT NULL,
    update_time bigint NOT NULL,
    expire_time bigint,
    session_id text COLLATE "C" NOT NULL,
    fingerprint text COLLATE "C" NOT NULL,
    sealed boolean NOT NULL,
    lineage text NOT NULL, -- JSON, for a card or an item with sources; else empty
    watched boolean NOT NULL, -- its removal has to be recorded
    terms tsvector NOT NULL, -- each term's one position is its frequency
    term_count integer NOT NULL,
    passage_count integer NOT NULL,
    model text, -- NULL where the Memory's type has no vectors
    PRIMARY KEY (org, scope, seq)
);

-- Before the first ANALYZE these indexes look alike to the planner, and a cached plan on the wrong
-- one scans a whole scope for each row. So each has a predicate that only its own query states.
CREATE UNIQUE INDEX items_by_id ON items (org, id) WHERE version > 0;
CREATE UNIQUE INDEX items_by_key ON items (org, scope, key) WHERE key <> '';
CREATE UNIQUE INDEX items_by_fingerprint ON items (org, scope, fingerprint) WHERE fingerprint <> '';
CREATE INDEX items_by_time ON items (org, scope, create_time, id) WHERE term_count >= 0;
CREATE INDEX items_by_session ON items (org, scope, session_id, create_time, id)
WHERE passage_count >= 0;
CREATE INDEX items_by_version ON items (org, scope, version) WHERE watched;
CREATE INDEX items_by_expiry ON items (expire_time) WHERE expire_time IS NOT NULL;

-- The format of `entries` is described in storage/postings.py.
CREATE TABLE postings (
    org text COLLATE "C" NOT NULL,
    scope uuid NOT NULL,
    term text COLLATE "C" NOT NULL,
    last bigint NOT NULL,
    entries bytea NOT NULL,
    PRIMARY KEY (org, scope, term, last)
) WITH (fillfactor = 70, toast_tuple_target = 8160);

CREATE TABLE receipts (
    org text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    digest text NOT NULL,
    outcomes jsonb NOT NULL,
    expire_time bigint NOT NULL,
    PRIMARY KEY (org, id)
);

CREATE INDEX receipts_by_expiry ON receipts (expire_time);

CREATE TABLE removals (
    org text COLLATE "C" NOT NULL,
    scope uuid NOT NULL,
    version bigint NOT NULL,
    id uuid NOT NULL,
    time bigint NOT NULL,
    PRIMARY KEY (org, scope, version)
);

CREATE INDEX removals_by_time ON removals (time);

CREATE TABLE root_keys (
    org text COLLATE "C" PRIMARY KEY,
    wrapped text NOT NULL
);

CREATE TABLE erasures (
    org text COLLATE "C" NOT NULL,
    id text NOT NULL,
    job json NOT NULL,
    due bigint NOT NULL,
    PRIMARY KEY (org, id)
);

-- The seals and the chain are described in audit/chain.py.
CREATE TABLE audit (
    org text COLLATE "C" NOT NULL,
    time timestamptz NOT NULL,
    id uuid NOT NULL,
    details jsonb NOT NULL,
    seal text NOT NULL DEFAULT '',
    number bigint, -- this and the rest are NULL until the record is linked
    previous text,
    link text,
    PRIMARY KEY (org, time, id)
);

CREATE INDEX audit_by_id ON audit (org, id);
CREATE INDEX audit_unlinked ON audit (org, time, id) WHERE number IS NULL;
CREATE UNIQUE INDEX audit_by_number ON audit (org, number) WHERE number IS NOT NULL;

CREATE TABLE audit_heads (
    org text COLLATE "C" PRIMARY KEY,
    head text NOT NULL
) WITH (fillfactor = 50);
