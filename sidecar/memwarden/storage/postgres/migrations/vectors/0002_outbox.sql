-- Leases a feed's entries that have been due longest, with about `points` passages in all.
CREATE FUNCTION take_entries(
    feed_id uuid, now bigint, new_lease uuid, until bigint, points integer, are_gone boolean
) RETURNS TABLE (entry outbox, embeddings bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM set_config('memwarden.operator', 'on', true);
    PERFORM pg_advisory_xact_lock_shared(feeds_lock());
    IF NOT EXISTS (SELECT FROM feeds WHERE id = feed_id AND stage <> 'retired') THEN
        RETURN;
    END IF;
    RETURN QUERY WITH waiting AS (
        SELECT o.ctid AS place, o.passages FROM outbox o
        WHERE o.feed = feed_id AND o.gone = are_gone AND o.due <= now AND o.passages > 0
        ORDER BY o.due LIMIT points FOR UPDATE SKIP LOCKED
    ), counted AS (
        SELECT w.*, sum(w.passages) OVER (ROWS UNBOUNDED PRECEDING) - w.passages AS ahead
        FROM waiting w
    )
    UPDATE outbox o SET lease = new_lease, due = until
    WHERE o.ctid = ANY (ARRAY(SELECT c.place FROM counted c WHERE c.ahead < points))
    RETURNING o, (
        SELECT string_agg(halfvec_send(v.embedding), '' ORDER BY v.passage) FROM vectors v
        WHERE o.step = 0 AND v.org = o.org AND v.scope = o.scope AND v.seq = o.seq
    );
END $$;

-- As `nearest`, among the offered items and those with an entry, and with their passages.
CREATE FUNCTION nearest_offered(
    who jsonb, now bigint, wanted uuid[], test jsonpath, vars jsonb, model text, query_text text,
    depth integer, feed_id uuid, places integer[], seqs bigint[]
) RETURNS TABLE (item found, embeddings bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    query halfvec := query_text::halfvec;
    s scopes;
    here integer;
BEGIN
    PERFORM check_settled(model);
    IF NOT EXISTS (SELECT FROM feeds WHERE id = feed_id AND stage = 'filled') THEN
        RAISE 'retired' USING ERRCODE = 'MW409';
    END IF;
    FOREACH s IN ARRAY enter(who, wanted) LOOP
        here := array_position(wanted, s.id) - 1;
        RETURN QUERY SELECT b.f, (
            SELECT string_agg(halfvec_send(v.embedding), '') FROM vectors v
            WHERE v.org = s.org AND v.scope = s.id AND v.seq = b.seq
        ) FROM (
            SELECT f::found AS f, c.seq FROM (
                SELECT n.seq, v.similarity FROM (
                    SELECT n.seq FROM unnest(places, seqs) n(place, seq) WHERE n.place = here
                    UNION
                    SELECT o.seq FROM outbox o
                    WHERE o.org = s.org AND o.scope = s.id AND o.feed = feed_id AND NOT o.gone
                ) n, LATERAL (
                    SELECT -min(v.embedding <#> query) AS similarity FROM vectors v
                    WHERE v.org = s.org AND v.scope = s.id AND v.seq = n.seq
                ) v
                WHERE v.similarity IS NOT NULL ORDER BY 2 DESC, 1 DESC
            ) c, LATERAL (
                SELECT f.* FROM items i, as_found(i, here, c.similarity) f
                WHERE i.org = s.org AND i.scope = s.id AND i.seq = c.seq
                    AND passes(i, now, test, vars)
                OFFSET 0
            ) f
            ORDER BY c.similarity DESC, c.seq DESC LIMIT depth
        ) b;
    END LOOP;
END $$;
