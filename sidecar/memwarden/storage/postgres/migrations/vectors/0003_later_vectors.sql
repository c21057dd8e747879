-- Also gives the vectors that were written after the scope's clock was read. Otherwise an item that
-- was replaced just then would be in the answer under neither of its numbers.
CREATE OR REPLACE FUNCTION vectors_since(
    who jsonb, wanted uuid[], model text, pasts bigint[], most integer
) RETURNS TABLE (place integer, clock bigint, seqs bigint[], embeddings bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    s scopes;
    past bigint;
    slab_end bigint;
BEGIN
    FOREACH s IN ARRAY enter(who, wanted) LOOP
        place := array_position(wanted, s.id) - 1;
        past := pasts[place + 1];
        slab_end := NULL;
        IF s.passage_count > most THEN
            SELECT v.seq INTO slab_end FROM vectors v
            WHERE v.org = s.org AND v.scope = s.id AND v.seq > past
            ORDER BY v.seq OFFSET most LIMIT 1;
        END IF;
        SELECT coalesce(slab_end, greatest(s.clock, max(v.seq))),
            coalesce(array_agg(v.seq), '{}'), coalesce(string_agg(v.embedding, ''), '')
        INTO clock, seqs, embeddings FROM (
            SELECT v.seq, halfvec_send(v.embedding) AS embedding FROM vectors v
            WHERE v.org = s.org AND v.scope = s.id AND v.seq > past
                AND v.seq <= coalesce(slab_end, 9223372036854775807)
            ORDER BY v.seq
        ) v;
        RETURN NEXT;
    END LOOP;
    PERFORM check_settled(model); -- last, so that none of them is a new model's
END $$;
