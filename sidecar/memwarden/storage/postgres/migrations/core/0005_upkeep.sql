-- Removes a locked scope's row if nothing is left in it. One with an HNSW index stays, since
-- dropping the index is no job for a transaction.
CREATE FUNCTION drop_if_empty(s scopes) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    WITH gone AS (
        DELETE FROM scopes WHERE org = s.org AND id = s.id AND item_count = 0 AND NOT has_hnsw
            AND NOT EXISTS (SELECT FROM removals r WHERE r.org = s.org AND r.scope = s.id)
        RETURNING org, clock
    )
    INSERT INTO orgs AS o SELECT org, clock FROM gone
    ON CONFLICT (org) DO UPDATE SET clock_floor = greatest(o.clock_floor, excluded.clock_floor);
END $$;

CREATE FUNCTION sweep(now bigint, removals_before bigint, most integer) RETURNS integer
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    due record;
    s scopes;
    item_seq bigint;
    swept integer := 0;
    receipts_swept integer;
    removals_swept integer := 0;
BEGIN
    IF NOT pg_try_advisory_xact_lock(model_lock() + 1) THEN
        RETURN 0; -- another sidecar is at it
    END IF;
    PERFORM set_config('memwarden.operator', 'on', true);
    FOR due IN
        SELECT e.org, e.scope, array_agg(e.seq) AS seqs FROM (
            SELECT org, scope, seq FROM items WHERE expire_time <= now ORDER BY expire_time LIMIT most
        ) e GROUP BY e.org, e.scope ORDER BY e.scope
    LOOP
        SELECT * INTO s FROM scopes WHERE org = due.org AND id = due.scope FOR UPDATE;
        CONTINUE WHEN NOT FOUND;
        FOREACH item_seq IN ARRAY due.seqs LOOP
            -- Its life may have been lengthened while we waited for the lock.
            IF (SELECT expire_time FROM items WHERE org = s.org AND scope = s.id AND seq = item_seq)
                <= now
            THEN
                PERFORM forget(s, item_seq, now);
                swept := swept + 1;
            END IF;
        END LOOP;
        PERFORM drop_if_empty(s);
    END LOOP;
    DELETE FROM receipts WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM receipts WHERE expire_time <= now ORDER BY expire_time LIMIT most
        FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS receipts_swept = ROW_COUNT;
    FOR due IN
        WITH gone AS (
            DELETE FROM removals WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM removals WHERE time <= removals_before ORDER BY time LIMIT most
            )) RETURNING org, scope
        )
        SELECT org, scope, count(*) FROM gone GROUP BY org, scope
    LOOP
        removals_swept := removals_swept + due.count;
        SELECT * INTO s FROM scopes WHERE org = due.org AND id = due.scope FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            PERFORM drop_if_empty(s);
        END IF;
    END LOOP;
    RETURN greatest(swept, receipts_swept, removals_swept);
END $$;

-- Gives an item the vectors of a new model, unless it has been written with that model meanwhile.
CREATE FUNCTION replace_vectors(
    item_org text, item_scope uuid, item_id uuid, new_model text, passages text[]
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    old record;
BEGIN
    PERFORM FROM scopes WHERE org = item_org AND id = item_scope FOR UPDATE;
    SELECT seq, passage_count, model INTO old FROM items
    WHERE org = item_org AND id = item_id AND version > 0;
    IF NOT FOUND OR old.model IS NULL OR old.model = new_model THEN
        RETURN;
    END IF;
    IF old.passage_count > 0 THEN
        DELETE FROM vectors WHERE org = item_org AND scope = item_scope AND seq = old.seq;
    END IF;
    IF cardinality(passages) > 0 THEN
        PERFORM add_vectors(item_org, item_scope, old.seq, passages);
    END IF;
    UPDATE items SET model = new_model, passage_count = cardinality(passages)
    WHERE org = item_org AND scope = item_scope AND seq = old.seq;
    UPDATE scopes SET passage_count = passage_count - old.passage_count + cardinality(passages)
    WHERE org = item_org AND id = item_scope;
END $$;
