-- Feeds and their entries are described in storage/outbox.py.

CREATE TABLE feeds (
    id uuid PRIMARY KEY,
    memory text NOT NULL,
    kind text NOT NULL,
    secret text NOT NULL, -- its name
    model text NOT NULL,
    dimensions integer NOT NULL,
    key bytea NOT NULL,
    stage text NOT NULL,
    filled bigint NOT NULL DEFAULT 0,
    generation integer NOT NULL DEFAULT 0,
    -- The last item that its filling entered.
    past_org text COLLATE "C" NOT NULL DEFAULT '',
    past_scope uuid NOT NULL DEFAULT '00000000-0000-0000-0000-000000000000',
    past_seq bigint NOT NULL DEFAULT 0,
    number bigint GENERATED ALWAYS AS IDENTITY
);

CREATE INDEX feeds_by_memory ON feeds (memory);

CREATE TABLE outbox (
    org text COLLATE "C" NOT NULL,
    scope uuid NOT NULL,
    seq bigint NOT NULL,
    feed uuid NOT NULL,
    passages integer NOT NULL,
    gone boolean NOT NULL,
    since bigint NOT NULL,
    due bigint NOT NULL, -- while it has a lease, when that ends
    step smallint NOT NULL DEFAULT 0,
    attempts integer NOT NULL DEFAULT 0,
    lease uuid,
    PRIMARY KEY (org, scope, seq, feed)
);

-- Each has a predicate that only its own queries state, so that no plan takes the wrong one.
CREATE INDEX outbox_by_due ON outbox (feed, gone, due) WHERE passages > 0;
CREATE INDEX outbox_owed ON outbox (feed, org, since) WHERE gone AND step < 2;
CREATE INDEX outbox_filling ON outbox (feed) WHERE since = 0 AND NOT gone;

ALTER TABLE outbox ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY wall ON outbox
USING (scope = ANY ((SELECT granted_scopes())::uuid[]) OR (SELECT is_operator()));

-- Whoever adds or takes entries shares this lock before reading `feeds`. Nobody takes it alone,
-- which would hold up every write: it only shows who may have missed a change of a feed.
CREATE FUNCTION feeds_lock() RETURNS bigint LANGUAGE sql IMMUTABLE RETURN model_lock() + 2;

CREATE FUNCTION feed_readers() RETURNS SETOF text LANGUAGE sql
BEGIN ATOMIC
    SELECT l.virtualtransaction FROM pg_locks l JOIN pg_database d ON d.oid = l.database
    WHERE l.locktype = 'advisory' AND d.datname = current_database() AND l.objsubid = 1
        AND (l.classid::bigint << 32 | l.objid::bigint) = feeds_lock();
END;

CREATE FUNCTION enqueue(s scopes, item_seq bigint, points integer, is_gone boolean, now bigint)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(feeds_lock());
    IF NOT EXISTS (SELECT FROM feeds f WHERE f.memory = s.memory) THEN
        RETURN; -- far cheaper than an INSERT of no rows
    END IF;
    INSERT INTO outbox AS o (org, scope, seq, feed, passages, gone, since, due)
    SELECT s.org, s.id, item_seq, f.id, points, is_gone, now, now
    FROM feeds f WHERE f.memory = s.memory AND f.stage <> 'retired'
    ON CONFLICT (org, scope, seq, feed) DO UPDATE
    SET gone = is_gone, since = now, step = 0, attempts = 0,
        due = CASE WHEN o.lease IS NULL THEN now ELSE o.due END;
END $$;

-- Enters the next of a filling feed's items. Returns whether anything changed.
CREATE FUNCTION fill_feed(feed_id uuid, now bigint, most integer) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET lock_timeout = '50ms' AS $$
DECLARE
    f feeds;
    s scopes;
    room integer;
    entered integer;
    last_seq bigint;
    before bigint;
    waiting integer;
BEGIN
    PERFORM set_config('memwarden.operator', 'on', true);
    PERFORM pg_advisory_xact_lock_shared(feeds_lock());
    SELECT * INTO f FROM feeds WHERE id = feed_id AND stage = 'filling' FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    before := f.filled;
    SELECT most - count(*) INTO room FROM outbox o WHERE o.feed = f.id AND o.since = 0 AND NOT o.gone;
    IF room < most / 2 THEN
        RETURN false;
    END IF;
    FOR s IN
        SELECT * FROM scopes c WHERE (c.org, c.id) >= (f.past_org, f.past_scope)
            AND c.memory = f.memory AND c.passage_count > 0 ORDER BY c.org, c.id
    LOOP
        WITH next AS (
            SELECT i.seq, i.passage_count FROM items i WHERE i.org = s.org AND i.scope = s.id
                AND i.seq > CASE WHEN s.id = f.past_scope THEN f.past_seq ELSE 0 END
                AND i.passage_count + 0 > 0
            ORDER BY i.seq LIMIT room
        ), added AS (
            INSERT INTO outbox (org, scope, seq, feed, passages, gone, since, due)
            SELECT s.org, s.id, n.seq, f.id, n.passage_count, false, 0, now FROM next n
            ON CONFLICT DO NOTHING
        )
        SELECT count(*), max(n.seq) INTO entered, last_seq FROM next n;
        CONTINUE WHEN entered = 0;
        f.past_org := s.org;
        f.past_scope := s.id;
        f.past_seq := last_seq;
        f.filled := f.filled + entered;
        room := room - entered;
        EXIT WHEN room = 0;
    END LOOP;
    -- Newer items have entries of their own, so steady writes don't put the end off.
    SELECT count(*) INTO waiting FROM outbox o WHERE o.feed = f.id AND o.since = 0 AND NOT o.gone;
    IF room > 0 AND waiting = 0 THEN
        f.stage := 'filled';
    ELSIF f.filled = before THEN
        RETURN false;
    END IF;
    UPDATE feeds SET (stage, filled, past_org, past_scope, past_seq)
        = (f.stage, f.filled, f.past_org, f.past_scope, f.past_seq)
    WHERE id = f.id;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false; -- a write is removing some of the items, and may need those that were entered
END $$;
