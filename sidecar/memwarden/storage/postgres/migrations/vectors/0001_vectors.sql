-- Applied only where pgvector is installed. A vector has length 1, so its inner product with
-- another is their cosine. The column has no fixed size, so that a model can be replaced in place.

CREATE TABLE vectors (
    org text COLLATE "C" NOT NULL,
    scope uuid NOT NULL,
    seq bigint NOT NULL,
    passage integer NOT NULL,
    embedding halfvec NOT NULL,
    PRIMARY KEY (org, scope, seq, passage),
    FOREIGN KEY (org, scope, seq) REFERENCES items ON DELETE CASCADE
);

ALTER TABLE vectors ALTER embedding SET STORAGE MAIN, SET (toast_tuple_target = 8160);
ALTER TABLE vectors ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY wall ON vectors
USING (scope = ANY ((SELECT granted_scopes())::uuid[]) OR (SELECT is_operator()));

CREATE FUNCTION add_vectors(item_org text, item_scope uuid, item_seq bigint, passages text[])
RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO vectors
    SELECT item_org, item_scope, item_seq, p.n, p.embedding::halfvec
    FROM unnest(passages) WITH ORDINALITY p(embedding, n);
END $$;

CREATE FUNCTION check_settled(model text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF model IS DISTINCT FROM settled_model() THEN
        RAISE 'the embedding model has changed, or is changing' USING ERRCODE = 'MW412';
    END IF;
END $$;

-- HNSW's ef_search. A larger graph needs more of it for the same recall.
CREATE FUNCTION usual_breadth(s scopes, depth integer) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN least(greatest(2 * depth, 64, 5 * power(s.passage_count, 0.3))::integer, 1000);

-- The nearest passages that the scope's HNSW index knows, nearest first.
CREATE FUNCTION offered_by_hnsw(
    scope uuid, query halfvec, breadth integer, OUT seqs bigint[], OUT similarities float8[]
)
LANGUAGE plpgsql SET enable_sort = off AS $$
BEGIN
    PERFORM set_config('hnsw.ef_search', breadth::text, true);
    -- The planner uses a partial index only for a literal scope.
    EXECUTE format(
        'SELECT array_agg(v.seq), array_agg(-v.distance) FROM (
            SELECT seq, embedding::halfvec(%s) <#> $1 AS distance FROM vectors WHERE scope = %L
            ORDER BY distance LIMIT $2
        ) v', vector_dims(query), scope
    ) INTO seqs, similarities USING query, breadth;
END $$;

-- For a sidecar's mirror: the passages of each scope's next items past its place in `pasts`, about
-- `most` of them, and the reading of the scope's clock up to which that is all.
CREATE FUNCTION vectors_since(who jsonb, wanted uuid[], model text, pasts bigint[], most integer)
RETURNS TABLE (place integer, clock bigint, seqs bigint[], embeddings bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    s scopes;
    past bigint;
BEGIN
    FOREACH s IN ARRAY enter(who, wanted) LOOP
        place := array_position(wanted, s.id) - 1;
        past := pasts[place + 1];
        clock := s.clock;
        IF s.passage_count > most THEN
            clock := least(s.clock, (
                SELECT v.seq FROM vectors v WHERE v.org = s.org AND v.scope = s.id AND v.seq > past
                ORDER BY v.seq OFFSET most LIMIT 1
            ));
        END IF;
        SELECT coalesce(array_agg(v.seq), '{}'), coalesce(string_agg(v.embedding, ''), '')
        INTO seqs, embeddings FROM (
            SELECT v.seq, halfvec_send(v.embedding) AS embedding FROM vectors v
            WHERE v.org = s.org AND v.scope = s.id AND v.seq > past AND v.seq <= clock
            ORDER BY v.seq
        ) v;
        RETURN NEXT;
    END LOOP;
    PERFORM check_settled(model); -- last, so that none of them is a new model's
END $$;

-- As `items_by_rank`, with the items' passages in the scopes that are marked in `embedded`.
CREATE FUNCTION embedded_by_rank(
    who jsonb, now bigint, wanted uuid[], orgs text[], test jsonpath, vars jsonb,
    places integer[], seqs bigint[], ends integer[], needs integer[], embedded boolean[]
) RETURNS TABLE (item found, embeddings bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    best found[] := ARRAY(
        SELECT f FROM items_by_rank(who, now, wanted, orgs, test, vars, places, seqs, ends, needs) f
    );
BEGIN
    RETURN QUERY SELECT f, v.embeddings FROM unnest(best) f, LATERAL (
        SELECT string_agg(halfvec_send(v.embedding), '') AS embeddings FROM vectors v
        WHERE embedded[f.place + 1] AND v.org = orgs[f.place + 1] AND v.scope = wanted[f.place + 1]
            AND v.seq = f.seq
    ) v;
END $$;

-- The best `depth` items that pass, among those near enough for the scope's HNSW index to offer.
-- NULL if they may not be all: then only an exact scan can fill the page.
CREATE FUNCTION nearest_by_hnsw(
    s scopes, here integer, now bigint, test jsonpath, vars jsonb,
    query halfvec, least_similarity double precision, depth integer
) RETURNS found[]
LANGUAGE plpgsql AS $$
DECLARE
    breadth integer := greatest(usual_breadth(s, depth), CASE WHEN test IS NOT NULL THEN 400 END);
    seqs bigint[];
    similarities double precision[];
    best found[];
BEGIN
    SELECT * INTO seqs, similarities FROM offered_by_hnsw(s.id, query, breadth);
    best := ARRAY(
        SELECT f::found FROM (
            SELECT c.seq, max(c.similarity) AS similarity
            FROM unnest(seqs, similarities) c(seq, similarity)
            WHERE c.similarity >= least_similarity GROUP BY c.seq ORDER BY 2 DESC, 1 DESC
        ) c, LATERAL (
            SELECT f.* FROM items i, as_found(i, here, c.similarity) f
            WHERE i.org = s.org AND i.scope = s.id AND i.seq = c.seq AND passes(i, now, test, vars)
            OFFSET 0
        ) f
        ORDER BY c.similarity DESC, c.seq DESC LIMIT depth
    );
    IF cardinality(best) = depth OR (
        cardinality(seqs) >= breadth / 2 AND similarities[cardinality(seqs)] < least_similarity
    ) THEN
        RETURN best;
    END IF;
    RETURN NULL;
END $$;

-- Each scope's best `depth` items, by their nearest passages.
CREATE FUNCTION nearest(
    who jsonb, now bigint, wanted uuid[], test jsonpath, vars jsonb,
    model text, query_text text, least_similarity double precision, depth integer
) RETURNS SETOF found
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    query halfvec := query_text::halfvec;
    s scopes;
    here integer;
    best found[];
BEGIN
    PERFORM check_settled(model);
    FOREACH s IN ARRAY enter(who, wanted) LOOP
        here := array_position(wanted, s.id) - 1;
        best := NULL;
        IF s.has_hnsw THEN
            best := nearest_by_hnsw(s, here, now, test, vars, query, least_similarity, depth);
        END IF;
        IF best IS NOT NULL THEN
            RETURN QUERY SELECT * FROM unnest(best);
        ELSIF s.has_hnsw AND test IS NOT NULL THEN
            -- The filter keeps few, so it goes first.
            RETURN QUERY SELECT f.* FROM (
                SELECT i.seq, v.similarity FROM items i, LATERAL (
                    SELECT -min(v.embedding <#> query) AS similarity FROM vectors v
                    WHERE v.org = s.org AND v.scope = s.id AND v.seq = i.seq
                ) v
                WHERE i.org = s.org AND i.scope = s.id AND passes(i, now, test, vars)
                    AND v.similarity >= least_similarity
                ORDER BY 2 DESC, 1 DESC LIMIT depth
            ) c, LATERAL (
                SELECT f.* FROM items i, as_found(i, here, c.similarity) f
                WHERE i.org = s.org AND i.scope = s.id AND i.seq = c.seq OFFSET 0
            ) f;
        ELSE
            RETURN QUERY SELECT f.* FROM (
                SELECT v.seq, -min(v.embedding <#> query) AS similarity FROM vectors v
                WHERE v.org = s.org AND v.scope = s.id
                GROUP BY v.seq HAVING -min(v.embedding <#> query) >= least_similarity
                ORDER BY 2 DESC, 1 DESC
            ) c, LATERAL (
                SELECT f.* FROM items i, as_found(i, here, c.similarity) f
                WHERE i.org = s.org AND i.scope = s.id AND i.seq = c.seq
                    AND passes(i, now, test, vars)
                OFFSET 0
            ) f
            ORDER BY c.similarity DESC, c.seq DESC LIMIT depth;
        END IF;
    END LOOP;
END $$;
