-- The last manifest of each Memory that may hold items, for each store that it was served in.
-- Sidecars with different manifests can share a home database, so a Memory can have several rows.
CREATE TABLE memories (
    digest text PRIMARY KEY, -- of the manifest and the store
    memory text NOT NULL,
    manifest text NOT NULL, -- JSON
    built_in boolean NOT NULL,
    changed boolean NOT NULL, -- its items may be from another type, other tiers or other orgs
    backend_type text NOT NULL, -- this and the secret are empty for the home database
    backend_secret text NOT NULL, -- its name, never its value
    database_id text NOT NULL,
    added timestamptz NOT NULL DEFAULT now()
);

-- Which running sidecars serve each of those. Only a row without a lease is ever forgotten.
CREATE TABLE memory_leases (
    digest text NOT NULL,
    sidecar text NOT NULL,
    expire_time timestamptz NOT NULL,
    PRIMARY KEY (digest, sidecar)
) WITH (fillfactor = 50);

CREATE INDEX memory_leases_by_sidecar ON memory_leases (sidecar);

-- Backends whose Memories are forgotten, but which still hold audit records.
CREATE TABLE audit_backends (
    backend_type text NOT NULL,
    backend_secret text NOT NULL,
    database_id text NOT NULL,
    PRIMARY KEY (backend_type, backend_secret, database_id)
);

ALTER TABLE memories ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE memory_leases ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE audit_backends ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;

CREATE POLICY wall ON memories USING ((SELECT is_operator()));
CREATE POLICY wall ON memory_leases USING ((SELECT is_operator()));
CREATE POLICY wall ON audit_backends USING ((SELECT is_operator()));
