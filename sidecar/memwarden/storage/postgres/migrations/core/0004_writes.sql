-- The errors that the sidecar knows: MW409, another writer came first; MW412, another embedding
-- model; MW429, a scope is full.

CREATE FUNCTION posting(seq bigint, frequency integer, term_count integer) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN int8send((seq << 24) | (frequency << 16) | term_count);

CREATE FUNCTION open_block() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 9223372036854775807;

CREATE FUNCTION check_model(model text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF model IS DISTINCT FROM (SELECT s.value FROM settings s WHERE s.name = 'model') THEN
        RAISE 'the embedding model has changed' USING ERRCODE = 'MW412';
    END IF;
END $$;

-- Writers of vectors share this lock, and a change of model takes it alone.
CREATE FUNCTION model_lock() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN 7882826992158143332;

CREATE FUNCTION lock_scope(given scopes) RETURNS scopes
LANGUAGE plpgsql AS $$
DECLARE
    s scopes;
BEGIN
    FOR attempt IN 1 .. 3 LOOP
        SELECT * INTO s FROM scopes WHERE org = given.org AND id = given.id FOR UPDATE;
        IF FOUND THEN
            RETURN s;
        END IF;
        INSERT INTO scopes (org, id, memory, tier, client, user_name, agent, name, clock)
        VALUES (
            given.org, given.id, given.memory, given.tier, given.client, given.user_name,
            given.agent, given.name,
            coalesce((SELECT o.clock_floor FROM orgs o WHERE o.org = given.org), 0)
        ) ON CONFLICT DO NOTHING;
    END LOOP;
    RAISE 'the scope is out of reach' USING ERRCODE = 'insufficient_privilege';
END $$;

CREATE FUNCTION tick(s scopes, latest bigint DEFAULT 0) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    version bigint;
BEGIN
    UPDATE scopes SET clock = greatest(clock, latest) + 1 WHERE org = s.org AND id = s.id
    RETURNING clock INTO version;
    RETURN version;
END $$;

-- Removes an item with its postings and vectors. Its scope is locked, and is `s` as it was then.
-- One that is `replaced` is about to be written anew.
CREATE FUNCTION forget(s scopes, item_seq bigint, now bigint, replaced boolean DEFAULT false)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    gone record;
    t record;
    block record;
    start integer;
BEGIN
    DELETE FROM items WHERE org = s.org AND scope = s.id AND seq = item_seq
    RETURNING id, watched, terms, term_count, passage_count INTO STRICT gone;
    IF gone.watched AND NOT replaced THEN
        INSERT INTO removals VALUES (s.org, s.id, tick(s), gone.id, now);
    END IF;
    IF gone.passage_count > 0 THEN
        PERFORM enqueue(s, item_seq, gone.passage_count, true, now);
    END IF;
    IF item_seq > s.clock THEN
        RETURN; -- written in this transaction, so not yet posted or counted
    END IF;
    FOR t IN SELECT lexeme, posting(item_seq, positions[1], gone.term_count) AS entry
             FROM unnest(gone.terms) LOOP
        SELECT p.last, p.entries INTO block FROM postings p
        WHERE p.org = s.org AND p.scope = s.id AND p.term = t.lexeme AND p.last >= item_seq
        ORDER BY p.last LIMIT 1;
        start := position(t.entry IN block.entries);
        IF start % 8 <> 1 THEN -- the same bytes, by chance, across two postings
            SELECT n INTO start FROM generate_series(1, length(block.entries), 8) n
            WHERE substring(block.entries FROM n FOR 8) = t.entry;
        END IF;
        CONTINUE WHEN start IS NULL;
        IF length(block.entries) = 8 THEN
            DELETE FROM postings
            WHERE org = s.org AND scope = s.id AND term = t.lexeme AND last = block.last;
        ELSE
            UPDATE postings SET entries = overlay(entries PLACING '' FROM start FOR 8)
            WHERE org = s.org AND scope = s.id AND term = t.lexeme AND last = block.last;
        END IF;
    END LOOP;
    UPDATE scopes SET item_count = item_count - 1, term_count = term_count - gone.term_count,
        passage_count = passage_count - gone.passage_count
    WHERE org = s.org AND id = s.id;
END $$;

-- Posts and counts the items written since the scope was locked, and brings its clock up to them.
CREATE FUNCTION post(s scopes, new_clock bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    filled text[];
BEGIN
    WITH appended AS (
        INSERT INTO postings AS p (org, scope, term, last, entries)
        SELECT s.org, s.id, t.lexeme, open_block(),
            string_agg(posting(i.seq, t.positions[1], i.term_count), '')
        FROM items i, unnest(i.terms) t
        WHERE i.org = s.org AND i.scope = s.id AND i.seq > s.clock
        GROUP BY t.lexeme
        ON CONFLICT (org, scope, term, last) DO UPDATE SET entries = p.entries || excluded.entries
        RETURNING p.term, length(p.entries) AS size
    )
    SELECT array_agg(term) INTO filled FROM appended WHERE size >= 1920;
    IF filled IS NOT NULL THEN
        UPDATE postings SET last = new_clock
        WHERE org = s.org AND scope = s.id AND term = ANY (filled) AND last = open_block();
    END IF;
    UPDATE scopes c SET clock = greatest(c.clock, new_clock),
    (item_count, term_count, passage_count) = (
        SELECT c.item_count + count(*), c.term_count + coalesce(sum(i.term_count), 0),
            c.passage_count + coalesce(sum(i.passage_count), 0)
        FROM items i WHERE i.org = s.org AND i.scope = s.id AND i.seq > s.clock
    )
    WHERE c.org = s.org AND c.id = s.id;
END $$;

-- Frees a new item's key and fingerprint of expired holders. A live holder is a conflict.
CREATE FUNCTION make_room(s scopes, new items, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    holder record;
BEGIN
    FOR holder IN
        SELECT seq, expire_time FROM items
        WHERE org = s.org AND scope = s.id AND key = new.key AND key <> '' AND new.key <> ''
        UNION
        SELECT seq, expire_time FROM items
        WHERE org = s.org AND scope = s.id AND fingerprint = new.fingerprint AND fingerprint <> ''
            AND new.fingerprint <> ''
    LOOP
        IF holder.expire_time IS NULL OR holder.expire_time > now THEN
            RAISE 'taken' USING ERRCODE = 'MW409';
        END IF;
        PERFORM forget(s, holder.seq, now);
    END LOOP;
END $$;

-- Brings a scope that has gained `added` items back to `most`. Returns the ids that it evicted.
CREATE FUNCTION keep_within(locked scopes, most bigint, evicts boolean, added integer, now bigint)
RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    s scopes;
    old record;
    excess bigint;
    evicted uuid[] := '{}';
BEGIN
    SELECT * INTO s FROM scopes WHERE org = locked.org AND id = locked.id;
    excess := s.item_count - most;
    -- Few items are ever expired and unswept, so the cast steers the plan to their index.
    FOR old IN SELECT seq FROM items WHERE expire_time <= now AND scope::text = s.id::text
               LIMIT greatest(excess, 0) LOOP
        PERFORM forget(s, old.seq, now);
        excess := excess - 1;
    END LOOP;
    IF excess > 0 AND NOT evicts THEN
        RAISE 'full' USING ERRCODE = 'MW429', DETAIL = s.id || ' ' || greatest(added - excess, 0);
    END IF;
    FOR old IN SELECT seq, id FROM items WHERE org = s.org AND scope = s.id AND term_count >= 0
               ORDER BY create_time, id LIMIT greatest(excess, 0) LOOP
        PERFORM forget(s, old.seq, now);
        evicted := evicted || old.id;
    END LOOP;
    RETURN evicted;
END $$;

CREATE FUNCTION apply_change(
    s scopes, change jsonb, new_version bigint, now bigint, vectors text[]
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    new items := jsonb_populate_record(NULL::items, change->'row');
    expected bigint := change->>'expected';
    old record;
BEGIN
    IF expected IS DISTINCT FROM 0 THEN
        SELECT scope, seq, version INTO old FROM items
        WHERE org = s.org AND id = new.id AND version > 0;
        IF NOT FOUND OR old.scope <> s.id OR old.version <> expected THEN
            RAISE 'changed' USING ERRCODE = 'MW409';
        END IF;
        IF change->'remove' = 'false' AND new.terms IS NULL THEN
            UPDATE items SET version = new_version, content = new.content, facets = new.facets,
                origin = new.origin, author_org = new.author_org, author_client = new.author_client,
                author_user = new.author_user, author_agent = new.author_agent, pii = new.pii,
                update_time = new.update_time, expire_time = new.expire_time,
                session_id = new.session_id, fingerprint = new.fingerprint, watched = new.watched,
                lineage = new.lineage
            WHERE org = s.org AND scope = s.id AND seq = old.seq;
            RETURN;
        END IF;
        IF change->'remove' = 'true' THEN
            PERFORM forget(s, old.seq, now);
            RETURN;
        END IF;
        PERFORM forget(s, old.seq, now, replaced => true);
    END IF;
    PERFORM make_room(s, new, now);
    new.org := s.org;
    new.scope := s.id;
    new.seq := new_version;
    new.version := new_version;
    INSERT INTO items VALUES (new.*);
    IF new.passage_count > 0 THEN
        PERFORM add_vectors(s.org, s.id, new.seq, vectors);
        PERFORM enqueue(s, new.seq, new.passage_count, false, now);
    END IF;
END $$;

CREATE FUNCTION append_audit(records jsonb) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    INSERT INTO audit SELECT * FROM jsonb_populate_recordset(NULL::audit, records)
    ON CONFLICT DO NOTHING;
END $$;

-- One whole commit. `work` lists scopes in the order of their ids, so that writers can't deadlock,
-- each with its changes. `vectors` holds all their passages in that order, and the versions are
-- returned in it.
CREATE FUNCTION write(
    who jsonb, now bigint, model text, work jsonb, vectors text[], records jsonb, receipt jsonb,
    max_items bigint, evicts boolean
) RETURNS bigint[]
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    part jsonb;
    change jsonb;
    s scopes;
    latest bigint;
    versions bigint[] := '{}';
    used integer := 0;
    passages integer;
    added integer;
    evicted uuid[] := '{}';
BEGIN
    PERFORM set_config('memwarden.caller', who::text, true);
    IF model IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock_shared(model_lock());
        PERFORM check_model(model);
    END IF;
    IF receipt IS NOT NULL THEN
        INSERT INTO receipts AS r SELECT * FROM jsonb_populate_record(NULL::receipts, receipt)
        ON CONFLICT (org, id) DO UPDATE
        SET digest = excluded.digest, outcomes = excluded.outcomes, expire_time = excluded.expire_time
        WHERE r.expire_time <= now;
        IF NOT FOUND THEN
            RAISE 'repeated' USING ERRCODE = 'MW409';
        END IF;
    END IF;
    -- Array subscripts are slow on a packed array of text, and quick once it has been assigned to.
    vectors[cardinality(vectors) + 1] := '';
    FOR part IN SELECT jsonb_array_elements(work) LOOP
        s := lock_scope(jsonb_populate_record(NULL::scopes, part->'scope'));
        PERFORM set_config('memwarden.scopes', ARRAY[s.id]::text, true);
        added := 0;
        latest := s.clock;
        FOR change IN SELECT jsonb_array_elements(part->'changes') LOOP
            IF s.card_clock > (change->>'since')::bigint THEN
                RAISE 'overtaken' USING ERRCODE = 'MW409';
            END IF;
            IF change->'expected' = '0' AND change->'row'->'watched' = 'false' THEN
                latest := latest + 1; -- no removal will be recorded, so the row can wait for `post`
            ELSE
                latest := tick(s, latest);
            END IF;
            IF change->'card' = 'true' THEN
                UPDATE scopes c SET card_clock = latest WHERE c.org = s.org AND c.id = s.id;
            END IF;
            added := added + (change->'expected' = '0')::integer;
            passages := coalesce((change->'row'->'passage_count')::integer, 0);
            PERFORM apply_change(s, change, latest, now, vectors[used + 1 : used + passages]);
            used := used + passages;
            versions := versions || latest;
        END LOOP;
        PERFORM post(s, latest);
        IF max_items IS NOT NULL AND added > 0 THEN
            evicted := evicted || keep_within(s, max_items, evicts, added, now);
        END IF;
    END LOOP;
    IF evicted <> '{}' THEN
        records := jsonb_set(records, '{-1, details, evicted}', to_jsonb(evicted));
    END IF;
    PERFORM append_audit(records);
    RETURN versions;
END $$;
