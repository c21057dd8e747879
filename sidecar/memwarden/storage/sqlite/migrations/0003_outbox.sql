-- Feeds and their entries are described in storage/outbox.py.

CREATE TABLE feeds (
    number INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    memory TEXT NOT NULL,
    kind TEXT NOT NULL,
    secret TEXT NOT NULL, -- its name
    model TEXT NOT NULL,
    dimensions INTEGER NOT NULL,
    key BLOB NOT NULL,
    stage TEXT NOT NULL,
    filled INTEGER NOT NULL DEFAULT 0,
    generation INTEGER NOT NULL DEFAULT 0,
    -- The last item that its filling entered.
    past_scope BLOB NOT NULL DEFAULT x'',
    past_seq INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE outbox (
    org TEXT NOT NULL,
    scope BLOB NOT NULL,
    seq INTEGER NOT NULL,
    feed BLOB NOT NULL,
    passages INTEGER NOT NULL,
    gone INTEGER NOT NULL,
    since INTEGER NOT NULL,
    due INTEGER NOT NULL, -- while it has a lease, when that ends
    step INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    lease BLOB,
    PRIMARY KEY (scope, seq, feed)
) WITHOUT ROWID;

CREATE INDEX outbox_by_due ON outbox (feed, gone, due) WHERE passages > 0;
CREATE INDEX outbox_owed ON outbox (feed, org, since) WHERE gone AND step < 2;
CREATE INDEX outbox_filling ON outbox (feed) WHERE since = 0 AND NOT gone;
