-- As on PostgreSQL.

CREATE TABLE repositories (
    id BLOB PRIMARY KEY,
    memory TEXT NOT NULL,
    org TEXT NOT NULL,
    tier TEXT NOT NULL,
    client TEXT NOT NULL,
    user_name TEXT NOT NULL,
    agent TEXT NOT NULL,
    name TEXT NOT NULL,
    epoch TEXT NOT NULL,
    packs INTEGER NOT NULL,
    size INTEGER NOT NULL,
    sealed INTEGER NOT NULL
) WITHOUT ROWID;

CREATE INDEX repositories_by_org ON repositories (org, tier, client);

CREATE TABLE packs (
    scope BLOB NOT NULL,
    number INTEGER NOT NULL,
    epoch TEXT NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (scope, number)
);
