-- The second wall. A transaction declares the verified caller, and the policy on `scopes` works
-- out that caller's reach from the claims, without trusting the sidecar's own answer. The other
-- tables then show only the scopes that passed. With no caller declared, nothing is visible.

CREATE FUNCTION caller() RETURNS jsonb
LANGUAGE sql STABLE
RETURN nullif(current_setting('memwarden.caller', true), '')::jsonb;

CREATE FUNCTION granted_scopes() RETURNS uuid[]
LANGUAGE sql STABLE
RETURN nullif(current_setting('memwarden.scopes', true), '')::uuid[];

-- Upkeep and reading the audit log span all orgs, and an erasure goes past its caller's reach.
CREATE FUNCTION is_operator() RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(current_setting('memwarden.operator', true) = 'on', false);

CREATE FUNCTION is_sealer() RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(current_setting('memwarden.sealer', true) = 'on', false);

CREATE FUNCTION reaches(s scopes, who jsonb) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    in_person boolean := who->>'user' <> '' AND who->>'agent' = '' AND who->'subagent' = 'false';
    org_admin boolean := in_person AND who->'roles' ? 'org-admin';
    same_client boolean := s.client = who->>'client';
    holder text := coalesce(nullif(who->>'owner_agent', ''), who->>'agent');
BEGIN
    IF s.memory <> who->>'memory' OR (s.tier <> 'system' AND s.org <> who->>'org') THEN
        RETURN false;
    END IF;
    RETURN CASE s.tier
        WHEN 'execution' THEN same_client AND s.user_name = who->>'user' AND s.agent = holder
            AND s.name = who->>'execution_id'
        WHEN 'instance' THEN same_client AND s.agent = who->>'agent' AND s.name = who->>'instance'
        WHEN 'personal' THEN same_client AND s.user_name = who->>'user'
        WHEN 'client' THEN same_client OR org_admin OR who->'roles' ? 'staff'
        WHEN 'worker' THEN org_admin OR (who->>'agent' <> '' AND s.agent = holder)
        WHEN 'team' THEN org_admin OR who->'teams' ? s.name
            OR (in_person AND who->'roles' ? ('team-admin:' || s.name))
        WHEN 'org' THEN true
        WHEN 'system' THEN s.org = ''
    END;
END $$;

-- Declares the caller for this transaction. Returns those of the wanted scopes that exist and are
-- within reach, and opens them.
CREATE FUNCTION enter(who jsonb, wanted uuid[]) RETURNS scopes[]
LANGUAGE plpgsql AS $$
DECLARE
    reached scopes[];
    ids uuid[];
BEGIN
    PERFORM set_config('memwarden.caller', who::text, true);
    SELECT coalesce(array_agg(s), '{}'), coalesce(array_agg(s.id), '{}') INTO reached, ids
    FROM scopes s
    WHERE s.org = ANY (ARRAY[who->>'org', '']) AND s.id = ANY (wanted);
    PERFORM set_config('memwarden.scopes', ids::text, true);
    RETURN reached;
END $$;

ALTER TABLE orgs ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE scopes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE postings ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE receipts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE removals ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE root_keys ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE erasures ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE audit ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE audit_heads ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;

-- A subquery is evaluated once for the statement, where a bare call would be for each row.
CREATE POLICY wall ON orgs USING (org IN (caller()->>'org', '') OR is_operator());
CREATE POLICY wall ON scopes USING (is_operator() OR reaches(scopes, (SELECT caller())));
CREATE POLICY wall ON items
USING (scope = ANY ((SELECT granted_scopes())::uuid[]) OR (SELECT is_operator()));
CREATE POLICY wall ON postings
USING (scope = ANY ((SELECT granted_scopes())::uuid[]) OR (SELECT is_operator()));
CREATE POLICY wall ON removals
USING (scope = ANY ((SELECT granted_scopes())::uuid[]) OR (SELECT is_operator()));
CREATE POLICY wall ON root_keys USING (is_operator());
CREATE POLICY wall ON erasures USING (is_operator());
CREATE POLICY wall ON receipts USING (org = caller()->>'org' OR is_operator());

-- Calls only append to the audit log. The sealer links a record once, and retires linked ones.
-- Nobody has the right to change what a record says, the table's owner included.
CREATE POLICY append ON audit FOR INSERT WITH CHECK (number IS NULL OR is_sealer());
CREATE POLICY wall ON audit FOR SELECT USING ((SELECT is_operator()));
CREATE POLICY link ON audit FOR UPDATE
USING ((SELECT is_sealer()) AND number IS NULL) WITH CHECK (true);
CREATE POLICY retire ON audit FOR DELETE USING ((SELECT is_sealer()) AND number IS NOT NULL);
REVOKE UPDATE, TRUNCATE ON audit FROM CURRENT_USER;
GRANT UPDATE (number, previous, link) ON audit TO CURRENT_USER;

CREATE POLICY wall ON audit_heads FOR SELECT USING (is_operator());
CREATE POLICY begin_chain ON audit_heads FOR INSERT WITH CHECK (is_sealer());
CREATE POLICY advance ON audit_heads FOR UPDATE USING (is_sealer());
