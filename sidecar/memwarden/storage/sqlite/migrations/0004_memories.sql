-- As on PostgreSQL.

CREATE TABLE memories (
    digest TEXT PRIMARY KEY,
    memory TEXT NOT NULL,
    manifest TEXT NOT NULL,
    built_in INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    backend_type TEXT NOT NULL,
    backend_secret TEXT NOT NULL,
    database_id TEXT NOT NULL
);

CREATE TABLE memory_leases (
    digest TEXT NOT NULL,
    sidecar TEXT NOT NULL,
    expire_time INTEGER NOT NULL,
    PRIMARY KEY (digest, sidecar)
) WITHOUT ROWID;

CREATE TABLE audit_backends (
    backend_type TEXT NOT NULL,
    backend_secret TEXT NOT NULL,
    database_id TEXT NOT NULL,
    PRIMARY KEY (backend_type, backend_secret, database_id)
) WITHOUT ROWID;
