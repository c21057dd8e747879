-- Deleting costs what storing does, and every eviction and expiry is audited.
-- A further error that the sidecar knows: MW428, the write needs a transaction of several
-- statements, in which the sidecar can add the audit records of what it deletes.

CREATE FUNCTION without_posting(entries bytea, entry bytea) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    start integer := position(entry IN entries);
BEGIN
    IF start % 8 <> 1 THEN -- the same bytes, by chance, across two postings
        SELECT n INTO start FROM generate_series(1, length(entries), 8) n
        WHERE substring(entries FROM n FOR 8) = entry;
    END IF;
    RETURN coalesce(overlay(entries PLACING '' FROM start FOR 8), entries);
END $$;

-- Removes an item with its postings and vectors. Its scope is locked, and is `s` as it was then.
-- One that is `replaced` is about to be written anew.
CREATE OR REPLACE FUNCTION forget(
    s scopes, item_seq bigint, now bigint, replaced boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    gone record;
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
    -- The INSERT only ever updates. An UPDATE would need a join, whose plan can be quadratic.
    WITH blocks AS MATERIALIZED (
        SELECT b.ctid AS place, b.term, b.last, CASE WHEN b.entries = t.entry THEN ''::bytea
            ELSE without_posting(b.entries, t.entry) END AS rest
        FROM (
            SELECT lexeme, posting(item_seq, positions[1], gone.term_count) AS entry
            FROM unnest(gone.terms)
        ) t, LATERAL (
            SELECT p.ctid, p.term, p.last, p.entries FROM postings p
            WHERE p.org = s.org AND p.scope = s.id AND p.term = t.lexeme AND p.last >= item_seq
            ORDER BY p.last LIMIT 1
        ) b
    ), emptied AS (
        DELETE FROM postings WHERE ctid = ANY (ARRAY(SELECT place FROM blocks WHERE rest = ''))
    )
    INSERT INTO postings (org, scope, term, last, entries)
    SELECT s.org, s.id, b.term, b.last, b.rest FROM blocks b WHERE b.rest <> ''
    ON CONFLICT (org, scope, term, last) DO UPDATE SET entries = excluded.entries;
    UPDATE scopes SET item_count = item_count - 1, term_count = term_count - gone.term_count,
        passage_count = passage_count - gone.passage_count
    WHERE org = s.org AND id = s.id;
END $$;

-- Removes an item to make room for a write, and adds it to the JSON array in `memwarden.deleted`.
-- The sidecar sets that, for the transaction, when it will read it and write the audit records.
CREATE FUNCTION displace(s scopes, item_seq bigint, item_id uuid, cause text, now bigint)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    deleted jsonb := nullif(current_setting('memwarden.deleted', true), '');
BEGIN
    IF deleted IS NULL THEN
        RAISE 'to be repeated in a transaction' USING ERRCODE = 'MW428';
    END IF;
    deleted := deleted || jsonb_build_array(jsonb_build_array(cause, s.id, item_id));
    PERFORM set_config('memwarden.deleted', deleted::text, true);
    PERFORM forget(s, item_seq, now);
END $$;

-- Frees a new item's key and fingerprint of expired holders. A live holder is a conflict.
CREATE OR REPLACE FUNCTION make_room(s scopes, new items, now bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    holder record;
BEGIN
    FOR holder IN
        SELECT seq, id, expire_time FROM items
        WHERE org = s.org AND scope = s.id AND key = new.key AND key <> '' AND new.key <> ''
        UNION
        SELECT seq, id, expire_time FROM items
        WHERE org = s.org AND scope = s.id AND fingerprint = new.fingerprint AND fingerprint <> ''
            AND new.fingerprint <> ''
    LOOP
        IF holder.expire_time IS NULL OR holder.expire_time > now THEN
            RAISE 'taken' USING ERRCODE = 'MW409';
        END IF;
        PERFORM displace(s, holder.seq, holder.id, 'expire', now);
    END LOOP;
END $$;

-- Makes room for the `added` items in a scope that may hold `most`: expired items go first, and
-- then the oldest. Returns no ids, since `write` would add them to a record that is already sealed.
CREATE OR REPLACE FUNCTION keep_within(
    locked scopes, most bigint, evicts boolean, added integer, now bigint
) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    s scopes;
    old record;
    excess bigint;
BEGIN
    SELECT * INTO s FROM scopes WHERE org = locked.org AND id = locked.id;
    excess := greatest(s.item_count - most, 0);
    IF evicts THEN
        excess := least(excess, added);
    END IF;
    -- Few items are ever expired and unswept, so the cast steers the plan to their index.
    FOR old IN SELECT seq, id FROM items WHERE expire_time <= now AND scope::text = s.id::text
               LIMIT excess LOOP
        PERFORM displace(s, old.seq, old.id, 'expire', now);
        excess := excess - 1;
    END LOOP;
    IF excess > 0 AND NOT evicts THEN
        RAISE 'full' USING ERRCODE = 'MW429', DETAIL = s.id || ' ' || greatest(added - excess, 0);
    END IF;
    FOR old IN SELECT seq, id FROM items WHERE org = s.org AND scope = s.id AND term_count >= 0
               ORDER BY create_time, id LIMIT excess LOOP
        PERFORM displace(s, old.seq, old.id, 'evict', now);
    END LOOP;
    RETURN '{}';
END $$;

DROP FUNCTION sweep(bigint, bigint, integer);

-- Each org's first `most` expired items, the earliest first.
CREATE FUNCTION expired_items(now bigint, most integer)
RETURNS TABLE (seq bigint, term_count integer, home scopes)
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM set_config('memwarden.operator', 'on', true);
    RETURN QUERY WITH expired AS MATERIALIZED (
        SELECT i.org, i.scope, i.seq, i.term_count, i.expire_time FROM items i
        WHERE i.expire_time <= now
    )
    SELECT e.seq, e.term_count, h.s FROM (
        SELECT x.*, row_number() OVER (PARTITION BY x.org ORDER BY x.expire_time) AS turn
        FROM expired x
    ) e, LATERAL (SELECT s FROM scopes s WHERE s.org = e.org AND s.id = e.scope OFFSET 0) h
    WHERE e.turn <= most ORDER BY e.turn;
END $$;

-- Deletes those of one scope's items that are still there and expired, and returns their ids.
CREATE FUNCTION expire(scope_org text, scope_id uuid, seqs bigint[], now bigint) RETURNS text[]
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '1s' AS $$
DECLARE
    s scopes;
    item_seq bigint;
    item record;
    ids text[] := '{}';
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended('sweep ' || scope_id, 0)) THEN
        RETURN ids; -- another sidecar is at it
    END IF;
    PERFORM set_config('memwarden.operator', 'on', true);
    SELECT * INTO s FROM scopes WHERE org = scope_org AND id = scope_id FOR UPDATE;
    FOREACH item_seq IN ARRAY seqs LOOP
        SELECT id, expire_time INTO item FROM items
        WHERE org = s.org AND scope = s.id AND seq = item_seq;
        IF item.expire_time <= now THEN
            PERFORM forget(s, item_seq, now);
            ids := ids || item.id::text;
        END IF;
    END LOOP;
    PERFORM drop_if_empty(s);
    RETURN ids;
EXCEPTION WHEN lock_not_available THEN
    RETURN '{}'; -- a long write has the scope, and other scopes are waiting
END $$;

-- Deletes up to `most` each of old receipts and removals, and returns how many that was in all.
CREATE FUNCTION sweep_receipts_and_removals(now bigint, removals_before bigint, most integer)
RETURNS integer
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    due record;
    s scopes;
    swept integer;
BEGIN
    IF NOT pg_try_advisory_xact_lock(model_lock() + 1) THEN
        RETURN 0; -- another sidecar is at it
    END IF;
    PERFORM set_config('memwarden.operator', 'on', true);
    DELETE FROM receipts WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM receipts WHERE expire_time <= now ORDER BY expire_time LIMIT most
        FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS swept = ROW_COUNT;
    FOR due IN
        WITH gone AS (
            DELETE FROM removals WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM removals WHERE time <= removals_before ORDER BY time LIMIT most
            )) RETURNING org, scope
        )
        SELECT org, scope, count(*) FROM gone GROUP BY org, scope
    LOOP
        swept := swept + due.count;
        SELECT * INTO s FROM scopes WHERE org = due.org AND id = due.scope FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            PERFORM drop_if_empty(s);
        END IF;
    END LOOP;
    RETURN swept;
END $$;
