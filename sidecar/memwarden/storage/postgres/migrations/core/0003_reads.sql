-- The functions that the sidecar calls pin their plans: every statement has one right index, and
-- planning it again would cost more than running it. `place` is an index into `wanted`, from 0.

CREATE TYPE found AS (
    id text, key text, content text, fields text, origin text,
    author_org text, author_client text, author_user text, author_agent text, pii text,
    version bigint, create_time bigint, update_time bigint, expire_time bigint,
    session_id text, fingerprint text, sealed boolean, lineage text,
    place integer, seq bigint, score double precision
);

-- This and `passes` are inlined into their callers' plans.
CREATE FUNCTION as_found(i items, place integer, score double precision) RETURNS SETOF found
LANGUAGE sql STABLE AS $$
    SELECT i.id::text, i.key COLLATE "default", i.content, (i.facets->'values'->'fields')::text,
        i.origin, i.author_org, i.author_client, i.author_user, i.author_agent, i.pii,
        i.version, i.create_time, i.update_time, i.expire_time,
        i.session_id COLLATE "default", i.fingerprint COLLATE "default", i.sealed, i.lineage,
        place, i.seq, score
$$;

CREATE FUNCTION passes(i items, now bigint, test jsonpath, vars jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (i.expire_time IS NULL OR i.expire_time > now)
        AND (test IS NULL OR jsonb_path_match(i.facets, test, vars, true))
$$;

CREATE FUNCTION items_by_id(who jsonb, now bigint, ids uuid[])
RETURNS TABLE (item found, home scopes)
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    wanted uuid[];
    s scopes;
BEGIN
    -- Only where the items lie is read past the wall. Their scopes then have to pass it.
    PERFORM set_config('memwarden.operator', 'on', true);
    SELECT array_agg(i.scope) INTO wanted FROM items i
    WHERE i.org = ANY (ARRAY[who->>'org', '']) AND i.id = ANY (ids) AND i.version > 0;
    PERFORM set_config('memwarden.operator', '', true);
    FOREACH s IN ARRAY enter(who, wanted) LOOP
        RETURN QUERY SELECT f, s FROM items i, as_found(i, 0, 0) f
        WHERE i.org = s.org AND i.id = ANY (ids) AND i.version > 0 AND i.scope::text = s.id::text
            AND passes(i, now, NULL, NULL);
    END LOOP;
END $$;

-- Looks names[n] up in the scope at places[n], as a key or as a fingerprint.
CREATE FUNCTION items_by_name(
    who jsonb, now bigint, wanted uuid[], places integer[], names text[], fingerprints boolean
) RETURNS SETOF found
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    s scopes;
    here integer;
    asked text[];
BEGIN
    FOREACH s IN ARRAY enter(who, wanted) LOOP
        here := array_position(wanted, s.id) - 1;
        asked := ARRAY(SELECT n.name FROM unnest(places, names) n(place, name) WHERE n.place = here);
        IF fingerprints THEN
            RETURN QUERY SELECT f.* FROM items i, as_found(i, here, 0) f
            WHERE i.org = s.org AND i.scope = s.id AND i.fingerprint = ANY (asked)
                AND i.fingerprint <> '' AND passes(i, now, NULL, NULL);
        ELSE
            RETURN QUERY SELECT f.* FROM items i, as_found(i, here, 0) f
            WHERE i.org = s.org AND i.scope = s.id AND i.key = ANY (asked)
                AND i.key <> '' AND passes(i, now, NULL, NULL);
        END IF;
    END LOOP;
END $$;

-- Each scope's next `size` items past a position. The caller merges the scopes.
CREATE FUNCTION page(
    who jsonb, now bigint, wanted uuid[], test jsonpath, vars jsonb,
    oldest_first boolean, past_time bigint, past_id uuid, session text, size integer
) RETURNS SETOF found
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    s scopes;
    query text := format(
        'SELECT f.* FROM items i, as_found(i, $3, 0) f
        WHERE i.org = $1 AND i.scope = $2 AND %1$s AND (i.create_time, i.id) %2$s ($4, $5)
            AND passes(i, $6, $7, $8)
        ORDER BY i.create_time %3$s, i.id %3$s LIMIT $9',
        CASE WHEN session IS NULL THEN 'i.term_count >= 0'
            ELSE 'i.session_id = $10 AND i.passage_count >= 0' END,
        CASE WHEN oldest_first THEN '>' ELSE '<' END,
        CASE WHEN oldest_first THEN 'ASC' ELSE 'DESC' END
    );
BEGIN
    FOREACH s IN ARRAY enter(who, wanted) LOOP
        RETURN QUERY EXECUTE query USING s.org, s.id, array_position(wanted, s.id) - 1,
            past_time, past_id, now, test, vars, size, session;
    END LOOP;
END $$;

-- The model of all the stored vectors, or NULL while that is changing.
CREATE FUNCTION settled_model() RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT min(s.value) FROM settings s WHERE s.name IN ('model', 'moving_from')
        HAVING count(*) = 1
    );
END $$;

-- `asked` holds as many terms for each scope, and `pasts` the key of each term's last block that
-- the sidecar has kept. Those blocks are left out if the scope's churn and the era are as it knew
-- them. The era changes with a restart, a failover, a restore or a change of model: the
-- table's path names its database and its file, and `xmin` is new whenever a row is written.
CREATE FUNCTION postings_of(
    who jsonb, wanted uuid[], known_era text, churns bigint[], asked text[], pasts bigint[]
) RETURNS TABLE (
    place integer, clock bigint, item_count bigint, term_count bigint, passage_count bigint,
    confirmed boolean, terms text[], lasts bigint[], blocks bytea[], model text, era text
)
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    width integer := cardinality(asked) / greatest(cardinality(wanted), 1);
    s scopes;
BEGIN
    model := settled_model();
    era := concat_ws(
        ' ', date_part('epoch', pg_postmaster_start_time()), pg_relation_filepath('scopes'),
        (SELECT m.xmin FROM settings m WHERE m.name = 'model')
    );
    -- Array subscripts are slow on a packed array of text, and quick once it has been assigned to.
    asked[cardinality(asked) + 1] := '';
    FOREACH s IN ARRAY enter(who, wanted) LOOP
        place := array_position(wanted, s.id) - 1;
        confirmed := era = known_era AND churns[place + 1] = s.clock - s.item_count;
        RETURN QUERY
        SELECT place, s.clock, s.item_count, s.term_count, s.passage_count, confirmed,
            coalesce(array_agg(p.term COLLATE "default"), '{}'), coalesce(array_agg(p.last), '{}'),
            coalesce(array_agg(p.entries), '{}'), model, era
        FROM generate_series(place * width + 1, (place + 1) * width) n, LATERAL (
            SELECT p.term, p.last, p.entries FROM postings p
            WHERE p.org = s.org AND p.scope = s.id AND p.term = asked[n] COLLATE "C"
                AND p.last > CASE WHEN confirmed THEN pasts[n] ELSE -1 END
            OFFSET 0
        ) p;
    END LOOP;
END $$;

-- Loads ranked candidates. They come in runs, one for each tier, that end at `ends`; of each run
-- the first `needs` that pass are returned, in order.
CREATE FUNCTION items_by_rank(
    who jsonb, now bigint, wanted uuid[], orgs text[], test jsonpath, vars jsonb,
    places integer[], seqs bigint[], ends integer[], needs integer[]
) RETURNS SETOF found
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    first integer := 1;
BEGIN
    PERFORM enter(who, wanted);
    FOR run IN 1 .. cardinality(ends) LOOP
        RETURN QUERY SELECT f.*
        FROM generate_series(first, ends[run]) WITH ORDINALITY c(n, rank), LATERAL (
            SELECT f.* FROM items i, as_found(i, places[c.n], 0) f
            WHERE i.org = orgs[places[c.n] + 1] AND i.scope = wanted[places[c.n] + 1]
                AND i.seq = seqs[c.n] AND passes(i, now, test, vars)
            OFFSET 0
        ) f
        ORDER BY c.rank LIMIT needs[run];
        first := ends[run] + 1;
    END LOOP;
END $$;

CREATE FUNCTION receipt_of(who jsonb, now bigint, receipt_id text) RETURNS SETOF receipts
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM set_config('memwarden.caller', who::text, true);
    RETURN QUERY SELECT r.* FROM receipts r
    WHERE r.org = who->>'org' AND r.id = receipt_id AND r.expire_time + 0 > now;
END $$;

-- A removal comes as a row with only its id and version.
CREATE FUNCTION changes(who jsonb, wanted uuid[], past bigint, size integer) RETURNS SETOF found
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    s scopes;
BEGIN
    FOREACH s IN ARRAY enter(who, wanted) LOOP
        -- One statement, so one snapshot: a change can't slip in between its two halves.
        RETURN QUERY SELECT * FROM ((
            SELECT f.* FROM items i, as_found(i, 0, 0) f
            WHERE i.org = s.org AND i.scope = s.id AND i.watched AND i.version > past
            ORDER BY i.version LIMIT size
        ) UNION ALL (
            SELECT f.* FROM removals r, jsonb_populate_record(
                NULL::found, jsonb_build_object('id', r.id, 'version', r.version)
            ) f
            WHERE r.org = s.org AND r.scope = s.id AND r.version > past
            ORDER BY r.version LIMIT size
        )) c ORDER BY c.version LIMIT size;
    END LOOP;
END $$;

CREATE FUNCTION clock_of(who jsonb, wanted uuid[]) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN coalesce((enter(who, wanted))[1].clock, 0);
END $$;

-- Only a number leaves, so this may count past the caller's reach.
CREATE FUNCTION live_count(who jsonb, now bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM set_config('memwarden.operator', 'on', true);
    RETURN (
        WITH counted AS MATERIALIZED (
            SELECT s.id, s.item_count FROM scopes s
            WHERE s.org = ANY (ARRAY[who->>'org', '']) AND s.memory = who->>'memory'
        ), expired AS MATERIALIZED (SELECT i.scope FROM items i WHERE i.expire_time <= now)
        SELECT coalesce((SELECT sum(item_count) FROM counted), 0)
            - (SELECT count(*) FROM expired WHERE scope IN (SELECT id FROM counted))
    );
END $$;
