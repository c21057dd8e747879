-- A knowledge repository is a row here and its packs, whose format is in knowledge/git/packs.py.
-- Its head is that of its last pack, so moving `packs` by compare-and-set moves its ref.

CREATE TABLE repositories (
    org text COLLATE "C" NOT NULL,
    id uuid NOT NULL, -- its scope's
    memory text NOT NULL,
    tier text NOT NULL,
    client text NOT NULL,
    user_name text NOT NULL,
    agent text NOT NULL,
    name text NOT NULL,
    epoch text NOT NULL,
    packs integer NOT NULL,
    size bigint NOT NULL,
    sealed boolean NOT NULL,
    PRIMARY KEY (org, id)
) WITH (fillfactor = 70);

CREATE TABLE packs (
    org text COLLATE "C" NOT NULL,
    scope uuid NOT NULL,
    number integer NOT NULL,
    epoch text NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (org, scope, number)
);

ALTER TABLE packs ALTER data SET STORAGE EXTERNAL; -- it's compressed already

ALTER TABLE repositories ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE packs ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;

CREATE POLICY wall ON repositories USING ((SELECT is_operator()) OR reaches(
    jsonb_populate_record(NULL::scopes, to_jsonb(repositories)),
    (SELECT caller())
));
CREATE POLICY wall ON packs
USING (EXISTS (SELECT FROM repositories r WHERE r.org = packs.org AND r.id = packs.scope));

CREATE FUNCTION repositories_of(who jsonb, wanted uuid[]) RETURNS SETOF repositories
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM set_config('memwarden.caller', who::text, true);
    RETURN QUERY SELECT * FROM repositories
    WHERE org = ANY (ARRAY[who->>'org', '']) AND id = ANY (wanted);
END $$;

CREATE FUNCTION client_repositories(who jsonb) RETURNS SETOF repositories
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
BEGIN
    PERFORM set_config('memwarden.caller', who::text, true);
    RETURN QUERY SELECT * FROM repositories
    WHERE org = who->>'org' AND tier = 'client' ORDER BY client COLLATE "C";
END $$;

CREATE FUNCTION packs_of(who jsonb, its_org text, its_id uuid, its_epoch text, past int, last int)
RETURNS SETOF bytea
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
BEGIN
    PERFORM set_config('memwarden.caller', who::text, true);
    RETURN QUERY SELECT data FROM packs
    WHERE org = its_org AND scope = its_id AND epoch = its_epoch AND number > past AND number <= last
    ORDER BY number;
END $$;

-- `after` has a NULL epoch where the repository goes. Returns `who`, for `write` to take, so that
-- one statement does both in this order.
CREATE FUNCTION shelve(who jsonb, old_epoch text, old_packs integer, after jsonb, pack bytea)
RETURNS jsonb
LANGUAGE plpgsql SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    new repositories := jsonb_populate_record(NULL::repositories, after);
BEGIN
    PERFORM set_config('memwarden.caller', who::text, true);
    IF old_epoch IS NULL THEN
        INSERT INTO repositories VALUES (new.*) ON CONFLICT DO NOTHING;
    ELSE
        UPDATE repositories SET epoch = coalesce(new.epoch, epoch),
            packs = coalesce(new.packs, 0), size = coalesce(new.size, 0)
        WHERE org = new.org AND id = new.id AND epoch = old_epoch AND packs = old_packs;
    END IF;
    IF NOT FOUND THEN
        RAISE 'overtaken' USING ERRCODE = 'MW409';
    END IF;
    IF new.epoch IS DISTINCT FROM old_epoch THEN
        DELETE FROM packs WHERE org = new.org AND scope = new.id;
    END IF;
    IF new.epoch IS NULL THEN
        DELETE FROM repositories WHERE org = new.org AND id = new.id;
    ELSE
        INSERT INTO packs VALUES (new.org, new.id, new.packs, new.epoch, pack);
    END IF;
    RETURN who;
END $$;
