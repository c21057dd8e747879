-- A repository that a purge has emptied keeps its row, and may next be written with or without
-- encryption. So `shelve` now sets `sealed` too.
CREATE OR REPLACE FUNCTION shelve(who jsonb, old_epoch text, old_packs integer, after jsonb, pack bytea)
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
            packs = coalesce(new.packs, 0), size = coalesce(new.size, 0),
            sealed = coalesce(new.sealed, sealed)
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
